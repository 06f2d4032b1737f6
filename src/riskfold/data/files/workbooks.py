"""The sizes and failed formulas of an xlsx file, which python-calamine does not report."""

import warnings
from collections.abc import Set
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

from riskfold.core.errors import Refusal

# A row's number, from 1, and a column's index, from 0.
Place = tuple[int, int]


def unpacked_size(content: bytes) -> int:
    if not is_zipfile(BytesIO(content)):
        return len(content)
    with ZipFile(BytesIO(content)) as archive:
        return sum(part.file_size for part in archive.infolist())


def cells_without_value(path: Path, content: bytes, sheet: str, blanks: Set[Place]) -> set[Place]:
    """Return those `blanks` that hold an error or an uncomputed formula, and so do not mean "none"."""
    written = _cells(path, content, sheet, blanks, computed=False)
    errors = {place for place, cell in written.items() if cell.data_type == "e"}
    formulas = {place for place, cell in written.items() if cell.data_type == "f"}
    # A formula whose result is the empty text keeps the type "str", and is a true blank.
    results = _cells(path, content, sheet, formulas, computed=True)
    return errors | {place for place, cell in results.items() if cell.data_type not in ("s", "str")}


def _cells(path: Path, content: bytes, sheet: str, places: Set[Place], *, computed: bool) -> dict[Place, Any]:
    """Return the cells at `places`. openpyxl gives either a cell's formula or its result, never both."""
    if not places:
        return {}
    # Slow to import, and rarely needed.
    from openpyxl import load_workbook

    # Given outright, since the size that a sheet states for itself can be too small.
    last_row, last_column = max(row for row, _ in places), max(column for _, column in places)
    try:
        with (
            # They are about styles and extensions that would be lost on saving.
            warnings.catch_warnings(action="ignore"),
            closing(
                load_workbook(BytesIO(content), read_only=True, data_only=computed, keep_links=False)
            ) as workbook,
        ):
            rows = workbook[sheet].iter_rows(max_row=last_row, max_col=last_column + 1)
            return {
                (number, index): cell
                for number, row in enumerate(rows, start=1)
                for index, cell in enumerate(row)
                if (number, index) in places
            }
    except (ValueError, TypeError, LookupError, SyntaxError) as error:
        raise Refusal(f"Cannot read {path}: {error}. Save it again as xlsx, or as CSV UTF-8.") from None
