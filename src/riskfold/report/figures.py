"""Interval plots, confusion matrices and calibration curves."""

import io
import textwrap
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from riskfold.report.board import Board, title
from riskfold.report.decision_tables import calibrations
from riskfold.report.error_tables import choice_task, confusion_counts
from riskfold.report.names import FIGURE_FORMATS
from riskfold.report.table import legend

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


def draw(board: Board, name: str) -> dict[str, bytes]:
    """The figure `kind/task` in each format."""
    kind, task = name.split("/")
    files = {}
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(layout="constrained")
        notes = [*board.notes, *DRAWERS[kind](figure, board, task)]
        width = int(figure.get_figwidth() * 19)
        figure.supxlabel(textwrap.fill(" ".join(notes), width), fontsize=7, color=OTHER, x=0.01, ha="left")
        for extension in FIGURE_FORMATS:
            file, undated = io.BytesIO(), {"CreationDate": None} if extension == "pdf" else None
            figure.savefig(file, format=extension, dpi=200, metadata=undated)
            files[extension] = file.getvalue()
    return files


def _intervals(figure: Figure, board: Board, task: str) -> list[str]:
    names, lead = board.heldout.answering(task), board.lead(task)
    names.sort(key=lambda name: np.nan_to_num(board.main(name, task).value, nan=-2))
    figure.set_size_inches(6.5, 1.4 + 0.24 * len(names))
    axes = figure.add_subplot()
    for row, name in enumerate(names):
        score, colour = board.main(name, task), LEAD if name == lead else OTHER
        axes.plot([score.low, score.high], [row, row], color=colour, linewidth=1.5)
        axes.plot(score.value, row, "o", color=colour, markersize=5)
    axes.set_yticks(range(len(names)), [name + board.marks(name, task) for name in names])
    axes.set(ylim=(-0.6, len(names) - 0.4))
    axes.set_xlabel(f"{task}: out-of-fold {title(board.codebook.tasks[task].metric)}, with 95% interval")
    axes.grid(axis="x", color=FAINT, linewidth=0.5)
    used = "".join(board.marks(name, task) for name in names)
    return ["Overlap does not test a difference.", *legend(used)]


def _confusion(figure: Figure, board: Board, task: str) -> list[str]:
    name, labels = board.lead(task), list(choice_task(board, task).labels)
    counts, given = np.array(confusion_counts(board, task, name)), [*labels, "no answer"]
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
    axes.set_xticks(range(len(given)), given, rotation=30 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=f"{task}, out of fold", ylabel="true label", title=name)
    return ["Shade: the share of the row."]


def _calibration(figure: Figure, board: Board, task: str) -> list[str]:
    curves = calibrations(board, task)
    ranked = sorted(curves, key=lambda name: (name != board.lead(task), -board.main(name, task).value))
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
    shown = [f"{CURVES} of {len(curves)} systems: the leading ones."] * (len(curves) > CURVES)
    return ["A mark's area is its bin's share of the answers.", *shown]


DRAWERS: dict[str, Callable[[Figure, Board, str], list[str]]] = {
    "intervals": _intervals,
    "confusion": _confusion,
    "calibration": _calibration,
}
