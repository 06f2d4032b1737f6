"""One column of a file that has no codebook yet."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from riskfold.core.codebook import GAP_WORDS, NOT_ANNOTATED, spelling_key
from riskfold.data.cells.answers import multi_hot_names
from riskfold.data.columns import name_words
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.files.grid import Cell, with_code_names

GAPS = frozenset({"", NOT_ANNOTATED, *GAP_WORDS})


@dataclass(frozen=True, eq=False)
class RawColumn:
    """A column's name and cells."""

    name: str
    cells: list[Cell]

    @cached_property
    def words(self) -> set[str]:
        return name_words(self.name)

    @cached_property
    def keys(self) -> list[str]:
        """Return each cell as a text that is equal for spellings of one label."""
        texts = [str(cell).strip() for cell in self.cells]
        key_of = {text: spelling_key(text) if len(text) <= MAX_QUOTED_CHARS else text for text in set(texts)}
        return [key_of[text] for text in texts]

    @cached_property
    def values(self) -> Counter[str]:
        """Count each value, by its key. A blank or `n/a` is no value."""
        return Counter(key for key in self.keys if key not in GAPS)

    @cached_property
    def filled(self) -> list[Cell]:
        return [cell for cell, key in zip(self.cells, self.keys, strict=True) if key not in GAPS]

    @cached_property
    def mean_length(self) -> float:
        return sum(len(str(cell)) for cell in self.filled) / max(len(self.filled), 1)

    def recodes(self, other: "RawColumn") -> bool:
        """Return whether the two columns split the rows alike, as a name and its number do."""
        return (
            len(set(zip(self.keys, other.keys, strict=True))) == len(set(self.keys)) == len(set(other.keys))
        )

    def with_names(self, names: Mapping[str, str]) -> "RawColumn":
        """Return the column with these names in place of their codes, or of its zeros and ones."""
        order = multi_hot_names(names, self.cells)
        cells = [
            list(compress(order, cell)) if order and isinstance(cell, list) else with_code_names(cell, names)
            for cell in self.cells
        ]
        return RawColumn(self.name, cells)
