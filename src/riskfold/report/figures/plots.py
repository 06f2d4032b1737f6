"""Interval plots, confusion matrices, and curves of calibration, misses and learning."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfold.analysis.diagnostic import cutoffs
from riskfold.report.conditions import curves
from riskfold.report.figures.layout import (
    LABEL_LETTERS,
    LINE_HEIGHT,
    NOTE_LETTERS,
    PAGE_WIDTH,
    PHONE_WIDTH,
    add_legend,
    count_lines,
    grow,
    is_for_phone,
    set_size,
    wrap,
)
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Role, legend
from riskfold.report.tables.errors import confusion_counts
from riskfold.report.tables.probabilities import calibrations
from riskfold.report.tables.screening import screened, screens

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Draws one task on an empty figure, and returns the notes that go under it.
Drawer = Callable[["Figure", Scoreboard, str], list[str]]
FIGURE_FORMATS = ("pdf", "png")
STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # A label that holds $ stays text.
    "text.parse_math": False,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}
DPI = 200
# A font's rules for choosing and placing glyphs. A PDF says itself which glyph stands where.
LAYOUT_TABLES = ("GDEF", "GPOS", "GSUB", "MATH", "kern")
OTHER, FAINT = "#56626e", "#d5dae0"
# The two differ in shape too, for print and for readers who cannot tell the colours apart.
ROLE_STYLES: dict[Role, dict[str, Any]] = {
    Role.BEST: {"color": "#17663a", "marker": "o", "markersize": 6},
    Role.FINAL: {"color": "#0b5cad", "marker": "s", "markersize": 9, "markerfacecolor": "none"},
}
CURVES = 4
MISS_MARKERS = "os^Dv<>P"
# The most letters in a line of a label beside an axis: on a page, and on a phone.
TICK_LETTERS, PHONE_TICK_LETTERS = 32, 18


def render(drawer: Drawer, scoreboard: Scoreboard, task: str) -> dict[str, bytes]:
    """Draw a task's figure, and return its file in each format."""
    with drawn(drawer, scoreboard, task, PAGE_WIDTH) as figure:
        return {extension: _file(figure, extension) for extension in FIGURE_FORMATS}


def render_for_phone(drawer: Drawer, scoreboard: Scoreboard, task: str) -> bytes:
    """Return a narrow PNG of a task's figure. Scaling a wide figure down would make its text illegible."""
    with drawn(drawer, scoreboard, task, PHONE_WIDTH) as figure:
        return _file(figure, "png")


@contextmanager
def drawn(drawer: Drawer, scoreboard: Scoreboard, task: str, max_width: float) -> Iterator["Figure"]:
    """Yield a task's figure with its notes, while the style applies."""
    # Slow to import, and planning imports this module.
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), _fonts_without_layout_tables():  # type: ignore[arg-type]
        figure = Figure((max_width, 4.0), DPI, layout="constrained")
        notes = [
            *scoreboard.notes,
            *(scoreboard.in_unit(note, task) for note in drawer(figure, scoreboard, task)),
        ]
        for label in (axis.label for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            label.set(text=scoreboard.in_unit(label.get_text(), task), wrap=True)
        text = wrap(" ".join(notes), int(figure.get_figwidth() * NOTE_LETTERS))
        grow(figure, count_lines(text))
        figure.supxlabel(text, fontsize=8, color=OTHER, x=0.01, ha="left")
        yield figure


def _file(figure: "Figure", extension: str) -> bytes:
    file, undated = io.BytesIO(), {"CreationDate": None} if extension == "pdf" else None
    figure.savefig(file, format=extension, dpi=DPI, metadata=undated)
    # Laying out takes longer than drawing, so the next format keeps this layout.
    figure.set_layout_engine(None)
    return file.getvalue()


@contextmanager
def _fonts_without_layout_tables() -> Iterator[None]:
    """Leave `LAYOUT_TABLES` out of embedded fonts. Cutting them down takes half of a PDF's time.

    Matplotlib has no setting for this, so it is handed fontTools' options with another default.
    """
    from fontTools import subset

    usual = subset.Options

    def options(**settings: Any) -> Any:
        made = usual(**settings)
        made.drop_tables = [*made.drop_tables, *LAYOUT_TABLES]
        return made

    subset.Options = options
    try:
        yield
    finally:
        subset.Options = usual


def width_in_inches(png: bytes) -> float:
    return int.from_bytes(png[16:20]) / DPI


def subject(scoreboard: Scoreboard, task: str, system: str = "") -> str:
    """Return the note that says whose predictions a figure shows."""
    whose = f" of {with_roles(scoreboard, system, task)}" if system else ""
    return f"Task {task}: {scoreboard.held_out} predictions{whose}."


def with_roles(scoreboard: Scoreboard, name: str, task: str) -> str:
    roles = scoreboard.roles(name, task)
    return f"{name} ({', '.join(roles)})" if roles else name


def in_drawn_order(scoreboard: Scoreboard, task: str, names: Iterable[str]) -> list[str]:
    """Put the final and the best system first, and then the others by their main score."""

    def order(name: str) -> tuple[bool, float]:
        return not scoreboard.roles(name, task), -np.nan_to_num(scoreboard.main(name, task).value, nan=-2)

    return sorted(names, key=order)


def drawn_of(shown: int, count: int) -> list[str]:
    return [f"The figure shows {shown} of {count}. The table lists them all."] if shown < count else []


def intervals(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    names = scoreboard.competing(task)[::-1]
    names.sort(key=lambda name: np.nan_to_num(scoreboard.main(name, task).value, nan=-2))
    axes = figure.add_subplot()
    for row, name in enumerate(names):
        score = scoreboard.main(name, task)
        styles = [ROLE_STYLES[role] for role in scoreboard.roles(name, task)]
        colour = styles[0]["color"] if styles else OTHER
        axes.plot([score.low, score.high], [row, row], color=colour, linewidth=1.5)
        axes.plot(score.value, row, "o", color=colour, markersize=4)
        for style in styles:
            axes.plot(score.value, row, **style)
    marks = [scoreboard.marks(name, task) for name in names]
    labels = [
        wrap(with_roles(scoreboard, name, task) + mark, 45) for name, mark in zip(names, marks, strict=True)
    ]
    row_height = 0.08 + 0.14 * max(map(count_lines, labels))
    if is_for_phone(figure):
        # Each name stands above its interval, so that both have the whole width.
        row_height += 0.2
        for row, label in enumerate(labels):
            axes.annotate(label, (0, row), (0, 6), axes.get_yaxis_transform(), "offset points", va="bottom")
            axes.axhline(row - 0.25, color=FAINT, linewidth=0.8)
        axes.set(yticks=[], ylim=(-0.25, len(names) - 0.25))
        axes.spines["left"].set_visible(False)
    else:
        axes.set_yticks(range(len(names)), labels)
        axes.set(ylim=(-0.6, len(names) - 0.4))
    set_size(figure, 6.5, 0.8 + row_height * len(names))
    axes.set_xlabel(scoreboard.metric_title(task))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x", color=FAINT, linewidth=0.5)
    return [
        subject(scoreboard, task),
        "Lines are 95% confidence intervals. Two systems can differ although their intervals overlap.",
        # A no-break space keeps each mark on one line with its meaning.
        *(note.replace(" ", "\xa0", 1) for note in legend("".join(marks))),
    ]


def confusion(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    name, letters = scoreboard.lead(task), PHONE_TICK_LETTERS if is_for_phone(figure) else TICK_LETTERS
    rows = [wrap(label, letters) for label in scoreboard.labels(task)]
    counts, columns = np.array(confusion_counts(scoreboard, task, name)), [*rows, "no\nprediction"]
    if not counts[:, -1].any():
        counts, columns = counts[:, :-1], rows
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # All sizes are in inches.
    widths = [max(map(len, label.split("\n"))) / LABEL_LETTERS for label in columns]
    margin, label_height = 0.5 + max(widths[: len(rows)]), LINE_HEIGHT * max(map(count_lines, rows))
    set_size(figure, max(PHONE_WIDTH, margin + 0.45 * len(columns)), 1)
    cell = (figure.get_figwidth() - margin) / len(columns)
    axes, notes = figure.add_subplot(), ["Darker cells hold a larger share of their row."]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if cell * LABEL_LETTERS > len(str(counts.max())):
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    else:
        notes.append("The table has the counts.")
    is_upright = all(left + right <= 2 * cell for left, right in pairwise(widths))
    if cell >= label_height:
        axes.set_xticks(range(len(columns)), columns, rotation=0 if is_upright else 90)
    else:
        axes.set_xticks([])
        notes.append("The columns are in the order of the rows.")
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="predicted label", ylabel="true label")
    figure.set_figheight(
        len(rows) * max(min(cell, 0.8), label_height) + (0.7 if is_upright else 0.5 + max(widths))
    )
    return [subject(scoreboard, task, name), *notes]


def calibration(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    calibrated = calibrations(scoreboard, task)
    shown, lines = in_drawn_order(scoreboard, task, calibrated)[:CURVES], []
    set_size(figure, PHONE_WIDTH, 3.6)
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--")
    for name, marker in zip(shown, "os^D", strict=False):
        curve = calibrated[name]
        lines += axes.plot(curve.stated, curve.observed, linewidth=1, marker=marker, markersize=3)
        sizes = 200 * curve.counts / curve.counts.sum()
        axes.scatter(
            curve.stated, curve.observed, sizes, color=lines[-1].get_color(), marker=marker, alpha=0.5
        )
    axes.set(xlabel="predicted probability", ylabel="observed frequency")
    add_legend(figure, lines, [with_roles(scoreboard, name, task) for name in shown])
    return [
        subject(scoreboard, task),
        "The dashed line is perfect calibration. A larger point stands for more predictions.",
        *drawn_of(len(shown), len(calibrated)),
    ]


def misses(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    heldout, everything = scoreboard.heldout, screens(scoreboard, task)
    order = in_drawn_order(scoreboard, task, heldout.answering(task))
    everything.sort(key=lambda screen: order.index(screen.system))
    set_size(figure, PHONE_WIDTH, 3.6)
    axes = figure.add_subplot()
    axes.plot([0, 1], [1, 0], color=FAINT, linestyle="--")
    dots = []
    for screen, marker in zip(everything, MISS_MARKERS, strict=False):
        shares = screened(scoreboard, task, screen, heldout.answers(screen.system, task))
        dots += axes.plot(shares.flagged.values[0], shares.missed.values[0], marker, markersize=5, zorder=3)
        if scoreboard.lineup.has_probabilities(screen.system, task):
            curve = cutoffs(heldout, screen.system, task, screen.labels)
            axes.plot(curve.flagged, 1 - curve.sensitivity, linewidth=1, color=dots[-1].get_color())
    axes.set(xlabel="share of all posts flagged as high risk", ylabel="share of high-risk posts missed")
    axes.grid(color=FAINT, linewidth=0.5)
    # A checklist's points are named by their labels.
    names = [with_roles(scoreboard, name, task) if name == system else name for name, system, _ in everything]
    add_legend(figure, dots, names[: len(dots)])
    return [
        subject(scoreboard, task),
        "A point shows the study's decision rule, and a curve shows every possible threshold. The dashed "
        "line is chance. A threshold that you choose from a curve will look better here than on new posts.",
        *drawn_of(len(dots), len(everything)),
    ]


def learning_curve(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    systems, lines = curves(scoreboard.lineup, task), []
    set_size(figure, 5.5, 3.4)
    axes = figure.add_subplot()
    for names in systems.values():
        posts = [scoreboard.further.training_size(name, task) for name in names]
        scores = [scoreboard.main(name, task) for name in names]
        lines += axes.plot(posts, [score.value for score in scores], marker="o", markersize=4)
        low, high = [score.low for score in scores], [score.high for score in scores]
        axes.fill_between(posts, low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel="number of training posts", ylabel=scoreboard.metric_title(task), xlim=(0, None))
    add_legend(figure, lines, list(systems))
    return [subject(scoreboard, task), "Bands are 95% confidence intervals."]
