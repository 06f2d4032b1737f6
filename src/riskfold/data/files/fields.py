"""Derived columns: a nested field (`user.id`), several joined (`a+b`), or the first filled one (`a|b`)."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from riskfold.data.files.grid import Sheet, as_cell, header_key, is_blank
from riskfold.data.files.lists import listed_items

# Between the values of a key of several columns. A spreadsheet would take 3:12 or 3-12 for a time or a date.
KEY_SEPARATOR = "+"
# In a search for nested fields: the rows that are read, and the depth.
SEARCHED_ROWS, SEARCHED_DEPTH = 200, 3


def name_parts(name: str) -> list[str]:
    """Return the names that `a+b` or `a|b` is made of."""
    return re.split(r"[+|]", name)


def source_columns(name: str) -> list[str]:
    """Return the headers that a name may stand for, or be made of."""
    parts = name_parts(name)
    return [name, *parts, *(part.partition(".")[0] for part in parts)]


def with_fields(sheet: Sheet, names: Iterable[str]) -> Sheet:
    """Return the sheet with a column for each of these names that its columns can give."""
    for name in names:
        sheet = with_nested_fields(sheet, name)
        if columns := _part_columns(sheet, name, "+"):
            rows = zip(*map(sheet.texts, columns), strict=True)
            sheet = sheet.with_column(name, (KEY_SEPARATOR.join(row) if all(row) else "" for row in rows))
    return sheet


def with_nested_fields(sheet: Sheet, name: str) -> Sheet:
    """Return the sheet with the fields that a name has, but without joining them."""
    if sheet.named([name]):
        return sheet
    for path in name_parts(name):
        sheet = _with_path(sheet, path)
    if columns := _part_columns(sheet, name, "|"):
        rows = zip(*map(sheet.column, columns), strict=True)
        return sheet.with_column(
            name, (next((cell for cell in row if not is_blank(cell)), "") for row in rows)
        )
    return sheet


def _part_columns(sheet: Sheet, name: str, operator: str) -> list[str]:
    """Return the headers that the operator combines: all of them, or none."""
    if operator not in name or sheet.named([name]):
        return []
    found = [sheet.named([part]) for part in name.split(operator)]
    return [headers[0] for headers in found] if all(found) else []


def _with_path(sheet: Sheet, path: str) -> Sheet:
    keys = path.split(".")
    if len(keys) == 1 or sheet.named([path]):
        return sheet
    # A header may hold dots itself.
    for depth in range(len(keys) - 1, 0, -1):
        for root in sheet.named([".".join(keys[:depth])]):
            # Each label of a checklist is looked for in this way, so plain text is passed over quickly.
            is_index = keys[depth].isdecimal()
            values = [
                _lookup(listed_items(cell), keys[depth:])
                if is_index or isinstance(cell, list) or "{" in cell
                else None
                for cell in sheet.column(root)
            ]
            # Another batch of the file may have the field.
            if sheet.is_batch or any(value is not None for value in values):
                return sheet.with_column(path, map(as_cell, values))
    return sheet


def _lookup(value: Any, keys: Sequence[str]) -> Any:
    """Return the value under these keys, or None. A list is entered by an index, or else item by item."""
    if not keys:
        return value
    if isinstance(value, dict):
        for depth in range(1, len(keys) + 1):
            wanted = ".".join(keys[:depth])
            alike = (key for key in value if header_key(str(key)) == header_key(wanted))
            if (key := wanted if wanted in value else next(alike, None)) is not None:
                return _lookup(value[key], keys[depth:])
    if not isinstance(value, list):
        return None
    if keys[0].isdecimal() and int(keys[0]) < len(value):
        return _lookup(value[int(keys[0])], keys[1:])
    found = [inner for item in value if (inner := _lookup(item, keys)) is not None]
    # A cell holds an object as a list of one.
    return found if len(found) > 1 else next(iter(found), None)


def nested_names(sheet: Sheet, name: str) -> list[str]:
    """Return the paths of the fields that a tenth or more of a column's first objects have."""

    def paths(value: Any, prefix: str, depth: int) -> Iterator[str]:
        if not isinstance(value, dict) or depth == SEARCHED_DEPTH:
            yield prefix
            return
        for key, inner in value.items():
            yield from paths(inner, f"{prefix}.{key}", depth + 1)

    cells = list(map(listed_items, islice(filter(None, sheet.column(name)), SEARCHED_ROWS)))
    counts = Counter(path for cell in cells if _is_object(cell) for path in paths(cell[0], name, 0))
    return [path for path, count in counts.items() if count >= len(cells) / 10]


def _is_object(cell: list[Any]) -> bool:
    return len(cell) == 1 and isinstance(cell[0], dict)
