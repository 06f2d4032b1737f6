"""A large file as one sheet after another, of which only two are in memory at a time."""

import codecs
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.parquet as pq

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.data.files import packed, sheets, typed_files
from riskfold.data.files.grid import Sheet, Spellings
from riskfold.data.files.json_files import json_lines
from riskfold.data.files.sheets import NumberedRows, SheetReader
from riskfold.data.tools.exports import as_plain_table

# Text of less than this is read whole.
LARGE_BYTES = 2 * 1024**2
SHEET_ROWS = 2048
MAX_LINE_CHARS = 64 * 1024**2
NOT_TEXT = (".zip", *sheets.OTHER_FORMATS, *sheets.SPREADSHEETS, *sheets.TYPED_FILES)


def read_sheets(path: Path, wanted: Spellings, codebook: Codebook) -> Iterator[Sheet]:
    """The rows of `read_sheet`. Only Parquet, and CSV and JSON Lines in UTF-8, are read piece by piece."""
    with sheets.refusing_unreadable(path):
        pieces = _pieces(path, SheetReader(path, wanted, codebook.reading), codebook)
        first = next(pieces, None)
        if first is None or _must_be_whole(first, wanted, codebook):
            yield sheets.read_sheet(path, wanted, codebook)
            return
        for sheet, following in pairwise(chain([first], pieces, [None])):
            assert sheet
            yield as_plain_table(
                replace(sheet, is_batch=True, is_last=following is None), wanted, codebook, needs_post=True
            )


def _must_be_whole(first: Sheet, wanted: Spellings, codebook: Codebook) -> bool:
    """Whether rows are read by what other rows hold: R's row names, a survey's header rows, annotators."""
    if all(len(cells) == len(first.header) + 1 for _, cells in first.rows) and any(
        str(cells[-1]).strip() for _, cells in first.rows
    ):
        return True
    plain = as_plain_table(first, wanted, codebook, needs_post=True)
    return bool(plain.annotations) or len(plain.rows) != len(first.rows)


def _pieces(path: Path, reader: SheetReader, codebook: Codebook) -> Iterator[Sheet]:
    """None for a file that is to be read whole, such as a pipe."""
    if not path.is_file():
        return
    suffix = PurePosixPath(packed.inner_name(path)).suffix.lower()
    if sheets.TYPED_FILES.get(suffix) is typed_files.read_parquet and _starts_with(path, b"PAR1"):
        yield from _parquet_pieces(path, reader)
    elif suffix not in NOT_TEXT and _is_large_utf8(path):
        with _open_text(path) as file:
            kind = sheets.text_format(suffix, file.read(LARGE_BYTES))
        if kind == "delimited":
            rows = reader.delimited(lambda: _lines(path)).rows(codebook.reading.quotes)
            yield from _split(reader, *reader.header_and_rows(rows))
        elif kind == "json lines" or _has_record_lines(path):
            yield from _json_pieces(path, reader)


def _split(reader: SheetReader, header: Sequence[Any], rows: NumberedRows) -> Iterator[Sheet]:
    remaining = iter(rows)
    while some := list(islice(remaining, SHEET_ROWS)):
        if (sheet := reader.sheet(header, some)).rows:
            yield sheet


def _parquet_pieces(path: Path, reader: SheetReader) -> Iterator[Sheet]:
    with pq.ParquetFile(path, buffer_size=packed.STEP, pre_buffer=False) as file:
        value_labels = sheets.spelt_codes(dict(typed_files.class_labels(file.schema_arrow)))
        batches = file.iter_batches(SHEET_ROWS, use_threads=False)
        rows = chain.from_iterable(
            zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches
        )
        for sheet in _split(reader, file.schema_arrow.names, enumerate(rows, start=1)):
            yield replace(sheet, value_labels=value_labels)


def _json_pieces(path: Path, reader: SheetReader) -> Iterator[Sheet]:
    # A key that only a late record has is a column for all, as in a file that is read whole.
    header: dict[str, None] = {}
    for _, record in json_lines(path, _lines(path)):
        header |= dict.fromkeys(record)
        reader.check_limits(columns=len(header))
    rows = ((number, list(map(record.get, header))) for number, record in json_lines(path, _lines(path)))
    return _split(reader, list(header), rows)


def _has_record_lines(path: Path) -> bool:
    """Whether a `.json` file is JSON Lines."""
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
