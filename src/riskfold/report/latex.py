"""A table as LaTeX that needs only booktabs. One that would not fit a page continues in further floats."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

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


def escape(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)


def number(text: str) -> str:
    return text.replace("-", r"\ensuremath{-}").replace("<", r"\ensuremath{<}")


def superscript(marks: str) -> str:
    return rf"\textsuperscript{{{escape(marks)}}}" if marks else ""


def latex(table: Table, label: str = "") -> str:
    caption = " ".join([table.caption, *table.notes])
    lines = [r"% Needs \usepackage{booktabs}"]
    for part, (columns, rows) in enumerate(_parts(table, PAGE_HEIGHT - CAPTION_LETTER * len(caption))):
        if part:
            heading = rf"{{\footnotesize {escape(table.caption)} (Continued.)\par}}"
        else:
            heading = rf"\caption[{{{escape(table.caption)}}}]{{{escape(caption)}}}"
            heading += rf"\label{{tab:{label}}}" * bool(label)
        lines += [
            r"\begin{table}",
            r"\centering",
            heading,
            r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\begin{{tabular}}{{{''.join('r' if table.numeric[index] else 'l' for index in columns)}}}",
            r"\toprule",
            *_row(table, [table.header[index] for index in columns], HEADER_LETTERS),
            r"\midrule",
            *chain.from_iterable(rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _wrapped(text: str, letters: int) -> list[str]:
    return textwrap.wrap(text, letters, break_long_words=False, break_on_hyphens=False) or [""]


def _row(table: Table, cells: Sequence[Cell], letters: int) -> list[str]:
    """Its lines. Long text wraps, and an interval stands under its value."""

    def lines(cell: Cell) -> list[str]:
        text, marks, interval = table.parts(cell)
        if isinstance(cell, str):
            return list(map(escape, _wrapped(text, letters)))
        return [number(text) + superscript(marks)] + [rf"{{\scriptsize {number(interval)}}}"] * bool(interval)

    *first, last = (" & ".join(line) + r" \\" for line in zip_longest(*map(lines, cells), fillvalue=""))
    return [*first, last + "[2pt]" * bool(first)]


def _parts(table: Table, first_height: float) -> Iterator[tuple[list[int], list[list[str]]]]:
    """The columns and the rows of each float."""
    room = first_height
    for group, columns in enumerate(_column_groups(table)):
        shown = [
            row for row in table.rows if not group or any(row[index] is not None for index in columns[1:])
        ]
        rows: list[list[str]] = []
        for lines in (_row(table, [row[index] for index in columns], TEXT_LETTERS) for row in shown):
            if (room := room - LINE * len(lines)) < 0 and rows:
                yield columns, rows
                rows, room = [], PAGE_HEIGHT - LINE * len(lines)
            rows.append(lines)
        yield columns, rows
        room = PAGE_HEIGHT


def _column_groups(table: Table) -> list[list[int]]:
    """Each begins with the column that names the rows."""

    def width(cell: Cell, letters: int) -> float:
        text, marks, interval = table.parts(cell)
        return max(LETTER * max(map(len, _wrapped(text + marks, letters))), INTERVAL_LETTER * len(interval))

    widths = [
        COLUMN_GAP + max([width(name, HEADER_LETTERS), *(width(cell, TEXT_LETTERS) for cell in column)])
        for name, column in zip(table.header, table.columns, strict=True)
    ]
    groups = [[0]]
    for index in range(1, len(widths)):
        if len(groups[-1]) > 1 and sum(widths[own] for own in [*groups[-1], index]) > table.style.latex_width:
            groups.append([0])
        groups[-1].append(index)
    return groups
