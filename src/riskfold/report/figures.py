"""Interval plots, confusion matrices and calibration curves."""

import io
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from riskfold.report.decision_tables import calibrations
from riskfold.report.error_tables import choice_task, confusion_counts
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Draws one task on an empty figure, and returns the notes that go under it.
Drawer = Callable[["Figure", Scoreboard, str], list[str]]
FIGURE_FORMATS = ("pdf", "png")
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # A label that holds $ stays text.
    "text.parse_math": False,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}
LEAD, OTHER, FAINT = "#0b5cad", "#5f6b76", "#d5dae0"
CURVES = 4


def render(drawer: Drawer, scoreboard: Scoreboard, task: str) -> dict[str, bytes]:
    """A task's figure in each format."""
    # Slow to import, and planning imports this module.
    import matplotlib
    from matplotlib.figure import Figure

    files = {}
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(layout="constrained")
        notes = [*scoreboard.notes, *drawer(figure, scoreboard, task)]
        width = int(figure.get_figwidth() * 19)
        figure.supxlabel(textwrap.fill(" ".join(notes), width), fontsize=7, color=OTHER, x=0.01, ha="left")
        for extension in FIGURE_FORMATS:
            file, undated = io.BytesIO(), {"CreationDate": None} if extension == "pdf" else None
            figure.savefig(file, format=extension, dpi=200, metadata=undated)
            files[extension] = file.getvalue()
    return files


def intervals(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    names, lead = scoreboard.heldout.answering(task), scoreboard.lead(task)
    names.sort(key=lambda name: np.nan_to_num(scoreboard.main(name, task).value, nan=-2))
    figure.set_size_inches(6.5, 1.4 + 0.24 * len(names))
    axes = figure.add_subplot()
    for row, name in enumerate(names):
        score, colour = scoreboard.main(name, task), LEAD if name == lead else OTHER
        axes.plot([score.low, score.high], [row, row], color=colour, linewidth=1.5)
        axes.plot(score.value, row, "o", color=colour, markersize=5)
    axes.set_yticks(range(len(names)), [name + scoreboard.marks(name, task) for name in names])
    axes.set(ylim=(-0.6, len(names) - 0.4))
    axes.set_xlabel(f"{task}: out-of-fold {title(scoreboard.codebook.tasks[task].metric)}, with 95% interval")
    axes.grid(axis="x", color=FAINT, linewidth=0.5)
    used = "".join(scoreboard.marks(name, task) for name in names)
    return ["Overlap does not test a difference.", *legend(used)]


def confusion(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    name, labels = scoreboard.lead(task), list(choice_task(scoreboard, task).labels)
    counts, given = np.array(confusion_counts(scoreboard, task, name)), [*labels, "no answer"]
    if not counts[:, -1].any():
        counts, given = counts[:, :-1], labels
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = max(4.2, 0.45 * len(given) + 1.2)
    figure.set_size_inches(side, side)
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
    axes.set(xlabel=f"{task}, out of fold", ylabel="true label", title=name)
    return ["Shade: the share of the row."]


def calibration(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    curves = calibrations(scoreboard, task)
    ranked = sorted(
        curves, key=lambda name: (name != scoreboard.lead(task), -scoreboard.main(name, task).value)
    )
    figure.set_size_inches(4.2, 4.6)
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--")
    for name, marker in zip(ranked[:CURVES], "os^D", strict=False):
        curve = curves[name]
        (line,) = axes.plot(
            curve.stated, curve.observed, linewidth=1, marker=marker, markersize=3, label=name
        )
        sizes = 200 * curve.counts / curve.counts.sum()
        axes.scatter(curve.stated, curve.observed, sizes, color=line.get_color(), marker=marker, alpha=0.5)
    axes.set(xlabel=f"{task}: stated probability, out of fold", ylabel="how often it was true")
    axes.legend(frameon=False, fontsize=8, loc="upper left")
    notes = ["A mark's area is its bin's share of the answers."]
    if len(curves) > CURVES:
        notes.append(f"{CURVES} of {len(curves)} systems: the leading ones.")
    return notes
