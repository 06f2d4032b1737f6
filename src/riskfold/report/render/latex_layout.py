"""This module decides a table's panels, type size and column widths. LaTeX then wraps the text to them.

Sizes are in points. Text is sized by counting its characters, which is enough to plan a page.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache

from riskfold.report.table import Cell, MarkedScore, Table

# A column of the narrowest common two-column template, and the text's height in the article class.
COLUMN_WIDTH, PAGE_HEIGHT = 215, 545
COLUMN_GAP, ROW_GAP = 6, 2
# The rules of a panel, with the space that parts it from the next.
RULES_HEIGHT = 18
CAPTION_SIZE, NOTE_SIZE = 11, 7
# Text is not squeezed below these widths, in one column of two and on a whole page.
NARROWEST_IN_A_COLUMN, NARROWEST_ON_A_PAGE = 75, 55
# By type size, in Computer Modern, which is wider than the fonts of most templates.
DIGIT_WIDTH = {6: 3.7, 7: 4.0, 8: 4.25, CAPTION_SIZE: 5.5}
BOLD_WIDENING = 1.16
# Spare width is handed out in steps, up to more than any page has.
STEP, MOST_SPARE = 3, 1000
# The places at which a name may break.
NAME_BREAKS = re.compile(r"(?<=[-_/+])(?=.)")


class IntervalPlace(Enum):
    """The position of an interval. The value is the number of lines that it takes below its score."""

    BESIDE = 0
    BELOW = 1
    STACKED = 2


@dataclass(frozen=True)
class Panel:
    """The columns of a table that stand side by side, of which the first names the rows."""

    # By the column's index in the table.
    widths: dict[int, float]
    rows: list[list[Cell]]
    height: float


@dataclass(frozen=True)
class Layout:
    """One way to set a table within a width of `room`."""

    room: float
    size: int
    place: IntervalPlace
    panels: list[Panel]
    # Of the caption and the notes.
    text_height: float

    @property
    def height(self) -> float:
        return self.text_height + sum(panel.height for panel in self.panels)

    @property
    def fits_the_width(self) -> bool:
        return all(_joint_width(list(panel.widths.values())) <= self.room for panel in self.panels)

    @property
    def has_a_long_panel(self) -> bool:
        return any(self.text_height + panel.height > PAGE_HEIGHT for panel in self.panels)


def line_height(size: int) -> float:
    return size + 1.5


@cache
def text_width(text: str, size: int) -> float:
    """Count a character as one digit, punctuation as less, and a capital or a sign as more."""
    narrow = sum(character in " .,:[]()" for character in text)
    wide = sum(
        character.isupper() or character in "mw%&+<=>−" or not character.isascii() for character in text
    )
    return (len(text) - 0.4 * narrow + 0.6 * wide) * DIGIT_WIDTH[size]


def lay_out(table: Table, notes: str) -> Layout:
    """Return the first layout that fits: one column, the page's width, smaller type, panels, more pages."""
    page, unstacked = table.style.latex_width, [IntervalPlace.BESIDE, IntervalPlace.BELOW]

    def layouts(room: float, size: int, places: Sequence[IntervalPlace]) -> list[Layout]:
        tried = (_layout(table, notes, room, size, place) for place in places)
        return [layout for layout in tried if layout.fits_the_width]

    in_a_column = layouts(min(COLUMN_WIDTH, page), 8, unstacked)
    usual, tighter = layouts(page, 8, unstacked), layouts(page, 7, unstacked)
    whole = [(group, 1) for group in (in_a_column, usual, tighter, layouts(page, 8, [IntervalPlace.STACKED]))]
    for group, most_panels in [*whole, (usual, math.inf), (tighter, math.inf)]:
        fitting = [
            tried for tried in group if len(tried.panels) <= most_panels and tried.height <= PAGE_HEIGHT
        ]
        if fitting:
            return min(fitting, key=_cost)
    # With a `latex_width` too small for any two columns, a layout that is too wide has to do.
    return min(usual or [_layout(table, notes, page, 8, IntervalPlace.BELOW)], key=_cost)


def _cost(layout: Layout) -> tuple[bool, int, float]:
    return layout.has_a_long_panel, len(layout.panels), layout.height


def _layout(table: Table, notes: str, room: float, size: int, place: IntervalPlace) -> Layout:
    is_a_column = room < table.style.latex_width
    narrowest = NARROWEST_IN_A_COLUMN if is_a_column else NARROWEST_ON_A_PAGE

    def least_width(cell: Cell) -> float:
        if isinstance(cell, str):
            return min(text_width(cell, size), narrowest)
        return _number_width(table, cell, size, place)

    def lines(cell: Cell, width: float) -> int:
        if isinstance(cell, MarkedScore) and cell.has_interval:
            return 1 + place.value
        return _line_count(cell, size, width) if isinstance(cell, str) else 1

    def height(row: Sequence[Cell], widths: dict[int, float]) -> float:
        count = max(lines(row[index], width) for index, width in widths.items())
        return count * line_height(size) + (ROW_GAP if count > 1 else 0)

    least, texts = [], []
    for name, cells in zip(table.header, table.columns, strict=True):
        # A heading may wrap after each word.
        least.append(max(map(least_width, [*NAME_BREAKS.sub(" ", name).split(), *cells]), default=0))
        texts.append([text_width(cell, size) for cell in (name, *cells) if isinstance(cell, str)])
    panels: list[Panel] = []
    keys = table.key_columns
    for group in _column_groups(least, room, keys):
        widths = _widened({index: least[index] for index in group}, texts, room)
        # A later panel leaves out the rows that are empty in it.
        rows = [
            row for row in table.rows if not panels or any(row[index] is not None for index in group[keys:])
        ]
        of_rows = height(table.header, widths) + sum(height(row, widths) for row in rows)
        panels.append(Panel(widths, rows, RULES_HEIGHT + of_rows))
    of_caption = (_line_count(table.caption, CAPTION_SIZE, room) + 2) * line_height(CAPTION_SIZE)
    of_notes = _line_count(notes, NOTE_SIZE, room) * line_height(NOTE_SIZE)
    return Layout(room, size, place, panels, of_caption + of_notes)


def _number_width(table: Table, cell: Cell, size: int, place: IntervalPlace) -> float:
    text, marks, interval = (part.replace("-", "−") for part in table.parts(cell))
    is_bold = isinstance(cell, MarkedScore) and cell.is_highest
    width = text_width(text, size) * (BOLD_WIDENING if is_bold else 1) + len(marks) * DIGIT_WIDTH[size]
    if interval and place is IntervalPlace.BESIDE:
        return width + text_width(f" {interval}", size - 1)
    below = interval.split() if place is IntervalPlace.STACKED else [interval]
    return max([width, *(text_width(line, size - 1) for line in below)])


def _line_count(text: str, size: int, width: float) -> int:
    # The average letter is narrower than a digit, which leaves room for the ragged ends of lines.
    return max(1, math.ceil(text_width(text, size) / width))


def _joint_width(widths: Sequence[float]) -> float:
    return sum(widths) + COLUMN_GAP * (len(widths) - 1)


def _column_groups(widths: Sequence[float], room: float, keys: int) -> list[list[int]]:
    """Return the columns of as few and as even panels as fit. Each panel starts with the key columns."""

    def filled(limit: float) -> list[list[int]]:
        groups = [list(range(keys))]
        for index in range(keys, len(widths)):
            if len(groups[-1]) > keys and _joint_width([widths[at] for at in (*groups[-1], index)]) > limit:
                groups.append(list(range(keys)))
            groups[-1].append(index)
        return groups

    fewest = filled(room)
    narrower = (filled(room * tenths / 10) for tenths in range(5, 10))
    return next((groups for groups in narrower if len(groups) == len(fewest)), fewest)


def _widened(widths: dict[int, float], texts: Sequence[Sequence[float]], room: float) -> dict[int, float]:
    """Hand out the spare room in small steps, each to the column where it saves the most lines of text."""

    def saving(index: int) -> float:
        return sum(text / widths[index] ** 2 for text in texts[index] if text > widths[index])

    for _ in range(int(min(room - _joint_width(list(widths.values())), MOST_SPARE) // STEP)):
        widths[max(widths, key=saving)] += STEP
    return widths
