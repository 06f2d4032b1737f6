"""A user's CSV, spreadsheet, JSON Lines or Parquet file as rows of text under a header."""

import csv
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from riskfold.core.codebook import spelling_key
from riskfold.core.errors import Refusal
from riskfold.data.text_files import delimited_rows, json_records
from riskfold.data.workbooks import cells_without_value, unpacked_size

MAX_FILE_BYTES = 1024**3
MAX_ROWS = 1_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000
MAX_CELL_CHARS = 1_000_000
HEADER_SEARCH_ROWS = 50
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")

Cell = str | list[Any]
# Per role: the names that its column may have.
Spellings = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """A file's table as text, before any column has a role."""

    path: Path
    header: list[str]
    # Each row that is not empty, with the number that a spreadsheet program or editor shows for it.
    # Those of a CSV file may be shorter or longer than the header.
    rows: list[tuple[int, list[Cell]]]
    # By row number and column index: a workbook's cells that read as blank, but hold a failed formula.
    without_value: Collection[tuple[int, int]] = ()


def header_key(name: str) -> str:
    return spelling_key(name.replace("_", " ").replace("-", " "))


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()


def read_sheet(path: Path, wanted: Spellings) -> Sheet:
    """The table whose header names the most `wanted` columns, each under any of its spellings."""
    spellings = [set(map(header_key, names)) for names in wanted.values()]
    try:
        _check_size(path, path.stat().st_size)
        if path.suffix.lower() in SPREADSHEETS:
            return _read_workbook(path, spellings)
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            return _read_json_lines(path)
        return _read_delimited(path, spellings)
    except (OSError, UnicodeError, CalamineError, BadZipFile, pa.ArrowException) as error:
        raise Refusal(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Refusal(f"{path} holds more than the limit of {MAX_FILE_BYTES // 1024**3} GiB.")


def _check_shape(path: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS:
        raise Refusal(f"{path} has more rows than the limit of {MAX_ROWS:,}.")
    if columns > MAX_COLUMNS:
        raise Refusal(f"{path} has more columns than the limit of {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise Refusal(f"{path} has more cells than the limit of {MAX_CELLS:,}.")


def _cell(value: Any) -> Cell:
    if isinstance(value, str | list):
        return value
    if isinstance(value, dict):
        return [value]
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _sheet(path: Path, header: Sequence[Any], rows: Iterable[tuple[int, Sequence[Any]]]) -> Sheet:
    kept = []
    for number, values in rows:
        cells = list(map(_cell, values))
        if any(len(str(cell)) > MAX_CELL_CHARS for cell in cells):
            raise Refusal(f"{path}, row {number}: a cell is over the limit of {MAX_CELL_CHARS:,} characters.")
        if not all(map(is_blank, cells)):
            kept.append((number, cells))
            _check_shape(path, len(kept), len(header))
    return Sheet(path, [str(_cell(name)) for name in header], kept)


def _find_header(rows: Sequence[Sequence[Any]], spellings: list[set[str]]) -> tuple[int, int]:
    """How many wanted columns the likeliest header names, and its index."""
    keys = []
    for row in rows:
        keys.append({header_key(str(_cell(value))) for value in row[:MAX_COLUMNS]} - {""})
        # A table that is this wide will be refused, and searching on would only delay that.
        if len(row) > MAX_COLUMNS:
            break
    named = [sum(bool(names & row) for names in spellings) for row in keys]
    if any(named):
        return max(named), named.index(max(named))
    return 0, next((index for index, row in enumerate(keys) if row), 0)


def _under_header(path: Path, rows: Iterator[Sequence[Any]], spellings: list[set[str]]) -> Sheet:
    if not (top := list(islice(rows, HEADER_SEARCH_ROWS))):
        raise Refusal(f"{path} is empty.")
    _check_shape(path, 0, max(map(len, top)))
    _, index = _find_header(top, spellings)
    return _sheet(path, top[index], enumerate(chain(top[index + 1 :], rows), start=index + 2))


def _read_delimited(path: Path, spellings: list[set[str]]) -> Sheet:
    csv.field_size_limit(MAX_FILE_BYTES)

    def fit(rows: Iterator[list[str]]) -> tuple[int, int, bool]:
        top = list(islice(rows, HEADER_SEARCH_ROWS)) or [[]]
        named, index = _find_header(top, spellings)
        names = [name for name in top[index] if name.strip()]
        # A space before every name but the first belongs to the separator.
        return named, len(names), not all(name.startswith(" ") for name in names[1:])

    return _under_header(path, delimited_rows(path, fit), spellings)


def _read_workbook(path: Path, spellings: list[set[str]]) -> Sheet:
    _check_size(path, unpacked_size(path))
    workbook = CalamineWorkbook.from_path(path)
    sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    named = {
        name: _find_header(sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS), spellings)[0]
        for name, sheet in sheets.items()
        if sheet.height
    }
    if not named:
        raise Refusal(f"{path} is empty.")
    best = [name for name, count in named.items() if count == max(named.values())]
    if named[best[0]] and len(best) > 1:
        raise Refusal(
            f"{path}: the sheets {', '.join(best)} all have the columns asked for. Keep one of them."
        )
    table = _under_header(path, iter(sheets[best[0]].to_python(skip_empty_area=False)), spellings)
    blanks = {
        (number, index) for number, cells in table.rows for index, cell in enumerate(cells) if cell == ""
    }
    return replace(table, without_value=cells_without_value(path, best[0], blanks))


def _read_parquet(path: Path) -> Sheet:
    file = pq.ParquetFile(path)
    _check_shape(path, file.metadata.num_rows, file.metadata.num_columns)
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    _check_size(path, sum(group.total_byte_size for group in groups))
    table = file.read()
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return _sheet(path, table.column_names, enumerate(rows, start=1))


def _read_json_lines(path: Path) -> Sheet:
    records = []
    header: dict[str, None] = {}
    for number, record in json_records(path):
        records.append((number, record))
        header |= dict.fromkeys(record)
        _check_shape(path, len(records), len(header))
    if not records:
        raise Refusal(f"{path} is empty.")
    return _sheet(path, list(header), ((number, list(map(record.get, header))) for number, record in records))
