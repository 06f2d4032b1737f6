"""The table of early alarms."""

import math

from riskfold.core.metrics import scorable
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Row, Table

SHOWN = ("erde_5", "erde_50", "latency_f1")
NO_MONITORING = "This evaluates a method on past data. It is no way to monitor anyone."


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
        f"An alarm is raised once a user's probability of high risk ({', '.join(high_risk)}) is above a "
        "threshold. That probability rests on the posts read so far, and on no later one.",
        "Nested: each fold's threshold, and the fewest posts read before an alarm, are those with the best "
        "latency-weighted F1 on the other folds.",
        "Delay: the median number of posts read at a right alarm, rounded up. Lower is better for it and for "
        "ERDE, in which a false positive costs the share of high-risk users.",
        NO_MONITORING,
    ]
    header = ["system", "sensitivity of alarms", "specificity of alarms", "delay", *map(title, SHOWN)]
    caption = f"{task}: {scoreboard.held_out} early alarms for {scoreboard.labelled(task)} users."
    return scoreboard.table(caption, header, rows, notes)
