"""One table as Markdown, LaTeX and CSV. Whatever a user wrote stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest

from riskfold.report.render.latex import latex
from riskfold.report.table import Cell, MarkedScore, PValue, Table


def _one_line(text: str) -> str:
    return " ".join(text.split())


def escape_markdown(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown.
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def escape_spreadsheet(text: str) -> str:
    return re.sub(r"^(?=[=+\-@])", "'", _one_line(text))


def markdown(table: Table) -> str:
    def show(cell: Cell) -> str:
        text, marks, interval = table.parts(cell)
        bold = "**" if table.bolds_highest and isinstance(cell, MarkedScore) and cell.is_highest else ""
        return f"{bold}{escape_markdown(text)}{bold}{marks} {interval}".strip()

    grid = [list(map(show, table.header)), *(list(map(show, row)) for row in table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    columns = list(zip(widths, table.numeric, strict=True))
    grid.insert(1, ["-" * (width - 1) + (":" if right else "-") for width, right in columns])
    lines = []
    for row in grid:
        cells = (
            cell.rjust(w) if right else cell.ljust(w) for cell, (w, right) in zip(row, columns, strict=True)
        )
        lines.append(f"| {' | '.join(cells)} |")
    blocks = [f"**{escape_markdown(table.caption)}**", "\n".join(lines), *map(escape_markdown, table.notes)]
    return "\n\n".join(blocks) + "\n"


def comma_separated(table: Table) -> str:
    """Write the table as CSV, one value a cell. Intervals and marks follow its columns, then the notes."""

    def show(cell: Cell) -> str:
        if isinstance(cell, PValue) and cell >= 0:
            return f"{cell:.{table.style.digits}g}"
        return escape_spreadsheet(cell) if isinstance(cell, str) else table.parts(cell)[0]

    columns: list[list[Cell]] = [
        [name, *cells] for name, cells in zip(table.header, table.columns, strict=True)
    ]
    columns += [*_beside_scores(table), ["notes", " ".join([table.caption, *table.notes])]]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(show, row) for row in zip_longest(*columns))
    return text.getvalue()


def _beside_scores(table: Table) -> Iterator[list[Cell]]:
    for name, column in zip(table.header, table.columns, strict=True):
        if any(isinstance(cell, MarkedScore) for cell in column):
            for part in ("low", "high", "marks"):
                yield [f"{name} {part}", *(getattr(cell, part, None) for cell in column)]


# Each takes a table and its name.
FORMATS: dict[str, Callable[[Table, str], str]] = {
    "md": lambda table, _: markdown(table),
    "tex": latex,
    "csv": lambda table, _: comma_separated(table),
}
