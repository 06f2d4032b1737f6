"""A table as LaTeX for a paper of one column or two: one float, unless it needs several pages."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

from riskfold.report.render.latex_layout import (
    COLUMN_GAP,
    COLUMN_WIDTH,
    NAME_BREAKS,
    NOTE_SIZE,
    PAGE_HEIGHT,
    ROW_GAP,
    IntervalPlace,
    Layout,
    Panel,
    lay_out,
    line_height,
    text_width,
)
from riskfold.report.table import BOLD_NOTE, Cell, Mark, MarkedScore, Role, Table

# From the maths fonts: a small TeX installation has the text symbols only as bitmaps.
MARKS = {Mark.NOT_HELD_OUT: "dagger", Mark.BEST_OF_SEVERAL: "ddagger", Mark.FEWER_POSTS: "mathsection"}
ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {str(mark): rf"\ensuremath{{\{symbol}}}" for mark, symbol in MARKS.items()}
)
UNDERLINE_NOTE = "The final system's score is underlined."
# Sets text on one line if LaTeX measures it within a width, and else wraps it there. Unlike tabularx, which
# cannot be loaded from an input file, this asks nothing more of the paper's preamble.
# A word that is a little wider than its column may reach into the gap beside it.
FIT = (
    r"\def\fit#1#2{\sbox0{#2}\ifdim\wd0>#1pt\vtop{\hsize#1pt\normalbaselines"
    rf"\hfuzz{COLUMN_GAP - 2}pt\raggedright\noindent\hspace{{0pt}}\strut#2\strut\endgraf\kern{ROW_GAP}pt}}"
    r"\else\usebox0\fi}"
)
# In characters. A longer text goes on in a further row, so that a page can end between them.
LONGEST_CELL = 600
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


def running_text(heading: str, text: str) -> str:
    """Return a paragraph in which names of systems and models may break, or they would overrun a column."""
    text = escape(text).replace(r"\_", r"\_\allowbreak{}").replace("/", r"/\allowbreak{}")
    run_in = [rf"\paragraph{{{escape(heading)}.}}"] if heading else []
    return "\n".join([r"\begin{sloppypar}", *run_in, text, r"\end{sloppypar}", ""])


def latex(table: Table, name: str = "") -> str:
    """Return the text of a `.tex` file, whose first line names the packages that it needs."""
    layout, prefix = lay_out(table, _notes(table)), table.style.latex_prefix
    key = f"tab:{prefix}:{name}" if prefix else f"tab:{name}"
    label = rf"\label{{{key}}}" if name else ""
    if layout.height <= PAGE_HEIGHT:
        lines = list(_float(table, layout, label))
    else:
        on_pages = _longtables if layout.has_a_long_panel else _blocks
        lines = _in_one_column(on_pages(table, layout, label), r"\riskfoldaftertable")
    return "\n".join([NEEDS_LONGTABLE if layout.has_a_long_panel else NEEDS_BOOKTABS, *lines, ""])


def appendix(tables: Mapping[str, Table]) -> str:
    """Return the text of `appendix.tex`: all but the main tables, on pages of one column."""
    lines = []
    others = [latex(table, name) for name, table in tables.items() if not table.is_main]
    for start in range(0, len(others), FLOATS_AT_ONCE):
        lines += [*others[start : start + FLOATS_AT_ONCE], r"\clearpage"]
    return "\n".join([NEEDS_LONGTABLE, *_in_one_column(lines, r"\riskfoldafterappendix"), ""])


def _in_one_column(lines: Iterable[str], way_back: str) -> list[str]:
    """Set these lines on pages of one column. The command `way_back` then restores two, if there were two."""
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
    return " ".join(dict.fromkeys([*notes, *table.notes]))


def _type(size: int) -> str:
    """Set the type size in points, since `footnotesize` differs between document classes."""
    return rf"\fontsize{{{size}}}{{{line_height(size)}}}\selectfont"


def _table_type(layout: Layout) -> str:
    return (
        rf"{_type(layout.size)}\setlength{{\tabcolsep}}{{{COLUMN_GAP // 2}pt}}\def\arraystretch{{1}}"
        rf"\def\interval#1{{{{{_type(layout.size - 1)} #1}}}}{FIT}"
    )


def _small_notes(table: Table) -> str:
    # A mark stays with the words that explain it.
    tied = re.sub(r"(\\ensuremath\{\\\w+\}) ", r"\1~", escape(_notes(table)))
    return rf"{_type(NOTE_SIZE)} {tied}"


def _notes_below(table: Table) -> str:
    return rf"{{\raggedright{_small_notes(table)}\par}}"


def _tabular(table: Table, layout: Layout, panel: Panel) -> Iterator[str]:
    yield rf"\begin{{tabular}}{{{_alignment(table, panel)}}}"
    yield from (r"\toprule", *_rows(table, layout, panel, [table.header]), r"\midrule")
    yield from (*_rows(table, layout, panel, panel.rows), r"\bottomrule", r"\end{tabular}\par\smallskip")


def _float(table: Table, layout: Layout, label: str) -> Iterator[str]:
    # In a paper of one column, the two are the same.
    environment = "table" if layout.room <= COLUMN_WIDTH else "table*"
    yield from (rf"\begin{{{environment}}}", r"\centering", rf"\caption{{{escape(table.caption)}}}{label}")
    yield rf"\smallskip{_table_type(layout)}"
    for panel in layout.panels:
        yield from _tabular(table, layout, panel)
    yield from (_notes_below(table), rf"\end{{{environment}}}")


def _blocks(table: Table, layout: Layout, label: str) -> Iterator[str]:
    """Yield each panel whole, where the file is read in. Floats would drift apart."""
    for index, panel in enumerate(layout.panels):
        yield r"\noindent\begin{minipage}{\linewidth}\centering"
        if index:
            yield rf"\tablename~\thetable: {escape(table.caption)} (Continued.)\par"
        else:
            yield r"\expandafter\def\csname @captype\endcsname{table}"
            yield rf"\caption{{{escape(table.caption)}}}{label}"
        yield from (rf"\smallskip{_table_type(layout)}", *_tabular(table, layout, panel))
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
        header = [r"\toprule", *_rows(table, layout, panel, [table.header]), r"\midrule"]
        yield from (rf"{later_caption if index else first_caption}\\", *header, r"\endfirsthead")
        yield from (rf"{later_caption}\\", *header, r"\endhead", r"\bottomrule", r"\endfoot")
        yield from _rows(table, layout, panel, panel.rows)
        yield r"\end{longtable}"
    yield rf"\endgroup{NO_FLOAT_ABOVE}"


def _alignment(table: Table, panel: Panel) -> str:
    """Align scores at the left, where their digits line up whatever marks follow them."""
    columns, numeric = table.columns, table.numeric
    sides = (
        "r" if numeric[index] and not any(isinstance(cell, MarkedScore) for cell in columns[index]) else "l"
        for index in panel.widths
    )
    return f"@{{}}{''.join(sides)}@{{}}"


def _rows(table: Table, layout: Layout, panel: Panel, rows: Iterable[Sequence[Cell]]) -> Iterator[str]:
    for row in rows:
        cells = (
            _text(cell, layout.size, width)
            if isinstance(cell := row[index], str)
            else [_score(table, layout, cell)]
            for index, width in panel.widths.items()
        )
        yield from (" & ".join(parts) + r" \\" for parts in zip_longest(*cells, fillvalue=""))


def _text(text: str, size: int, width: float) -> list[str]:
    """Return a text cell for LaTeX to wrap, in several parts if it is very long."""
    if len(text) * size <= width:
        # It fits even if each letter is as wide as an M.
        return [escape(text)]

    def breakable(word: str) -> str:
        # A name may break after a hyphen or the like, and failing that anywhere.
        parts = NAME_BREAKS.split(word) if text_width(word, size) > width else [word]
        pieces = (piece for part in parts for piece in (part if text_width(part, size) > width else [part]))
        return r"\allowbreak{}".join(map(escape, pieces))

    parts = textwrap.wrap(text, LONGEST_CELL)
    return [rf"\fit{{{width:.1f}}}{{{' '.join(map(breakable, part.split()))}}}" for part in parts]


def _score(table: Table, layout: Layout, cell: Cell) -> str:
    text, marks, interval = table.parts(cell)
    text = number(text)
    if isinstance(cell, MarkedScore) and cell.is_highest:
        text = rf"\textbf{{{text}}}"
    if isinstance(cell, MarkedScore) and Role.FINAL in cell.roles:
        text = rf"\underline{{{text}}}"
    text += superscript(marks)
    if not interval:
        return text
    if layout.place is IntervalPlace.BESIDE:
        return rf"{text} \hfill\interval{{{number(interval)}}}"
    ends = interval.split() if layout.place is IntervalPlace.STACKED else [interval]
    below = "".join(rf"\hbox{{\strut\interval{{{number(end)}}}}}" for end in ends)
    return rf"\vtop{{\hbox{{\strut {text}}}{below}\kern{ROW_GAP}pt}}"
