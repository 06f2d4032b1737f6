"""A file of `riskfold sample` that comes back with labels, as it was written or as a tool has exported it."""

import re

from riskfold.data.files.fields import nested_names
from riskfold.data.files.grid import Cell, Sheet, Spellings

# Names the record of how the file's posts were drawn.
SAMPLE_COLUMN = "riskfold_sample"
# The readers take this for no user.
NO_USER = "[deleted]"
FORMULA_START = r"'*[=+\-@]"


def is_sample(sheet: Sheet) -> bool:
    # Label Studio's JSON nests a task's fields.
    return bool(sheet.named([SAMPLE_COLUMN])) or f"data.{SAMPLE_COLUMN}" in nested_names(sheet, "data")


def escape(text: str) -> str:
    """Keep a spreadsheet program from running a text as a formula. `unescape` gives it back."""
    return f"'{text}" if re.match(FORMULA_START, text) else text


def unescape(cell: Cell) -> Cell:
    return cell[1:] if isinstance(cell, str) and re.match(f"'{FORMULA_START}", cell) else cell


def under_wanted_names(sheet: Sheet, usual: Spellings, wanted: Spellings) -> Sheet:
    """Return the sheet with its columns also under the names that the study's other files have."""
    for role, names in wanted.items():
        if role in usual and not sheet.named(names):
            if ours := sheet.named(usual[role]):
                sheet = sheet.with_copy(ours[0], names[0])
            elif role == "user":
                sheet = sheet.with_column(names[0], [NO_USER] * len(sheet.rows))
    return sheet
