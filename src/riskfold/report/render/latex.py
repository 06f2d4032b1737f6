"""A table as LaTeX for a paper of one column or two: one float, unless it needs several pages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest

from riskfold.report.render.latex_layout import (
    COLUMN_GAP,
    NOTE_SIZE,
    ROW_GAP,
    Layout,
    Line,
    Panel,
    Row,
    lay_out,
    line_height,
)
from riskfold.report.table import Mark, MarkedScore, Role, Table

# From the maths fonts: a small TeX installation has the text symbols only as bitmaps.
MARKS = {Mark.NOT_HELD_OUT: "dagger", Mark.BEST_OF_SEVERAL: "ddagger", Mark.FEWER_POSTS: "mathsection"}
ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {str(mark): rf"\ensuremath{{\{symbol}}}" for mark, symbol in MARKS.items()}
)
BOLD_NOTE = "Bold: the best score of a system that is held out."
UNDERLINE_NOTE = "Underlined: the final system."
# In lines. A row with more may run over the end of a page.
LONGEST_UNBROKEN_ROW = 8
# LaTeX can hold back only so many floats.
FLOATS_AT_ONCE = 12
# Or a later float would rise above the last rows, into the middle of a table.
NO_FLOAT_ABOVE = r"\suppressfloats[t]"
NEEDS_BOOKTABS = r"% Needs \usepackage{booktabs}"
NEEDS_LONGTABLE = r"% Needs \usepackage{booktabs} and \usepackage{longtable}"


def escape(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)


def number(text: str) -> str:
    return text.replace("-", r"\ensuremath{-}").replace("<", r"\ensuremath{<}")


def superscript(marks: str) -> str:
    return rf"\textsuperscript{{{escape(marks)}}}" if marks else ""


def running_text(text: str) -> str:
    """Return a paragraph in which names of systems and models may break, or they would overrun a column."""
    text = escape(text).replace(r"\_", r"\_\allowbreak{}").replace("/", r"/\allowbreak{}")
    return "\n".join([r"\begin{sloppypar}", text, r"\end{sloppypar}", ""])


def latex(table: Table, name: str = "") -> str:
    """The text of a `.tex` file, whose first line names the packages that it needs."""
    layout, prefix = lay_out(table, _notes(table)), table.style.latex_prefix
    key = f"tab:{prefix}:{name}" if prefix else f"tab:{name}"
    label = rf"\label{{{key}}}" if name else ""
    if layout.fits_a_page:
        lines = list(_float(table, layout, label))
    else:
        on_pages = _longtables if layout.has_a_long_panel else _blocks
        lines = _in_one_column(on_pages(table, layout, label), r"\riskfoldaftertable")
    return "\n".join([NEEDS_LONGTABLE if layout.has_a_long_panel else NEEDS_BOOKTABS, *lines, ""])


def appendix(tables: Mapping[str, Table]) -> str:
    """The text of `appendix.tex`: all but the main tables, on pages of one column."""
    lines = []
    others = [latex(table, name) for name, table in tables.items() if not table.is_main]
    for start in range(0, len(others), FLOATS_AT_ONCE):
        lines += [*others[start : start + FLOATS_AT_ONCE], r"\clearpage"]
    return "\n".join([NEEDS_LONGTABLE, *_in_one_column(lines, r"\riskfoldafterappendix"), ""])


def _in_one_column(lines: Iterable[str], way_back: str) -> list[str]:
    """These lines on pages of one column. The command `way_back` then returns to two, if there were two."""
    return [
        # Earlier floats would come between the rows, and longtable overfills a page that has one.
        r"\clearpage",
        rf"\csname if@twocolumn\endcsname\onecolumn\let{way_back}\twocolumn\else\let{way_back}\relax\fi",
        *lines,
        rf"{way_back}\relax",
    ]


def _notes(table: Table) -> str:
    notes = []
    if any(score.is_highest for score in table.scores):
        notes.append(BOLD_NOTE)
    if any(Role.FINAL in score.roles for score in table.scores):
        notes.append(UNDERLINE_NOTE)
    return " ".join([*notes, *table.notes])


def _type(size: int) -> str:
    """In points, since the widths were reckoned in points and `footnotesize` differs between classes."""
    return rf"\fontsize{{{size}}}{{{line_height(size)}}}\selectfont"


def _table_type(layout: Layout) -> str:
    return (
        rf"{_type(layout.size)}\setlength{{\tabcolsep}}{{{COLUMN_GAP // 2}pt}}\def\arraystretch{{1}}"
        rf"\def\interval#1{{{{{_type(layout.size - 1)} #1}}}}"
    )


def _small_notes(table: Table) -> str:
    # A mark stays with the words that explain it.
    tied = re.sub(r"(\\ensuremath\{\\\w+\}) ", r"\1~", escape(_notes(table)))
    return rf"{_type(NOTE_SIZE)} {tied}"


def _notes_below(table: Table) -> str:
    return rf"{{\raggedright{_small_notes(table)}\par}}"


def _tabular(table: Table, panel: Panel) -> Iterator[str]:
    yield rf"\begin{{tabular}}{{{_alignment(table, panel)}}}"
    yield from (*_ruled_header(panel), *_rows(panel.rows, r"\\"))
    yield from (r"\bottomrule", r"\end{tabular}\par\smallskip")


def _float(table: Table, layout: Layout, label: str) -> Iterator[str]:
    # In a paper of one column, the two are the same.
    environment = "table" if layout.in_a_column else "table*"
    yield from (rf"\begin{{{environment}}}", r"\centering", rf"\caption{{{escape(table.caption)}}}{label}")
    yield rf"\smallskip{_table_type(layout)}"
    for panel in layout.panels:
        yield from _tabular(table, panel)
    yield from (_notes_below(table), rf"\end{{{environment}}}")


def _blocks(table: Table, layout: Layout, label: str) -> Iterator[str]:
    """Each panel whole, where the file is read in. Floats would drift apart."""
    for index, panel in enumerate(layout.panels):
        yield r"\noindent\begin{minipage}{\linewidth}\centering"
        if index:
            yield rf"\tablename~\thetable: {escape(table.caption)} (Continued.)\par"
        else:
            yield r"\expandafter\def\csname @captype\endcsname{table}"
            yield rf"\caption{{{escape(table.caption)}}}{label}"
        yield from (rf"\smallskip{_table_type(layout)}", *_tabular(table, panel))
        if panel is layout.panels[-1]:
            yield _notes_below(table)
        yield r"\end{minipage}\par\bigskip"
    yield NO_FLOAT_ABOVE


def _longtables(table: Table, layout: Layout, label: str) -> Iterator[str]:
    # The notes stand in the caption: after the last row, a page's end could part them from the table.
    caption = escape(table.caption)
    first_caption = rf"\caption[{{{caption}}}]{{{caption} {{{_small_notes(table)}}}}}{label}"
    later_caption = rf"\caption[]{{{caption} (Continued.)}}"
    yield rf"\begingroup{_table_type(layout)}\setlength{{\LTcapwidth}}{{\linewidth}}\sloppy"
    for index, panel in enumerate(layout.panels):
        if index:
            # Each longtable takes the next number, but this is still the same table.
            yield r"\addtocounter{table}{-1}"
        yield rf"\begin{{longtable}}{{{_alignment(table, panel)}}}"
        yield from (
            rf"{later_caption if index else first_caption}\\",
            *_ruled_header(panel),
            r"\endfirsthead",
        )
        yield from (rf"{later_caption}\\", *_ruled_header(panel), r"\endhead", r"\bottomrule", r"\endfoot")
        # The star keeps a value and its interval on one page.
        yield from _rows(panel.rows, r"\\*")
        yield r"\end{longtable}"
    yield rf"\endgroup{NO_FLOAT_ABOVE}"


def _alignment(table: Table, panel: Panel) -> str:
    """Scores stand at the left, where their digits line up whatever marks follow them."""
    columns, numeric = table.columns, table.numeric
    sides = (
        "r" if numeric[index] and not any(isinstance(cell, MarkedScore) for cell in columns[index]) else "l"
        for index in panel.columns
    )
    return f"@{{}}{''.join(sides)}@{{}}"


def _ruled_header(panel: Panel) -> list[str]:
    return [r"\toprule", *_rows([panel.header], r"\\"), r"\midrule"]


def _rows(rows: Iterable[Row], inner_break: str) -> Iterator[str]:
    """Each row's lines, with their line breaks. Some space follows a row of several lines."""
    for row in rows:
        *inner, last = (" & ".join(map(_set, lines)) for lines in zip_longest(*row, fillvalue=Line()))
        line_break = inner_break if len(inner) < LONGEST_UNBROKEN_ROW else r"\\"
        yield from (f"{line} {line_break}" for line in inner)
        yield rf"{last} \\[{ROW_GAP}pt]" if inner else rf"{last} \\"


def _set(line: Line) -> str:
    text = escape(line.text) if line.number is None else number(line.text)
    if isinstance(score := line.number, MarkedScore):
        if score.is_highest:
            text = rf"\textbf{{{text}}}"
        if Role.FINAL in score.roles:
            text = rf"\underline{{{text}}}"
        text += superscript(score.marks)
    if not line.interval:
        return text
    interval = rf"\interval{{{number(line.interval)}}}"
    return rf"{text} \hfill{interval}" if text else interval
