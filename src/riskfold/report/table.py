"""A table and its cells, independent of any file format."""

import math
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile

from riskfold.analysis.bootstrap import Draws, Estimate
from riskfold.study.publishing import Tables

NOT_RECORDED = "not recorded"
BOLD_NOTE = "The best held-out score is in bold."


class Mark(StrEnum):
    """A sign beside a score that warns its reader."""

    NOT_HELD_OUT = "†"
    BEST_OF_SEVERAL = "‡"
    FEWER_POSTS = "§"


MARK_MEANINGS = {
    Mark.NOT_HELD_OUT: "not held out: the scored data influenced the system, so the score is optimistic",
    Mark.BEST_OF_SEVERAL: "selected from several systems or settings, so the score may be optimistic",
    Mark.FEWER_POSTS: "computed on fewer posts than the other scores",
}


class Role(StrEnum):
    """A system's role in its task. One system can be both the best and the final one."""

    BEST = "best"
    FINAL = "final"


ROLE_MEANINGS = {
    Role.BEST: "has the highest held-out score on the task's main metric",
    Role.FINAL: "the study's config names for predicting new posts",
}


def mark_if(condition: bool, mark: Mark) -> str:
    return mark if condition else ""


def legend(marks: str) -> list[str]:
    """Return a note for each of these marks."""
    return [f"{mark} {MARK_MEANINGS[mark].capitalize()}." for mark in Mark if mark in marks]


@dataclass(frozen=True)
class MarkedScore(Estimate):
    """An estimate with its warning marks."""

    marks: str = ""
    # Of its system, in a table that ranks systems by this score.
    roles: tuple[Role, ...] = ()
    # No system that is held out scores higher on the same set of posts. LaTeX sets it in bold.
    is_highest: bool = False

    @classmethod
    def of(cls, score: Estimate | Draws, *marks: str) -> "MarkedScore":
        """Return the score with each of these marks once, in their usual order."""
        estimate = score.estimate() if isinstance(score, Draws) else score
        shown = "".join(mark for mark in Mark if mark in "".join(marks))
        return cls(estimate.value, estimate.low, estimate.high, estimate.n, shown)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)


class SystemName(str):
    """The text that names a system's row."""

    roles: tuple[Role, ...] = ()


class Total(str):
    """The name of a row that sums, averages or counts for the other rows. Sorting leaves it in its place."""


class PValue(float):
    """A p-value, which is never rounded to 0."""


class Hours(float):
    """A time in hours, which is shown with two decimals."""


# None is a cell that does not apply; NaN is a score that is undefined.
Cell = str | int | float | MarkedScore | None
Row = list[Cell]


def is_total(row: Row) -> bool:
    return any(isinstance(cell, Total) for cell in row)


def roles_of(*cells: Cell) -> tuple[Role, ...]:
    """Return the roles of the systems that these cells name or rank. Give one cell, or a whole row."""
    found = {role for cell in cells if isinstance(cell, MarkedScore | SystemName) for role in cell.roles}
    return tuple(role for role in Role if role in found)


def format_number(value: float, style: Tables) -> str:
    """Write a number as the study's tables do."""
    if math.isnan(value):
        return "n/a"
    if isinstance(value, Hours):
        return f"{value:.2f}"
    if isinstance(value, PValue) and value < 10**-style.digits:
        return f"<{10**-style.digits:.{style.digits}f}"
    return f"{value:z.{style.digits}f}"


def cell_parts(cell: Cell, style: Tables) -> tuple[str, str, str]:
    """Return a cell's text, its marks and its interval."""
    if isinstance(cell, MarkedScore):
        value, low, high = (format_number(number, style) for number in (cell.value, cell.low, cell.high))
        return value, cell.marks, f"[{low}, {high}]" if cell.has_interval else ""
    if isinstance(cell, float):
        return format_number(cell, style), "", ""
    return "" if cell is None else str(cell), "", ""


@dataclass(frozen=True)
class Table:
    """A caption, cells and notes, from which each format is made."""

    caption: str
    header: list[str]
    rows: list[Row]
    notes: list[str]
    style: Tables
    # A few words for a list of contents, without the task's name.
    title: str = ""
    # Whether it belongs in the body of a paper. The others are for an appendix.
    is_main: bool = False
    # Whether every format sets the highest scores in bold. Otherwise only LaTeX does.
    bolds_highest: bool = False

    def parts(self, cell: Cell) -> tuple[str, str, str]:
        return cell_parts(cell, self.style)

    @property
    def is_empty(self) -> bool:
        """Return whether it has nothing but the names of its rows and columns."""
        return all(cell is None for row in self.rows for cell in row[1:])

    @property
    def columns(self) -> list[list[Cell]]:
        return [[row[index] for row in self.rows] for index in range(len(self.header))]

    @property
    def key_columns(self) -> int:
        """Return how many leading columns of text it takes to tell the rows apart. A split repeats them."""
        leading_texts = len(list(takewhile(lambda is_numeric: not is_numeric, self.numeric[:-1])))
        counts = range(1, leading_texts + 1)
        return next((n for n in counts if len({tuple(row[:n]) for row in self.rows}) == len(self.rows)), 1)

    @property
    def numeric(self) -> list[bool]:
        return [
            any(isinstance(cell, int | float | MarkedScore) for cell in column) for column in self.columns
        ]

    @property
    def scores(self) -> list[MarkedScore]:
        return [cell for row in self.rows for cell in row if isinstance(cell, MarkedScore)]
