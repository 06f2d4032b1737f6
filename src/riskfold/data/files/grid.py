"""A file's table as text, before any column has a role."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from riskfold.core.codebook import NOT_ANNOTATED, spelling_key
from riskfold.data.faults import DataFinding, name_rows

Cell = str | list[Any]
# Beyond this, a float has lost a whole number's last digits.
MAX_EXACT_FLOAT = 2**53
# Per role: the names that its column may have. A role has only one where the user has mapped it.
Spellings = Mapping[str, Sequence[str]]


class RawTable(NamedTuple):
    """A table as its file format gives it: values of any type, in rows that may not be read yet."""

    header: Sequence[Any]
    # Each with the number that a spreadsheet program or editor shows for it.
    rows: Iterable[tuple[int, Sequence[Any]]]
    # By column: the name of each code.
    value_labels: Mapping[str, Mapping[Any, str]] = {}


class Annotation(NamedTuple):
    """The post that a row is about, and the annotator who wrote it."""

    # Equal for the rows of one post.
    post: str
    annotator: str


@dataclass(frozen=True)
class Sheet:
    """A header, the rows under it, and what else the file says of them."""

    path: Path
    header: list[str]
    # Each row that is not empty, with the number that a spreadsheet program or editor shows for it.
    # Those of a CSV file may be shorter or longer than the header.
    rows: list[tuple[int, list[Cell]]]
    # By row number and column index: a workbook's cells that read as blank, but hold a failed formula.
    without_value: Collection[tuple[int, int]] = ()
    # By header: the name of each code, as Stata, SPSS and Hugging Face keep it beside the data.
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # One for each row, if the file names annotators.
    annotations: Sequence[Annotation] = ()
    findings: Sequence[DataFinding] = ()
    # The columns that hold annotators' own answers, if the file is known to be a tool's export.
    answer_columns: Sequence[str] = ()
    # The column of the text that the tool showed, which may differ from the post.
    annotated_text: str | None = None
    is_batch: bool = False
    # Of one batch of a file: how many posts came before it, and whether the file ends with it.
    posts_before: int = 0
    is_last: bool = True

    def has(self, *names: str) -> bool:
        """Return whether it has all these columns, spelt exactly so."""
        return all(name in self.header for name in names)

    def named(self, names: Iterable[str]) -> list[str]:
        """Return the headers that are one of these names, in any spelling."""
        keys = set(map(header_key, names))
        return [name for name in self.header if header_key(name) in keys]

    def spelling_of(self, name: str) -> str:
        """Return the first header that is this name in any spelling, or else the name itself."""
        return next(iter(self.named([name])), name)

    def column(self, name: str) -> list[Cell]:
        """Return a column's cells, which are blank if there is no such column."""
        if name not in self.header:
            return [""] * len(self.rows)
        index = self.header.index(name)
        return [cells[index] if index < len(cells) else "" for _, cells in self.rows]

    def texts(self, name: str) -> list[str]:
        return [str(cell).strip() for cell in self.column(name)]

    def with_column(self, name: str, cells: Iterable[Cell]) -> "Sheet":
        """Return the sheet with these cells under `name`. A new column comes first, as rows may be ragged."""
        pairs = zip(self.rows, cells, strict=True)
        if name in self.header:
            at = self.header.index(name)
            rows = [
                (n, [*row[:at], cell, *row[at + 1 :]] if at < len(row) else row) for (n, row), cell in pairs
            ]
            return replace(self, rows=rows)
        rows = [(number, [cell, *row]) for (number, row), cell in pairs]
        moved = {(number, index + 1) for number, index in self.without_value}
        return replace(self, header=[name, *self.header], rows=rows, without_value=moved)

    def mapping(self, name: str, convert: Callable[[Cell], Cell]) -> "Sheet":
        return self.with_column(name, map(convert, self.column(name)))

    def not_annotated(self, name: str, rows: Iterable[bool]) -> "Sheet":
        """Return the sheet with a column's cells as not annotated in the flagged rows."""
        cells = zip(rows, self.column(name), strict=True)
        return self.with_column(name, [NOT_ANNOTATED if flag else cell for flag, cell in cells])

    def with_copy(self, source: str, name: str) -> "Sheet":
        """Return the sheet with a copy of a column and of its value labels."""
        value_labels = {**self.value_labels, name: self.value_labels.get(source, {})}
        return replace(self.with_column(name, self.column(source)), value_labels=value_labels)

    def keeping(self, kept: Sequence[bool]) -> "Sheet":
        return replace(
            self, rows=[*compress(self.rows, kept)], annotations=[*compress(self.annotations, kept)]
        )

    def leaving_out(self, unwanted: Sequence[bool], what: str, advice: str = "") -> "Sheet":
        """Return the sheet without these rows, and with a finding that counts them as `what`."""
        counted = self.counting(unwanted, f"{what} were left out", advice, for_tables=True)
        return counted.keeping([not flag for flag in unwanted])

    def counting(
        self, rows: Sequence[bool], what: str, advice: str = "", *, for_tables: bool = False
    ) -> "Sheet":
        """Return the sheet with the finding "N `what`", if any row is flagged."""
        numbers = [number for (number, _), flag in zip(self.rows, rows, strict=True) if flag]
        if not numbers:
            return self
        return self.noting(DataFinding(f"{len(numbers)} {what}", (), advice, name_rows(numbers), for_tables))

    def noting(self, finding: DataFinding) -> "Sheet":
        return replace(self, findings=[*self.findings, finding])


# Most cells and headers that it gets repeat.
@lru_cache(maxsize=1024)
def header_key(name: str) -> str:
    return spelling_key(name.replace("_", " ").replace("-", " "))


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()


def as_cell(value: Any) -> Cell:
    """Return any value as text or a list. An object becomes a list of one."""
    if isinstance(value, str | list):
        return value
    if isinstance(value, dict):
        return [value]
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) <= MAX_EXACT_FLOAT else f"{value:.16e}"
    return value.decode() if isinstance(value, bytes) else str(value)


def with_code_names(cell: Cell, names: Mapping[str, str]) -> Cell:
    """Return a cell with each code replaced by its name in a sheet's `value_labels`."""
    if not names:
        return cell
    if isinstance(cell, list):
        return [names.get(str(code), code) for code in cell]
    return names.get(spelling_key(cell), cell)


def objects(cell: Any) -> list[dict[str, Any]]:
    """Return the JSON objects in a cell."""
    return [item for item in cell if isinstance(item, dict)] if isinstance(cell, list) else []
