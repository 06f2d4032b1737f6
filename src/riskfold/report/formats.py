"""One table as Markdown, LaTeX and CSV. Whatever a user wrote stays text in each."""

import csv
import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

Cell = str | int | float | None

LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
)


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    # None is a cell that does not apply; NaN is a score that is undefined.
    rows: list[list[Cell]]
    notes: list[str]
    digits: int

    def grid(self, escape: Callable[[str], str]) -> list[list[str]]:
        body = [[self._show(cell, escape) for cell in row] for row in self.rows]
        return [[escape(name) for name in self.header], *body]

    def _show(self, cell: Cell, escape: Callable[[str], str]) -> str:
        if isinstance(cell, float):
            return "n/a" if math.isnan(cell) else f"{cell:z.{self.digits}f}"
        return "" if cell is None else escape(str(cell))

    @property
    def numeric(self) -> list[bool]:
        return [not any(isinstance(cell, str) for cell in column) for column in zip(*self.rows, strict=True)]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _escape_markdown(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown.
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _escape_latex(text: str) -> str:
    return _one_line(text).translate(LATEX_ESCAPES)


def _escape_spreadsheet(text: str) -> str:
    return re.sub(r"^(?=[=+\-@])", "'", _one_line(text))


def markdown(table: Table) -> str:
    grid = table.grid(_escape_markdown)
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    columns = list(zip(widths, table.numeric, strict=True))
    grid.insert(1, ["-" * (width - 1) + (":" if right else "-") for width, right in columns])
    lines = []
    for row in grid:
        cells = (
            cell.rjust(w) if right else cell.ljust(w) for cell, (w, right) in zip(row, columns, strict=True)
        )
        lines.append(f"| {' | '.join(cells)} |")
    blocks = [f"**{_escape_markdown(table.caption)}**", "\n".join(lines), *map(_escape_markdown, table.notes)]
    return "\n\n".join(blocks) + "\n"


def latex(table: Table) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in table.grid(_escape_latex))
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escape_latex(' '.join([table.caption, *table.notes]))}}}",
        rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in table.numeric)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(table: Table) -> str:
    """The caption and notes go in a last column, so that the file stays one table."""
    notes = _escape_spreadsheet(" ".join([table.caption, *table.notes]))
    text = io.StringIO()
    rows = zip_longest(table.grid(_escape_spreadsheet), ["notes", notes], fillvalue="")
    csv.writer(text, lineterminator="\n").writerows([*row, note] for row, note in rows)
    return text.getvalue()


FORMATS = {"md": markdown, "tex": latex, "csv": comma_separated}
