"""Interval plots, confusion matrices, and curves of calibration, misses and learning."""

import io
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfold.analysis.diagnostic import cutoffs
from riskfold.report.conditions import curves
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Role, legend
from riskfold.report.tables.errors import confusion_counts
from riskfold.report.tables.probabilities import calibrations
from riskfold.report.tables.screening import screened, screens

if TYPE_CHECKING:
    from matplotlib.artist import Artist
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
# How many letters fit in an inch: of a note, and of a label.
NOTE_LETTERS, LABEL_LETTERS = 16, 13
CURVES = 4
MISS_MARKERS = "os^Dv<>P"


def render(drawer: Drawer, scoreboard: Scoreboard, task: str) -> dict[str, bytes]:
    """Draw a task's figure, and return its file in each format."""
    # Slow to import, and planning imports this module.
    import matplotlib
    from matplotlib.figure import Figure

    files = {}
    with matplotlib.rc_context(STYLE), _fonts_without_layout_tables():  # type: ignore[arg-type]
        figure = Figure(layout="constrained")
        notes = [
            *scoreboard.notes,
            *(scoreboard.in_unit(note, task) for note in drawer(figure, scoreboard, task)),
        ]
        for label in (axis.label for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            label.set_text(scoreboard.in_unit(label.get_text(), task))
        lines = textwrap.wrap(" ".join(notes), int(figure.get_figwidth() * NOTE_LETTERS))
        _grow(figure, len(lines))
        figure.supxlabel("\n".join(lines), fontsize=8, color=OTHER, x=0.01, ha="left")
        for extension in FIGURE_FORMATS:
            file, undated = io.BytesIO(), {"CreationDate": None} if extension == "pdf" else None
            figure.savefig(file, format=extension, dpi=DPI, metadata=undated)
            files[extension] = file.getvalue()
            # Laying out takes longer than drawing, so the next format keeps this layout.
            figure.set_layout_engine(None)
    return files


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


def _grow(figure: "Figure", lines: int) -> None:
    """Make room for lines of text, which would otherwise squeeze the plot."""
    figure.set_figheight(figure.get_figheight() + 0.16 * lines)


def add_legend(figure: "Figure", handles: Sequence["Artist"], names: Sequence[str]) -> None:
    """Put the legend above the plot, where no curve can run through it."""
    letters = int(figure.get_figwidth() * LABEL_LETTERS)
    columns = 2 if max(map(len, names)) + 6 <= letters / 2 else 1
    labels = [textwrap.fill(name, letters - 6) for name in names]
    _grow(figure, sum(label.count("\n") + 1 for label in labels) // columns + 1)
    figure.legend(handles, labels, loc="outside upper left", ncols=columns, frameon=False)


def with_roles(scoreboard: Scoreboard, name: str, task: str) -> str:
    roles = scoreboard.roles(name, task)
    return f"{name} ({', '.join(roles)})" if roles else name


def in_drawn_order(scoreboard: Scoreboard, task: str, names: Iterable[str]) -> list[str]:
    """Put the final and the best system first, and then the others by their main score."""

    def order(name: str) -> tuple[bool, float]:
        return not scoreboard.roles(name, task), -np.nan_to_num(scoreboard.main(name, task).value, nan=-2)

    return sorted(names, key=order)


def drawn_of(drawn: int, count: int) -> list[str]:
    return [f"{drawn} of {count} are drawn; the table has all."] if drawn < count else []


def intervals(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    names = scoreboard.heldout.answering(task)[::-1]
    names.sort(key=lambda name: np.nan_to_num(scoreboard.main(name, task).value, nan=-2))
    figure.set_size_inches(6.5, 1.0 + 0.22 * len(names))
    axes = figure.add_subplot()
    for row, name in enumerate(names):
        score = scoreboard.main(name, task)
        styles = [ROLE_STYLES[role] for role in scoreboard.roles(name, task)]
        colour = styles[0]["color"] if styles else OTHER
        axes.plot([score.low, score.high], [row, row], color=colour, linewidth=1.5)
        axes.plot(score.value, row, "o", color=colour, markersize=4)
        for style in styles:
            axes.plot(score.value, row, **style)
    labels = [with_roles(scoreboard, name, task) + scoreboard.marks(name, task) for name in names]
    axes.set_yticks(range(len(names)), [textwrap.fill(label, 3 * LABEL_LETTERS + 6) for label in labels])
    axes.set(ylim=(-0.6, len(names) - 0.4))
    axes.set_xlabel(f"{task}: {scoreboard.held_out} {scoreboard.metric_title(task)}, with 95% interval")
    axes.grid(axis="x", color=FAINT, linewidth=0.5)
    used = "".join(scoreboard.marks(name, task) for name in names)
    return ["Overlap does not test a difference.", *legend(used)]


def confusion(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    name, labels = scoreboard.lead(task), scoreboard.labels(task)
    counts, given = np.array(confusion_counts(scoreboard, task, name)), [*labels, "no answer"]
    if not counts[:, -1].any():
        counts, given = counts[:, :-1], labels
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = max(4.2, 0.45 * len(given) + 1.2)
    figure.set_size_inches(side, side - 0.3)
    axes = figure.add_subplot()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    slanted = max(map(len, labels)) > 4
    axes.set_xticks(
        range(len(given)), given, rotation=30 if slanted else 0, ha="right" if slanted else "center"
    )
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=f"{task}, {scoreboard.on_held_out}", ylabel="true label")
    figure.suptitle(textwrap.fill(with_roles(scoreboard, name, task), int(side * LABEL_LETTERS)), fontsize=9)
    return ["Shade: the share of the row."]


def calibration(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    calibrated = calibrations(scoreboard, task)
    drawn, lines = in_drawn_order(scoreboard, task, calibrated)[:CURVES], []
    figure.set_size_inches(4.6, 4.0)
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--")
    for name, marker in zip(drawn, "os^D", strict=False):
        curve = calibrated[name]
        lines += axes.plot(curve.stated, curve.observed, linewidth=1, marker=marker, markersize=3)
        sizes = 200 * curve.counts / curve.counts.sum()
        axes.scatter(
            curve.stated, curve.observed, sizes, color=lines[-1].get_color(), marker=marker, alpha=0.5
        )
    axes.set(xlabel=f"{task}: stated probability, {scoreboard.on_held_out}", ylabel="how often it was true")
    add_legend(figure, lines, [with_roles(scoreboard, name, task) for name in drawn])
    return ["A mark's area is its bin's share of the answers.", *drawn_of(len(drawn), len(calibrated))]


def misses(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    heldout, everything = scoreboard.heldout, screens(scoreboard, task)
    order = in_drawn_order(scoreboard, task, heldout.answering(task))
    everything.sort(key=lambda screen: order.index(screen.system))
    figure.set_size_inches(5.6, 4.0)
    axes = figure.add_subplot()
    axes.plot([0, 1], [1, 0], color=FAINT, linestyle="--")
    dots = []
    for screen, marker in zip(everything, MISS_MARKERS, strict=False):
        shares = screened(scoreboard, task, screen, heldout.answers(screen.system, task))
        dots += axes.plot(shares.flagged.values[0], shares.missed.values[0], marker, markersize=5, zorder=3)
        if scoreboard.lineup.has_probabilities(screen.system, task):
            curve = cutoffs(heldout, screen.system, task, screen.labels)
            axes.plot(curve.flagged, 1 - curve.sensitivity, linewidth=1, color=dots[-1].get_color())
    axes.set(
        xlabel=f"{task}: share of posts flagged, {scoreboard.on_held_out}",
        ylabel="share of high-risk posts missed",
    )
    axes.grid(color=FAINT, linewidth=0.5)
    # A checklist's marks are named by their labels.
    names = [with_roles(scoreboard, name, task) if name == system else name for name, system, _ in everything]
    add_legend(figure, dots, names[: len(dots)])
    return [
        "A mark is the study's rule, a curve is every cutoff, and the dashed line is chance. "
        "A cutoff that is read off a curve is not held out.",
        *drawn_of(len(dots), len(everything)),
    ]


def learning_curve(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    lines = curves(scoreboard.lineup, task)
    figure.set_size_inches(5.5, 3.6 + 0.2 * len(lines))
    axes = figure.add_subplot()
    for label, names in lines.items():
        posts = [scoreboard.further.training_size(name, task) for name in names]
        scores = [scoreboard.main(name, task) for name in names]
        (line,) = axes.plot(posts, [score.value for score in scores], marker="o", markersize=4, label=label)
        low, high = [score.low for score in scores], [score.high for score in scores]
        axes.fill_between(posts, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    metric = scoreboard.metric_title(task)
    axes.set(xlabel="training posts", ylabel=f"{task}: {scoreboard.held_out} {metric}", xlim=(0, None))
    figure.legend(frameon=False, loc="outside upper left")
    return ["Bands: 95% intervals."]
