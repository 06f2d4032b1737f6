"""Reading a file of any format as a `Sheet`: rows of text under a header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from python_calamine import CalamineError, CalamineWorkbook

from riskfold.core.codebook import spelling_key
from riskfold.core.errors import Refusal, suggest
from riskfold.core.reading import Reading
from riskfold.data.faults import DataFinding
from riskfold.data.files import packed, typed_files
from riskfold.data.files.fields import source_columns
from riskfold.data.files.grid import RawTable, Sheet, Spellings, as_cell, header_key, is_blank
from riskfold.data.files.json_files import json_lines, json_records, json_table
from riskfold.data.files.text_files import DelimitedText, decode, lines_of
from riskfold.data.files.workbooks import cells_without_value, unpacked_size

MAX_FILE_BYTES = 1024**3
MAX_ROWS = 1_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000
MAX_CELL_CHARS = 1_000_000
HEADER_SEARCH_ROWS = 50
# A longer text in an archive may be posts, one on each line.
MAX_NOTE_LINES = 200
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# What to do with each format that is not read.
OTHER_FORMATS = {
    **dict.fromkeys([".rds", ".rda", ".rdata"], "Save it from R with write.csv."),
    **dict.fromkeys([".pkl", ".pickle"], "A pickle can run code. Save it with to_parquet."),
    **dict.fromkeys([".tar", ".tgz", ".7z", ".rar"], "Unpack it first."),
}


def read_sheets(path: Path, wanted: Spellings, reading: Reading) -> dict[str, Sheet]:
    """Return a file's table by its name. Only a zip archive of files in one format gives several.

    The header is the row that names the most `wanted` columns, each under any of its spellings.
    """
    reader = SheetReader(path, wanted, reading)
    with refusing_unreadable(path):
        check_limits(path, size=path.stat().st_size)
        if not (files := packed.unpack(path, MAX_FILE_BYTES, reading.part)):
            raise Refusal(f"{path} is empty.")
        check_limits(path, size=sum(map(len, files.values())))
        if len(files) > 1:
            if len(tables := [name for name in files if not _is_note(name, files[name])]) == 1:
                note = DataFinding(
                    "The archive's other files hold no table, and were not read", place=tables[0]
                )
                return {tables[0]: reader.read(tables[0], files[tables[0]]).noting(note)}
            if len({PurePosixPath(name).suffix for name in files}) > 1:
                raise _several_files(path, files)
        return {name: reader.read(name, content) for name, content in files.items()}


def only_sheet(sheets: Mapping[str, Sheet]) -> Sheet:
    """Return the one table that `read_sheets` gave, or refuse an archive of several."""
    sheet, *others = sheets.values()
    if others:
        raise _several_files(sheet.path, sheets)
    return sheet


def _several_files(path: Path, names: Collection[str]) -> Refusal:
    return Refusal(f"{path} holds {len(names)} files. Set reading.part; {suggest('', names)}")


def _is_note(name: str, content: bytes) -> bool:
    """Return whether an archive's file is prose about the data: no separator splits most lines alike."""
    if PurePosixPath(name).suffix.lower() not in (".txt", "") or content.lstrip().startswith((b"{", b"[")):
        return False
    lines = [line for line in content.splitlines() if line.strip()]
    counts = (Counter(line.count(separator) for line in lines) for separator in (b",", b";", b"\t"))
    most_alike = max((count[width] for count in counts for width in count if width), default=0)
    return len(lines) <= MAX_NOTE_LINES and most_alike <= max(2, len(lines) / 2)


def check_limits(path: Path, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    if size > MAX_FILE_BYTES:
        raise Refusal(f"{path} holds more than the limit of {MAX_FILE_BYTES // 1024**3} GiB.")
    if rows > MAX_ROWS:
        raise Refusal(f"{path} has more rows than the limit of {MAX_ROWS:,}.")
    if columns > MAX_COLUMNS:
        raise Refusal(f"{path} has more columns than the limit of {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise Refusal(f"{path} has more cells than the limit of {MAX_CELLS:,}.")


@contextmanager
def refusing_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, CalamineError, *packed.ERRORS, *typed_files.ERRORS) as error:
        raise Refusal(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def text_format(suffix: str, start: str) -> Literal["json", "json lines", "delimited"]:
    """Return a text file's format, by its suffix and the start of its text."""
    # Reddit's dumps have no suffix but that of their compression.
    is_json = suffix in (".jsonl", ".ndjson") or (suffix not in (".csv", ".tsv") and JSON_START.match(start))
    if suffix == ".json" or (is_json and start.startswith("[")):
        return "json"
    return "json lines" if is_json else "delimited"


class SheetReader:
    """The reader of each format, for one file."""

    def __init__(self, path: Path, wanted: Spellings, reading: Reading) -> None:
        self._path, self._reading = path, reading
        self._spellings = [
            {header_key(header) for name in names for header in source_columns(name)}
            for names in wanted.values()
        ]

    def read(self, name: str, content: bytes) -> Sheet:
        suffix = PurePosixPath(name).suffix.lower()
        if suffix in OTHER_FORMATS:
            raise Refusal(f"{self._path}: riskfold reads no {suffix} files. {OTHER_FORMATS[suffix]}")
        if suffix in SPREADSHEETS:
            return self._read_workbook(content, suffix)
        if suffix in typed_files.READERS:
            return self.sheet(typed_files.READERS[suffix](content, partial(check_limits, self._path)))
        text = decode(self._path, content, self._reading.encoding)
        match text_format(suffix, text):
            case "json":
                return self._from_records(json_records(self._path, text, self._is_wanted))
            case "json lines":
                return self._from_records(json_lines(self._path, lines_of(text)))
        file = self.delimited(lambda: lines_of(text))
        sheet = self.sheet(self.under_header(file.rows(self._reading.quotes)))
        return (
            replace(sheet, header=["", *sheet.header])
            if _has_row_names(sheet, text, file.separator)
            else sheet
        )

    def _is_wanted(self, name: str) -> bool:
        return name == "text" or any(header_key(name) in names for names in self._spellings)

    def sheet(self, table: RawTable) -> Sheet:
        """Return the table with its values as cells, and without its empty rows."""
        kept = []
        for number, values in table.rows:
            cells = list(map(as_cell, values))
            if any(len(str(cell)) > MAX_CELL_CHARS for cell in cells):
                raise Refusal(
                    f"{self._path}, row {number}: a cell is over the limit of {MAX_CELL_CHARS:,} characters."
                )
            if not all(map(is_blank, cells)):
                kept.append((number, cells))
                check_limits(self._path, len(kept), len(table.header))
        value_labels = {
            column: {spelling_key(str(as_cell(code))): str(name) for code, name in names.items()}
            for column, names in table.value_labels.items()
        }
        return Sheet(
            self._path, [str(as_cell(name)) for name in table.header], kept, value_labels=value_labels
        )

    def _find_header(self, rows: Sequence[Sequence[Any]]) -> tuple[int, int]:
        """Return how many wanted columns the likeliest header names, and its index."""
        keys = []
        for row in rows:
            keys.append({header_key(str(as_cell(value))) for value in row[:MAX_COLUMNS]} - {""})
            # A table that is this wide will be refused, and searching on would only delay that.
            if len(row) > MAX_COLUMNS:
                break
        named = [sum(bool(names & row) for names in self._spellings) for row in keys]
        if any(named):
            return max(named), named.index(max(named))
        return 0, next((index for index, row in enumerate(keys) if row), 0)

    def _lacks_header(self, top: Sequence[Sequence[Any]]) -> bool:
        """Return whether `reading.header` applies. One cell that reads like a header can be a label."""
        named, index = self._find_header(top)
        given = len(self._reading.header)
        return given > 0 and (named == 0 or (named == 1 and len(top[index]) == given > 1))

    def under_header(self, rows: Iterator[Sequence[Any]]) -> RawTable:
        """Return the header and the rows under it. Titles may stand above it."""
        if not (top := list(islice(rows, HEADER_SEARCH_ROWS))):
            raise Refusal(f"{self._path} is empty.")
        check_limits(self._path, columns=max(map(len, top)))
        if self._lacks_header(top):
            return RawTable(self._reading.header, enumerate(chain(top, rows), start=1))
        _, index = self._find_header(top)
        return RawTable(top[index], enumerate(chain(top[index + 1 :], rows), start=index + 2))

    def _fit(self, rows: Iterator[list[str]]) -> tuple[int, int, bool]:
        """Score how well a separator splits the first rows. Higher is better."""
        top = list(islice(rows, HEADER_SEARCH_ROWS)) or [[]]
        if self._lacks_header(top):
            return 0, sum(len(row) == len(self._reading.header) for row in top), True
        named, index = self._find_header(top)
        names = [name for name in top[index] if name.strip()]
        # A space before every name but the first belongs to the separator.
        return named, len(names), not all(name.startswith(" ") for name in names[1:])

    def delimited(self, lines: Callable[[], Iterator[str]]) -> DelimitedText:
        csv.field_size_limit(MAX_FILE_BYTES)
        return DelimitedText(self._path, lines, self._fit)

    def _read_workbook(self, content: bytes, suffix: str) -> Sheet:
        check_limits(self._path, size=unpacked_size(content))
        workbook = CalamineWorkbook.from_filelike(BytesIO(content))
        names = workbook.sheet_names
        if (part := self._reading.part) and len(names) > 1 and self._path.suffix.lower() != ".zip":
            if part not in names:
                raise Refusal(f"reading.part: {self._path} has no sheet {part!r}; {suggest(part, names)}")
            names = [part]
        sheets = {name: workbook.get_sheet_by_name(name) for name in names}
        named = {
            name: self._find_header(sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS))[0]
            for name, sheet in sheets.items()
            if sheet.height
        }
        if not named:
            raise Refusal(f"{self._path} is empty.")
        best = [name for name, count in named.items() if count == max(named.values())]
        if (named[best[0]] or self._reading.header) and len(best) > 1:
            raise Refusal(
                f"{self._path}: the sheets {', '.join(best)} all have the columns asked for. "
                "Keep one of them, or set reading.part."
            )
        table = self.sheet(self.under_header(iter(sheets[best[0]].to_python(skip_empty_area=False))))
        if suffix not in (".xlsx", ".xlsm"):
            return table
        blanks = {
            (number, index) for number, cells in table.rows for index, cell in enumerate(cells) if cell == ""
        }
        return replace(table, without_value=cells_without_value(self._path, content, best[0], blanks))

    def _from_records(self, numbered: Iterable[tuple[int, dict[str, Any]]]) -> Sheet:
        records = []
        header: dict[str, None] = {}
        for number, record in numbered:
            records.append((number, record))
            header |= dict.fromkeys(record)
            check_limits(self._path, len(records), len(header))
        if not records:
            raise Refusal(f"{self._path} is empty.")
        return self.sheet(json_table(list(header), records))


def has_extra_cell(sheet: Sheet) -> bool:
    """Return whether each row has one cell more than the header, and not just a separator at its end."""
    are_longer = all(len(cells) == len(sheet.header) + 1 for _, cells in sheet.rows)
    return are_longer and not all(is_blank(cells[-1]) for _, cells in sheet.rows)


def _has_row_names(sheet: Sheet, text: str, separator: str) -> bool:
    """Return whether each row starts with a name that has no header, as R's write.table saves it."""
    if not has_extra_cell(sheet):
        return False
    rows = [cells for _, cells in sheet.rows]
    names = {str(cells[0]) for cells in rows}
    is_quoted = text.startswith('"') and text.count('\n"') >= len(rows)
    return len(names) == len(rows) and (is_quoted or (separator == "\t" and all(map(str.isdecimal, names))))
