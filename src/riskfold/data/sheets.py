"""A user's CSV, spreadsheet, JSON Lines or Parquet file as rows of text under a header."""

import csv
import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from riskfold.core.codebook import spelling_key
from riskfold.core.errors import Refusal

MAX_FILE_BYTES = 1024**3
MAX_ROWS = 1_000_000
MAX_CELL_CHARS = 1_000_000
HEADER_SEARCH_ROWS = 50
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")

Cell = str | list[Any]


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    # Each row that is not empty, with the number that a spreadsheet program or editor shows for it.
    rows: list[tuple[int, list[Cell]]]


def read_sheet(path: Path, wanted: Mapping[str, Sequence[str]]) -> Sheet:
    """The table whose header names the most `wanted` columns, each under any of its spellings."""
    spellings = [set(map(spelling_key, names)) for names in wanted.values()]
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refusal(f"{path} is larger than the limit of {MAX_FILE_BYTES // 1024**3} GiB.")
        if path.suffix.lower() in SPREADSHEETS:
            return _read_workbook(path, spellings)
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            return _read_json_lines(path)
        return _read_delimited(path, spellings)
    except (OSError, UnicodeError, CalamineError, pa.ArrowException) as error:
        raise Refusal(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _cell(value: Any) -> Cell:
    if isinstance(value, list):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _sheet(path: Path, header: Sequence[Any], rows: Iterator[tuple[int, Sequence[Any]]]) -> Sheet:
    kept = []
    for number, values in rows:
        cells = [_cell(value) for value in values]
        if any(len(str(cell)) > MAX_CELL_CHARS for cell in cells):
            raise Refusal(f"{path}, row {number}: a cell is over the limit of {MAX_CELL_CHARS:,} characters.")
        if any(isinstance(cell, list) or cell.strip() for cell in cells):
            kept.append((number, cells + [""] * (len(header) - len(cells))))
        _check_row_count(path, len(kept))
    return Sheet([str(_cell(name)) for name in header], kept)


def _check_row_count(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise Refusal(f"{path} has more rows than the limit of {MAX_ROWS:,}.")


def _find_header(rows: Sequence[Sequence[Any]], spellings: list[set[str]]) -> tuple[int, int, int]:
    """Of the likeliest header: the wanted columns that it names, its index, and its filled cells."""
    keys = [{spelling_key(str(_cell(value))) for value in row} - {""} for row in rows]
    named = [sum(bool(names & row) for names in spellings) for row in keys]
    if any(named):
        index = named.index(max(named))
    else:
        index = next((index for index, row in enumerate(keys) if row), 0)
    return (named[index], index, len(keys[index])) if rows else (0, 0, 0)


def _decode(path: Path) -> str:
    content = path.read_bytes()
    # With threshold 1, odd but valid text (a wall of emoji) is not rejected as noise.
    match = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise Refusal(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8 or xlsx.")
    return str(match)


def _read_delimited(path: Path, spellings: list[set[str]]) -> Sheet:
    text = _decode(path)
    csv.field_size_limit(MAX_FILE_BYTES)

    def fit(delimiter: str) -> tuple[int, int]:
        top = list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), HEADER_SEARCH_ROWS))
        named, _, width = _find_header(top, spellings)
        return named, width

    reader = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=fit), strict=True)
    rows: list[list[str]] = []
    try:
        for row in reader:
            rows.append(row)
            _check_row_count(path, len(rows) - HEADER_SEARCH_ROWS)
    except csv.Error as error:
        raise Refusal(
            f"{path}, row {len(rows) + 1}: a quotation mark is out of place ({error}). "
            "Put the whole cell in quotes, and double each quote inside it."
        ) from None
    if not rows:
        raise Refusal(f"{path} is empty.")
    _, index, _ = _find_header(rows[:HEADER_SEARCH_ROWS], spellings)
    return _sheet(path, rows[index], enumerate(rows[index + 1 :], start=index + 2))


def _read_workbook(path: Path, spellings: list[set[str]]) -> Sheet:
    workbook = CalamineWorkbook.from_path(path)
    grids = {
        name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
        for name in workbook.sheet_names
    }
    headers = {
        name: _find_header(grid[:HEADER_SEARCH_ROWS], spellings) for name, grid in grids.items() if grid
    }
    if not headers:
        raise Refusal(f"{path} is empty.")
    most = max(named for named, _, _ in headers.values())
    best = [name for name, (named, _, _) in headers.items() if named == most]
    if most and len(best) > 1:
        raise Refusal(
            f"{path}: the sheets {', '.join(best)} all have the columns asked for. Keep one of them."
        )
    rows, index = grids[best[0]], headers[best[0]][1]
    return _sheet(path, rows[index], enumerate(rows[index + 1 :], start=index + 2))


def _read_parquet(path: Path) -> Sheet:
    file = pq.ParquetFile(path)
    _check_row_count(path, file.metadata.num_rows)
    table = file.read()
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return _sheet(path, table.column_names, enumerate(rows, start=1))


def _read_json_lines(path: Path) -> Sheet:
    records = {}
    # Not splitlines(), which also breaks at Unicode separators inside a post.
    for number, line in enumerate(io.StringIO(_decode(path), newline=None), start=1):
        if not line.strip():
            continue
        try:
            records[number] = dict(json.loads(line).items())
            # An emoji cut in half is valid JSON, but cannot be stored or tokenized.
            json.dumps(records[number], ensure_ascii=False).encode()
        except (ValueError, AttributeError, RecursionError) as error:
            cause = "holds half an emoji" if isinstance(error, UnicodeError) else "is not one JSON object"
            raise Refusal(f"{path}, row {number}: the line {cause}. JSON Lines is expected.") from None
        _check_row_count(path, len(records))
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return _sheet(
        path, header, ((number, [record.get(key) for key in header]) for number, record in records.items())
    )
