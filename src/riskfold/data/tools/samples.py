"""A file of `riskfold sample` that comes back with labels, as it was written or as a tool has exported it."""

import re
from collections.abc import Iterable
from dataclasses import replace

from riskfold.data.files.fields import nested_names
from riskfold.data.files.grid import Cell, Sheet, Spellings

# Names the record of how the file's posts were drawn.
SAMPLE_COLUMN = "riskfold_sample"
# In that column, for a review, which has no record.
REVIEW = "review"
# The readers take this for no user.
NO_USER = "[deleted]"
FORMULA_START = r"'*[=+\-@]"


def has_field(sheet: Sheet, name: str) -> bool:
    # Label Studio's JSON nests a task's fields.
    return bool(sheet.named([name])) or f"data.{name}" in nested_names(sheet, "data")


def is_export(sheet: Sheet) -> bool:
    """Return whether the sample has been through Label Studio or doccano, by a column that each adds."""
    return sheet.has("annotation_id") or sheet.has("id", "Comments")


def is_review(sheet: Sheet) -> bool:
    return set(sheet.texts(SAMPLE_COLUMN)) == {REVIEW}


def with_own_ids(sheet: Sheet, names: Iterable[str]) -> Sheet:
    """Rename the columns with these names for an id, such as a tool's `id`, if the sample's own is there."""
    ours = sheet.named(["row_id"])
    rivals = set(sheet.named(names)).difference(ours) if ours else set()
    return replace(sheet, header=[f"other {name}" if name in rivals else name for name in sheet.header])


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
