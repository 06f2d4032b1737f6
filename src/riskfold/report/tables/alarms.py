"""The table of early alarms."""

import math

from riskfold.core.metrics import scorable
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Row, Table

SHOWN = ("erde_5", "erde_50", "latency_f1")
NO_MONITORING = "This table evaluates a method on past data. Do not use the method to monitor anyone."


def early_alarms(scoreboard: Scoreboard, task: str) -> Table:
    heldout, rows = scoreboard.heldout, list[Row]()
    gold, high_risk = heldout.posts[task], heldout.high_risk(task)
    for name in heldout.answering(task):
        alarms = heldout.alarmed(name, task).output
        users = scorable(gold, alarms)
        is_high, is_alarmed = gold[users].isin(high_risk), alarms[users] > 0
        shares = map(heldout.bootstrap.share, (is_alarmed[is_high], ~is_alarmed[~is_high]))
        right = alarms[users][is_high & is_alarmed]
        rows.append(scoreboard.row(name, task, *shares))
        rows[-1] += [math.ceil(right.median()) if len(right) else None]
        rows[-1] += [scoreboard.cell(name, task, metric) for metric in SHOWN]
    notes = [
        f"An alarm was raised as soon as a user's probability of high risk ({', '.join(high_risk)}) passed a "
        "threshold. That probability used only the posts read so far.",
        "The threshold and the minimum number of posts read were tuned for latency-weighted F1 by nested "
        "cross-validation.",
        "Delay is the median number of posts read before a correct alarm, rounded up. In ERDE, the cost of a "
        "false positive equals the proportion of high-risk users. Lower is better for both.",
        NO_MONITORING,
    ]
    header = ["system", "sensitivity of alarms", "specificity of alarms", "delay", *map(title, SHOWN)]
    caption = f"Task {task}: {scoreboard.held_out} early alarms for {scoreboard.labelled(task):,} users."
    return scoreboard.table(caption, header, rows, notes)
