"""A table as LaTeX that needs only booktabs. One that would not fit a page continues in further floats."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from riskfold.report.table import Cell, Mark, Table

MARKS = {Mark.NOT_HELD_OUT: r"\dag{}", Mark.BEST_OF_SEVERAL: r"\ddag{}", Mark.FEWER_POSTS: r"\S{}"}
ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {str(mark): command for mark, command in MARKS.items()}
)
# In points: the text block of the article class, and what parts of a table take in \footnotesize.
PAGE_WIDTH, PAGE_HEIGHT = 345, 500
LETTER, INTERVAL_LETTER, COLUMN_GAP, LINE, CAPTION_LETTER = 4.4, 3.3, 8, 9.5, 0.17


def escape(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)


def number(text: str) -> str:
    return text.replace("-", r"\ensuremath{-}").replace("<", r"\ensuremath{<}")


def superscript(marks: str) -> str:
    return rf"\textsuperscript{{{escape(marks)}}}" if marks else ""


def latex(table: Table, label: str = "") -> str:
    caption = " ".join([table.caption, *table.notes])
    lines = [r"% Needs \usepackage{booktabs}"]
    for part, (rows, columns) in enumerate(product(_row_groups(table, caption), _column_groups(table))):
        if part:
            heading = rf"{{\footnotesize {escape(table.caption)} (Continued.)\par}}\smallskip"
        else:
            heading = rf"\caption[{{{escape(table.caption)}}}]{{{escape(caption)}}}"
            heading += rf"\label{{tab:{label}}}\smallskip" if label else r"\smallskip"
        lines += [r"\begin{table}", r"\centering", heading, *_tabular(table, rows, columns), r"\end{table}"]
    return "\n".join(lines) + "\n"


def _tabular(table: Table, rows: Sequence[list[Cell]], columns: list[int]) -> Iterator[str]:
    numeric = table.numeric
    yield r"\footnotesize\setlength{\tabcolsep}{4pt}"
    yield rf"\begin{{tabular}}{{{''.join('r' if numeric[index] else 'l' for index in columns)}}}"
    yield r"\toprule"
    yield " & ".join(escape(table.header[index]) for index in columns) + r" \\"
    yield r"\midrule"
    for row in rows:
        cells = [(row[index], *table.parts(row[index])) for index in columns]
        values = (
            escape(text) if isinstance(cell, str) else number(text) + superscript(marks)
            for cell, text, marks, _ in cells
        )
        yield " & ".join(values) + r" \\"
        if any(interval for *_, interval in cells):
            yield " & ".join(own and rf"{{\tiny {number(own)}}}" for *_, own in cells) + r" \\[1pt]"
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _column_groups(table: Table) -> list[list[int]]:
    """Each begins with the column that names the rows."""

    def width(index: int) -> float:
        cells = map(table.parts, [table.header[index], *table.columns[index]])
        widths = (max(LETTER * len(text + marks), INTERVAL_LETTER * len(own)) for text, marks, own in cells)
        return COLUMN_GAP + max(widths)

    groups = [[0]]
    for index in range(1, len(table.header)):
        if len(groups[-1]) > 1 and sum(map(width, [*groups[-1], index])) > PAGE_WIDTH:
            groups.append([0])
        groups[-1].append(index)
    return groups


def _row_groups(table: Table, caption: str) -> list[list[list[Cell]]]:
    height = len(table.rows) * (2 * LINE + 1 if table.figures else LINE)
    groups = math.ceil(height / max(PAGE_HEIGHT - CAPTION_LETTER * len(caption), PAGE_HEIGHT / 4))
    size = math.ceil(len(table.rows) / groups) if groups else 1
    return [table.rows[start : start + size] for start in range(0, len(table.rows), size)] or [[]]
