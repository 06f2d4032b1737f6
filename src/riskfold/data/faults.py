"""The errors and warnings of reading, and the words in which a user gets them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from riskfold.core.errors import SHOWN_PROBLEMS

SHOWN_ROWS = 5
# A longer "label" is probably a post in the wrong column, and posts stay out of messages.
MAX_QUOTED_CHARS = 50


class BadCell(ValueError):
    """A cell that cannot be read for its role."""


class NoAnswer(BadCell):
    """A cell that holds no answer, which some kinds of file may lack."""


class Fault(NamedTuple):
    """An error in one row, or in one of its cells."""

    row: int
    # None for a fault of the whole row.
    column: str | None
    text: str

    def __str__(self) -> str:
        return f"{_place([self.row], self.column)}: {self.text}"


class DroppedRow(NamedTuple):
    """A bad row that was left out. As text it gives the reasons, which quote cells."""

    faults: Sequence[Fault]
    # Only where a corpus has several files.
    file: Path | None = None

    def __str__(self) -> str:
        return self._in_file(map(str, self.faults))

    @property
    def place(self) -> str:
        """Return its row and columns without the reasons, for reports that are shared."""
        return self._in_file(_place([fault.row], fault.column) for fault in self.faults)

    def _in_file(self, texts: Iterable[str]) -> str:
        return (f"{self.file}, " if self.file else "") + "; ".join(texts)


class DataFinding(NamedTuple):
    """A warning about the data, which the audit shows."""

    # Counts and the codebook's names only: this goes into reports that are shared.
    sentence: str
    # The labelled posts that it concerns.
    ids: Sequence[str] = ()
    advice: str = ""
    # In place of `ids`: the file and rows that it concerns, in words.
    place: str = ""
    # Whether rows or labels were lost, which every table must then say.
    for_tables: bool = False


def name_rows(numbers: Sequence[int]) -> str:
    # The answers of several annotators can stand in one row.
    numbers = list(dict.fromkeys(numbers))
    more = f" and {len(numbers) - SHOWN_ROWS} more" if len(numbers) > SHOWN_ROWS else ""
    return f"row{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:SHOWN_ROWS]))}{more}"


def _place(rows: Sequence[int], column: str | None) -> str:
    return name_rows(rows) + (f", column {column!r}" if column else "")


def describe(faults: Sequence[Fault]) -> list[str]:
    """Return a line for each fault. If there are many, equal ones share a line and columns take turns."""
    if len(faults) <= SHOWN_PROBLEMS:
        return list(map(str, faults))
    alike = defaultdict(list)
    for fault in faults:
        alike[fault.column, fault.text].append(fault.row)
    kinds = defaultdict(list)
    for (column, text), rows in alike.items():
        kinds[column].append(f"{_place(rows, column)}: {text}")
    in_turn = sorted((turn, line) for lines in kinds.values() for turn, line in enumerate(lines))
    return [line for _, line in in_turn]
