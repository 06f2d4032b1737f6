"""How a table's cells are broken into lines and panels, so that it fits a column or a page.

Sizes are in points. They are estimated for Computer Modern, which is wider than the fonts of most templates.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import product

from riskfold.report.table import Cell, MarkedScore, Table

# A column of the narrowest common two-column template, and the text's height in the article class.
COLUMN_WIDTH, PAGE_HEIGHT = 215, 545
COLUMN_GAP, ROW_GAP = 6, 2
# The rules of a panel, with the space that parts it from the next.
RULES_HEIGHT = 18
CAPTION_SIZE, NOTE_SIZE = 11, 7
# The widths at which text may wrap. In a single column it is not squeezed below the first of the others.
TEXT_WIDTHS = (345, 200, 150, 120, 100, 80, 65)
NARROWEST_IN_A_COLUMN = 100
# In ems, at 8 points. Other letters of ASCII take 0.57, and those beyond it 1.
LETTER_WIDTHS = {
    letter: width
    for width, letters in {
        0.3: ".,:;[]!'|il",
        0.36: " -fj",
        0.42: "()Irst_",
        0.48: "cez†‡§",
        0.535: "0123456789ago/*",
        0.6: "bdhnpu",
        0.84: "ABCDEFGHKLNOPQRTUVXYZw&+<>=#@",
        0.9: "m%",
        1.1: "MW",
    }.items()
    for letter in letters
}
# Smaller type has wider letters for its size.
WIDENING = {6: 1.15, 7: 1.07, 8: 1.0, CAPTION_SIZE: 0.95}
BOLD_WIDENING = 1.16


class IntervalPlace(Enum):
    """Where an interval stands."""

    BESIDE = auto()
    BELOW = auto()
    # Its two ends each take a line.
    STACKED = auto()


@dataclass(frozen=True)
class Line:
    """One line of a cell: text or a value, then an interval or one of its ends."""

    text: str = ""
    interval: str = ""
    # Set on the line that has a number's value.
    number: Cell = None


# The lines of each of its cells.
Row = list[list[Line]]


@dataclass(frozen=True)
class Panel:
    """The columns of a table that stand side by side, of which the first names the rows."""

    columns: list[int]
    header: Row
    rows: list[Row]
    height: float


@dataclass(frozen=True)
class Layout:
    """A table's panels, the size of their type, and the room that they take."""

    panels: list[Panel]
    size: int
    width: float
    # Of the caption and the notes.
    text_height: float
    # Whether it is meant for one column of two.
    in_a_column: bool

    @property
    def height(self) -> float:
        return self.text_height + sum(panel.height for panel in self.panels)

    @property
    def fits_a_page(self) -> bool:
        return self.height <= PAGE_HEIGHT

    @property
    def has_a_long_panel(self) -> bool:
        return any(self.text_height + panel.height > PAGE_HEIGHT for panel in self.panels)


def line_height(size: int) -> float:
    return size + 1.5


@cache
def text_width(text: str, size: int) -> float:
    ems = sum(LETTER_WIDTHS.get(letter, 0.57 if letter.isascii() else 1) for letter in text)
    return ems * size * WIDENING[size]


def lay_out(table: Table, notes: str) -> Layout:
    """The first that fits: one column, the page's width, smaller type, panels. Or else it runs over pages."""
    full_width, column_width = table.style.latex_width, min(COLUMN_WIDTH, table.style.latex_width)
    unstacked = [IntervalPlace.BESIDE, IntervalPlace.BELOW]
    roomy = [width for width in TEXT_WIDTHS if width >= NARROWEST_IN_A_COLUMN]

    def layouts(
        room: float, size: int, places: Sequence[IntervalPlace], wraps: Sequence[int] = TEXT_WIDTHS
    ) -> list[Layout]:
        tried = (_layout(table, notes, room, size, *choice) for choice in product(places, wraps))
        return [layout for layout in tried if layout.width <= room]

    usual = layouts(full_width, 8, unstacked)
    tighter = layouts(full_width, 7, unstacked)
    in_order = [layouts(column_width, 8, unstacked, roomy), usual, tighter]
    in_order.append(layouts(full_width, 8, [IntervalPlace.STACKED]))
    for candidates in in_order:
        if whole := [one for one in candidates if len(one.panels) == 1 and one.fits_a_page]:
            return min(whole, key=lambda layout: layout.height)
    for candidates in (usual, tighter):
        if fitting := [one for one in candidates if one.fits_a_page]:
            return min(fitting, key=lambda layout: (len(layout.panels), layout.height))
    # With a `latex_width` too small for any two columns, the narrowest layout has to do.
    narrowest = _layout(table, notes, full_width, 8, IntervalPlace.BELOW, TEXT_WIDTHS[-1])
    return min(usual or [narrowest], key=lambda one: (one.has_a_long_panel, len(one.panels), one.height))


def _layout(table: Table, notes: str, room: float, size: int, place: IntervalPlace, wrap: int) -> Layout:
    rows = [[_lines(table, cell, size, place, wrap) for cell in row] for row in table.rows]
    header, widths = [], []
    for index, name in enumerate(table.header):
        of_cells = max((_width(table, line, size) for row in rows for line in row[index]), default=0)
        header.append([Line(text) for text in _wrapped(name, max(of_cells, wrap / 3), size, wrap)])
        widths.append(max(of_cells, *(_width(table, line, size) for line in header[-1])))
    panels: list[Panel] = []
    for columns in _column_groups(widths, room):
        # A later panel leaves out the rows that are empty in it.
        kept = [
            row
            for row, cells in zip(rows, table.rows, strict=True)
            if not panels or any(cells[index] is not None for index in columns[1:])
        ]
        first, *others = ([row[index] for index in columns] for row in [header, *kept])
        line_counts = (max(map(len, row)) for row in [first, *others])
        height = sum(lines * line_height(size) + (ROW_GAP if lines > 1 else 0) for lines in line_counts)
        panels.append(Panel(columns, first, others, RULES_HEIGHT + height))
    of_caption = _text_height(table.caption, CAPTION_SIZE, room) + 2 * CAPTION_SIZE
    text_height = of_caption + _text_height(notes, NOTE_SIZE, room)
    width = max(_joint_width(widths, panel.columns) for panel in panels)
    return Layout(panels, size, width, text_height, in_a_column=room <= COLUMN_WIDTH)


def _text_height(text: str, size: int, room: float) -> float:
    # Lines break at words, and so are never quite full.
    return math.ceil(1.06 * text_width(text, size) / room) * size * 1.22


def _joint_width(widths: Sequence[float], columns: Sequence[int]) -> float:
    return sum(widths[index] for index in columns) + COLUMN_GAP * (len(columns) - 1)


def _column_groups(widths: Sequence[float], room: float) -> list[list[int]]:
    """The columns of each panel: as few panels as fit, and as even as they can be."""

    def filled(limit: float) -> list[list[int]]:
        groups = [[0]]
        for index in range(1, len(widths)):
            if len(groups[-1]) > 1 and _joint_width(widths, [*groups[-1], index]) > limit:
                groups.append([0])
            groups[-1].append(index)
        return groups

    fewest = filled(room)
    narrower = (filled(room * tenths / 10) for tenths in range(5, 10))
    return next((groups for groups in narrower if len(groups) == len(fewest)), fewest)


def _lines(table: Table, cell: Cell, size: int, place: IntervalPlace, wrap: int) -> list[Line]:
    text, _, interval = table.parts(cell)
    if isinstance(cell, str):
        return [Line(line) for line in _wrapped(text, wrap, size, wrap)]
    if place is IntervalPlace.BESIDE or not interval:
        return [Line(text, interval, cell)]
    ends = interval.split() if place is IntervalPlace.STACKED else [interval]
    return [Line(text, number=cell), *(Line(interval=end) for end in ends)]


def _width(table: Table, line: Line, size: int) -> float:
    # A minus is as wide as a plus, unlike a hyphen.
    text = line.text if line.number is None else line.text.replace("-", "+")
    width = text_width(text, size)
    if isinstance(line.number, MarkedScore):
        width *= BOLD_WIDENING if line.number.is_highest else 1
        width += text_width(line.number.marks, size)
    if line.interval:
        width += text_width((" " if line.text else "") + line.interval.replace("-", "+"), size - 1)
    return width


@cache
def _wrapped(text: str, width: float, size: int, longest_word: float) -> tuple[str, ...]:
    lines = [""]
    for word in text.split():
        if lines[-1] and text_width(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        else:
            lines += _pieces(word, longest_word, size)
    return tuple(lines[1:] or lines)


def _pieces(word: str, width: float, size: int) -> Iterator[str]:
    """A word, broken only if it is too wide: after a hyphen or the like, and failing that anywhere."""
    piece = ""
    for part in re.split(r"(?<=[-_/+])", word):
        for unit in [part] if text_width(part, size) <= width else part:
            if piece and text_width(piece + unit, size) > width:
                yield piece
                piece = ""
            piece += unit
    yield piece
