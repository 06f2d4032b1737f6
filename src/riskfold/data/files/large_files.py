"""Reading a large file piece by piece, so that memory does not grow with it."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath

import pyarrow.parquet as pq

from riskfold.core.errors import Refusal
from riskfold.core.reading import Reading
from riskfold.data.files import packed, sheets, typed_files
from riskfold.data.files.grid import RawTable, Sheet, Spellings
from riskfold.data.files.json_files import json_lines, json_table
from riskfold.data.files.sheets import SheetReader

# Text of less than this is read whole.
LARGE_BYTES = 2 * 1024**2
SHEET_ROWS = 4096
MAX_LINE_CHARS = 64 * 1024**2
NOT_TEXT = (".zip", *sheets.OTHER_FORMATS, *sheets.SPREADSHEETS, *typed_files.READERS)


def read_pieces(path: Path, wanted: Spellings, reading: Reading) -> Iterator[Sheet]:
    """Yield the sheets of a Parquet file, or of a large CSV or JSON Lines file in UTF-8.

    Any other file, such as a workbook or a pipe, yields nothing, and must be read whole.
    """
    if not path.is_file():
        return
    reader, suffix = SheetReader(path, wanted, reading), PurePosixPath(packed.inner_name(path)).suffix.lower()
    if suffix in typed_files.PARQUET and _starts_with(path, b"PAR1"):
        with pq.ParquetFile(path, buffer_size=packed.STEP, pre_buffer=False) as file:
            batches = file.iter_batches(SHEET_ROWS, use_threads=False)
            yield from _split(reader, typed_files.arrow_table(file.schema_arrow, batches))
    elif suffix not in NOT_TEXT and _is_large_utf8(path):
        with _open_text(path) as file:
            kind = sheets.text_format(suffix, file.read(LARGE_BYTES))
        if kind == "delimited":
            rows = reader.delimited(lambda: _lines(path)).rows(reading.quotes)
            yield from _split(reader, reader.under_header(rows))
        elif kind == "json lines" or _has_record_lines(path):
            yield from _split(reader, json_table(_json_keys(path), json_lines(path, _lines(path))))


def _split(reader: SheetReader, table: RawTable) -> Iterator[Sheet]:
    remaining = iter(table.rows)
    while rows := list(islice(remaining, SHEET_ROWS)):
        if (sheet := reader.sheet(table._replace(rows=rows))).rows:
            yield sheet


def _json_keys(path: Path) -> list[str]:
    """Return the keys of all records: one that only a late record has is a column for all."""
    header: dict[str, None] = {}
    for _, record in json_lines(path, _lines(path)):
        header |= dict.fromkeys(record)
        sheets.check_limits(path, columns=len(header))
    return list(header)


def _has_record_lines(path: Path) -> bool:
    """Return whether a `.json` file is JSON Lines."""
    with _open_text(path) as file:
        lines = [file.readline(LARGE_BYTES) for _ in range(2)]
    try:
        return len(list(json_lines(path, lines))) == len(lines)
    except Refusal:
        return False


def _starts_with(path: Path, start: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _is_large_utf8(path: Path) -> bool:
    decoder, size = codecs.getincrementaldecoder("utf-8")(), 0
    try:
        for chunk in packed.unpacked_chunks(path):
            if "\0" in decoder.decode(chunk):
                return False
            size += len(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return size > LARGE_BYTES


@contextmanager
def _open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    with packed.open_unpacked(path) as file:
        yield io.TextIOWrapper(file, encoding="utf-8-sig", newline="")


def _lines(path: Path) -> Iterator[str]:
    with _open_text(path) as file:
        while line := file.readline(MAX_LINE_CHARS):
            if len(line) == MAX_LINE_CHARS:
                raise Refusal(f"{path} has a line over the limit of {MAX_LINE_CHARS:,} characters.")
            yield line
