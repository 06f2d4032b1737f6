"""The size of a figure, and the room for its text."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure

# In inches. A figure reaches its drawer with one of these widths, which is the most that it may take.
PAGE_WIDTH, PHONE_WIDTH = 7.0, 4.0
LINE_HEIGHT = 0.16
# How many letters fit in an inch: of a note, and of a label.
NOTE_LETTERS, LABEL_LETTERS = 16, 13


def is_for_phone(figure: "Figure") -> bool:
    return figure.get_figwidth() <= PHONE_WIDTH


def set_size(figure: "Figure", width: float, height: float) -> None:
    """Give a figure this size, but no more width than it came with."""
    figure.set_size_inches(min(width, figure.get_figwidth()), height)


def grow(figure: "Figure", lines: int) -> None:
    """Make room for lines of text, which would otherwise squeeze the plot."""
    figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * lines)


def wrap(text: str, letters: int) -> str:
    """Break a text into lines at its spaces. A name that is longer than a line breaks after _, - or /."""
    lines = [""]
    for word in re.findall(r"\S+\s*", text, re.ASCII):
        parts = re.findall(rf"[^_/-]{{1,{letters - 1}}}[_/-]?|.", word) if len(word) > letters else [word]
        for part in parts:
            if lines[-1] and len((lines[-1] + part).rstrip()) > letters:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.strip() for line in lines)


def count_lines(*texts: str) -> int:
    return sum(text.count("\n") + 1 for text in texts)


def add_legend(figure: "Figure", handles: Sequence["Artist"], names: Sequence[str]) -> None:
    """Put the legend above the plot, where no curve can run through it."""
    letters = int(figure.get_figwidth() * LABEL_LETTERS)
    columns = 2 if max(map(len, names)) + 6 <= letters / 2 else 1
    labels = [wrap(name, letters - 6) for name in names]
    grow(figure, count_lines(*labels) // columns + 1)
    figure.legend(handles, labels, loc="outside upper left", ncols=columns, frameon=False)
