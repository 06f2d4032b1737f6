"""A table as LaTeX: a float, or a longtable if it is too long for a page. A wide one continues in parts."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from riskfold.report.table import Cell, Mark, Table

# From the maths fonts: a small TeX installation has the text symbols only as bitmaps.
MARKS = {Mark.NOT_HELD_OUT: "dagger", Mark.BEST_OF_SEVERAL: "ddagger", Mark.FEWER_POSTS: "mathsection"}
ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {str(mark): rf"\ensuremath{{\{symbol}}}" for mark, symbol in MARKS.items()}
)
# In points: the room for rows on a page of the article class, and what parts of a table take.
PAGE_HEIGHT, LINE, CAPTION_LETTER = 480, 10.5, 0.17
LETTER, INTERVAL_LETTER, COLUMN_GAP = 4.0, 3.55, 6
# The letters in a line of a cell.
TEXT_LETTERS, HEADER_LETTERS = 26, 16
SMALL_TYPE = r"\footnotesize\setlength{\tabcolsep}{3pt}"


def escape(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)


def number(text: str) -> str:
    return text.replace("-", r"\ensuremath{-}").replace("<", r"\ensuremath{<}")


def superscript(marks: str) -> str:
    return rf"\textsuperscript{{{escape(marks)}}}" if marks else ""


@dataclass(frozen=True)
class _Part:
    """The columns of a table that fit side by side. The header and each row are lines of LaTeX."""

    alignment: str
    header: list[str]
    rows: list[list[str]]

    def fits(self, room: float) -> bool:
        """Whether it can be a float. A single row gains nothing from a longtable."""
        return len(self.rows) < 2 or LINE * sum(map(len, self.rows)) <= room


def latex(table: Table, label: str = "") -> str:
    """The text of a `.tex` file, whose first line names the packages that it needs."""
    with_notes = " ".join([table.caption, *table.notes])
    caption = rf"\caption[{{{escape(table.caption)}}}]{{{escape(with_notes)}}}"
    if label:
        caption += rf"\label{{tab:{label}}}"
    continued = f"{escape(table.caption)} (Continued.)"
    first, *others = _parts(table)
    room_under_caption = PAGE_HEIGHT - CAPTION_LETTER * len(with_notes)
    # Floats wherever they fit: a paper may have two columns, where longtable does not work.
    if first.fits(room_under_caption) and all(part.fits(PAGE_HEIGHT) for part in others):
        lines = [r"% Needs \usepackage{booktabs}", *_float(first, caption)]
        for part in others:
            lines += _float(part, rf"{{\footnotesize {continued}\par}}")
    else:
        later_caption = rf"\caption[]{{{continued}}}"
        lines = [r"% Needs \usepackage{booktabs} and \usepackage{longtable}, on a page of one column"]
        lines += _longtable(first, caption, later_caption)
        for part in others:
            # Each longtable takes the next number, but this is still the same table.
            lines += [r"\addtocounter{table}{-1}", *_longtable(part, later_caption, later_caption)]
    return "\n".join(lines) + "\n"


def _float(part: _Part, caption: str) -> list[str]:
    return [
        r"\begin{table}",
        r"\centering",
        caption,
        rf"\smallskip{SMALL_TYPE}",
        rf"\begin{{tabular}}{{{part.alignment}}}",
        *_ruled_header(part),
        *(line for row in part.rows for line in _ended(row, r"\\")),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]


def _longtable(part: _Part, caption: str, later_caption: str) -> list[str]:
    return [
        rf"\par\begingroup{SMALL_TYPE}\setlength{{\LTcapwidth}}{{\linewidth}}",
        rf"\begin{{longtable}}{{{part.alignment}}}",
        rf"{caption}\\",
        *_ruled_header(part),
        r"\endfirsthead",
        rf"{later_caption}\\",
        *_ruled_header(part),
        r"\endhead",
        r"\bottomrule",
        r"\endfoot",
        # The star keeps a value and its interval on one page.
        *(line for row in part.rows for line in _ended(row, r"\\*")),
        r"\end{longtable}",
        # Or a later float would rise above the last rows, into the middle of this table.
        r"\endgroup\suppressfloats[t]",
    ]


def _ruled_header(part: _Part) -> list[str]:
    return [r"\toprule", *_ended(part.header, r"\\"), r"\midrule"]


def _ended(row: Sequence[str], inner_break: str) -> list[str]:
    """A row's lines, each with its line break. Some space follows a row of several lines."""
    *inner, last = row
    return [*(f"{line} {inner_break}" for line in inner), rf"{last} \\[2pt]" if inner else rf"{last} \\"]


def _wrapped(text: str, letters: int) -> list[str]:
    return textwrap.wrap(text, letters, break_long_words=False, break_on_hyphens=False) or [""]


def _row(table: Table, cells: Sequence[Cell], letters: int) -> list[str]:
    """The lines of one row. Long text wraps, and an interval stands under its value."""

    def lines(cell: Cell) -> list[str]:
        text, marks, interval = table.parts(cell)
        if isinstance(cell, str):
            return list(map(escape, _wrapped(text, letters)))
        value = number(text) + superscript(marks)
        return [value, rf"{{\scriptsize {number(interval)}}}"] if interval else [value]

    return [" & ".join(line) for line in zip_longest(*map(lines, cells), fillvalue="")]


def _parts(table: Table) -> list[_Part]:
    """The table, split by its columns. A part after the first leaves out the rows that are empty in it."""
    parts: list[_Part] = []
    for columns in _column_groups(table):
        rows = [[row[index] for index in columns] for row in table.rows]
        if parts:
            rows = [row for row in rows if any(cell is not None for cell in row[1:])]
        alignment = "".join("r" if table.numeric[index] else "l" for index in columns)
        header = _row(table, [table.header[index] for index in columns], HEADER_LETTERS)
        parts.append(_Part(alignment, header, [_row(table, row, TEXT_LETTERS) for row in rows]))
    return parts


def _column_groups(table: Table) -> list[list[int]]:
    """The columns of each part. Each begins with the column that names the rows."""

    def width(cell: Cell, letters: int) -> float:
        text, marks, interval = table.parts(cell)
        return max(LETTER * max(map(len, _wrapped(text + marks, letters))), INTERVAL_LETTER * len(interval))

    widths = [
        COLUMN_GAP + max([width(name, HEADER_LETTERS), *(width(cell, TEXT_LETTERS) for cell in column)])
        for name, column in zip(table.header, table.columns, strict=True)
    ]
    groups = [[0]]
    for index in range(1, len(widths)):
        if (
            len(groups[-1]) > 1
            and sum(widths[column] for column in [*groups[-1], index]) > table.style.latex_width
        ):
            groups.append([0])
        groups[-1].append(index)
    return groups
