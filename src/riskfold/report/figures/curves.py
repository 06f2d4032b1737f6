"""ROC, precision-recall and decision curves."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from riskfold.analysis.diagnostic import Cutoffs, cutoffs
from riskfold.report.figures.layout import add_legend, is_for_phone, set_size
from riskfold.report.figures.plots import CURVES, FAINT, OTHER, drawn_of, in_drawn_order, subject, with_roles
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.tables.test_sets import answers_to

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For print, and for readers who cannot tell the colours apart.
LINE_STYLES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)))
THRESHOLDS = np.linspace(0.01, 0.95, 95)
NOTE = (
    "Grey dotted lines show chance. In the decision curve, the dotted line is the net benefit of flagging "
    "every post, and flagging no post has a net benefit of 0. Poor calibration lowers the decision curve."
)


def heldout_curves(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    heldout = scoreboard.heldout
    names = in_drawn_order(scoreboard, task, scoreboard.with_probabilities(task) or heldout.answering(task))
    drawn = {
        with_roles(scoreboard, name, task): cutoffs(heldout, name, task, heldout.high_risk(task))
        for name in names[:CURVES]
    }
    _draw(figure, drawn)
    return [subject(scoreboard, task), NOTE, *drawn_of(len(drawn), len(names))]


def curves_on_tests(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    """Draw the final or best system on each test set."""
    tests = list(dict.fromkeys(test for test, _ in answers_to(scoreboard, task)))
    drawn = {}
    for test in tests[:CURVES]:
        name = scoreboard.lead_among(task, test.answering(task))
        drawn[f"{test.name}: {name}"] = cutoffs(test, name, task, test.high_risk(task))
    _draw(figure, drawn)
    return [f"Task {task}: predictions for the test posts.", NOTE, *drawn_of(len(drawn), len(tests))]


def _draw(figure: "Figure", curves: Mapping[str, Cutoffs]) -> None:
    is_stacked = is_for_phone(figure)
    set_size(figure, 7.0, 7.5 if is_stacked else 2.5)
    roc, precision, decision = figure.subplots(3, 1) if is_stacked else figure.subplots(1, 3)
    roc.plot([0, 1], [0, 1], ":", color=OTHER, linewidth=1)
    decision.axhline(0, color=FAINT, linewidth=1)
    prevalences = {curve.prevalence for curve in curves.values() if curve.cases}
    for prevalence in sorted(prevalences):
        precision.axhline(prevalence, linestyle=":", color=OTHER, linewidth=1)
        decision.plot(THRESHOLDS, (prevalence - THRESHOLDS) / (1 - THRESHOLDS), ":", color=OTHER, linewidth=1)
    lines = []
    for curve, style in zip(curves.values(), LINE_STYLES, strict=False):
        lines += roc.plot(curve.false_positive_rate, curve.sensitivity, linestyle=style, linewidth=1.2)
        alike = {"color": lines[-1].get_color(), "linestyle": style, "linewidth": 1.2}
        # In steps, whose area is the average precision. The first reaches back to a sensitivity of 0.
        steps = np.append(curve.ppv[1:2], curve.ppv[1:]) if curve.cases else curve.ppv
        precision.plot(curve.sensitivity, steps, drawstyle="steps-pre", **alike)
        decision.plot(THRESHOLDS, curve.net_benefit(THRESHOLDS), **alike)
    most, whole = max([0.01, *prevalences]), {"xticks": [0, 0.5, 1], "xlim": (-0.02, 1.02)}
    shares = whole | {"yticks": [0, 0.5, 1], "ylim": (-0.02, 1.02)}
    roc.set(title="ROC curve", xlabel="1 − specificity", ylabel="sensitivity", **shares)
    precision.set(
        title="Precision-recall curve", xlabel="recall (sensitivity)", ylabel="precision (PPV)", **shares
    )
    decision.set(title="Decision curve", xlabel="threshold probability", ylabel="net benefit", **whole)
    decision.set_ylim(-0.2 * most, 1.1 * most)
    if lines:
        add_legend(figure, lines, list(curves))
