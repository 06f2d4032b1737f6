"""The figure of users' scores and alarms, against the number of posts read."""

from typing import TYPE_CHECKING

import numpy as np

from riskfold.combine.histories import risk_histories
from riskfold.core.metrics import scorable
from riskfold.report.figures.layout import add_legend, is_for_phone, set_size
from riskfold.report.figures.plots import FAINT, subject
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.tables.alarms import NO_MONITORING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The curves have at most so many points, however much a user wrote.
POINTS = 200
GROUPS = {True: ("high-risk users", "#b3401a", "-"), False: ("other users", "#0b5cad", "--")}


def scores_by_posts_read(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    heldout = scoreboard.heldout
    name = scoreboard.lead_among(task, scoreboard.with_probabilities(task) or heldout.answering(task))
    risks, gold = risk_histories(heldout.tables[name, task], heldout.high_risk(task)), heldout.posts[task]
    users = scorable(gold, risks)
    is_high, alarms = gold[users].isin(heldout.high_risk(task)), heldout.alarmed(name, task).output
    read = np.unique(np.geomspace(1, max(2, risks[users].map(len).max()), POINTS).round().astype(int))
    is_stacked = is_for_phone(figure)
    set_size(figure, 6.5, 5.2 if is_stacked else 2.9)
    of_scores, of_alarms = figure.subplots(2, 1) if is_stacked else figure.subplots(1, 2)
    lines, names = [], []
    for group, members in users.groupby(is_high).items():
        called, colour, style = GROUPS[group]
        scores = [risk[np.minimum(read, len(risk)) - 1] for risk in risks[members]]
        low, median, high = np.quantile(scores, [0.25, 0.5, 0.75], axis=0)
        lines += of_scores.plot(read, median, style, color=colour)
        of_scores.fill_between(read, low, high, color=colour, alpha=0.15, linewidth=0)
        raised = np.sort(alarms[members][alarms[members] > 0]).searchsorted(read, side="right")
        of_alarms.step(read, raised / len(members), style, color=colour, where="post")
        names.append(f"{called} (n = {len(members)})")
    for axes, shown in ((of_scores, "probability of high risk"), (of_alarms, "share of users with an alarm")):
        axes.set(xscale="log", xlabel="number of posts read", ylabel=shown, ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter("{x:g}")
        # With fewer than ten posts, only 1 would have a label.
        axes.xaxis.set_minor_formatter("{x:g}" if read[-1] < 10 else "")
        axes.grid(color=FAINT, linewidth=0.5)
    add_legend(figure, lines, names)
    return [
        subject(scoreboard, task, name),
        "For the probabilities, lines are medians and bands are interquartile ranges. When a user's "
        "history ends, their last probability is carried forward.",
        NO_MONITORING,
    ]
