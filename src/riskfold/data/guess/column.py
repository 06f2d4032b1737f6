"""One column of a file that has no codebook yet."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

from riskfold.core.codebook import GAP_WORDS, NOT_ANNOTATED, spelling_key
from riskfold.data.cells import MAX_QUOTED_CHARS, multi_hot_names
from riskfold.data.faults import BadCell
from riskfold.data.lists import is_printed_list, parse_list
from riskfold.data.sheets import Cell, Sheet, header_key

GAPS = frozenset({"", NOT_ANNOTATED, *GAP_WORDS})


@dataclass(frozen=True, eq=False)
class Column:
    """A column's name and cells."""

    name: str
    cells: list[Cell]

    @cached_property
    def words(self) -> set[str]:
        """Those of its name: `postId` and `post_id` both have "post" and "id"."""
        return set(re.findall(r"[^\W\d_]+", header_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name))))

    @cached_property
    def keys(self) -> list[str]:
        """Each cell as a text that is equal for spellings of one label."""
        texts = [str(cell).strip() for cell in self.cells]
        key_of = {text: spelling_key(text) if len(text) <= MAX_QUOTED_CHARS else text for text in set(texts)}
        return [key_of[text] for text in texts]

    @cached_property
    def values(self) -> Counter[str]:
        """How often each value occurs, by its key. A blank or `n/a` is none."""
        return Counter(key for key in self.keys if key not in GAPS)

    @cached_property
    def filled(self) -> list[Cell]:
        return [cell for cell, key in zip(self.cells, self.keys, strict=True) if key not in GAPS]

    @property
    def is_unique(self) -> bool:
        return len(self.values) == len(self.cells)

    @cached_property
    def mean_length(self) -> float:
        return sum(len(str(cell)) for cell in self.filled) / max(len(self.filled), 1)


def columns_of(sheet: Sheet) -> list[Column]:
    """Those that a codebook can name: each has a name, and no other has the same."""
    names = Counter(map(header_key, sheet.header))
    return [
        Column(name.strip(), _named(sheet.column(name), sheet.value_labels.get(name)))
        for name in sheet.header
        if name.strip() and names[header_key(name)] == 1
    ]


def _named(cells: list[Cell], value_labels: Mapping[str, str] | None) -> list[Cell]:
    """The cells with the file's own names in place of their codes, or of their zeros and ones."""
    if not value_labels:
        return cells
    order = multi_hot_names(value_labels, cells)

    def named(cell: Cell) -> Cell:
        if not isinstance(cell, list):
            return value_labels.get(spelling_key(cell), cell)
        return list(compress(order, cell)) if order else [value_labels.get(str(code), code) for code in cell]

    return list(map(named, cells))


def as_list(cell: Cell) -> list[Any] | None:
    """The items of a cell that is a list, or a printed one."""
    if isinstance(cell, list):
        return cell
    try:
        return parse_list(cell) if is_printed_list(cell) else None
    except BadCell:
        return None
