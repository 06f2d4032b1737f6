"""The table of each system's score by the size of its training set."""

from riskfold.report.conditions import curves
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Row, Table

NOTE = (
    "All rows were scored on the same posts, and any threshold tuning used all of those posts. Each smaller "
    "training set is a subset of the larger ones. The intervals ignore which {unit} happened to be drawn."
)


def table(scoreboard: Scoreboard, task: str) -> Table:
    lineup, metric, unit = scoreboard.lineup, scoreboard.metric_title(task), scoreboard.training_unit
    names, rows = [name for curve in curves(lineup, task).values() for name in curve], list[Row]()
    for name in names:
        share = f"{lineup.systems[name].entry.user_share:.1%}".replace(".0%", "%")
        posts = scoreboard.further.training_size(name, task)
        rows.append([scoreboard.named(name, task), share, posts, scoreboard.cell(name, task)])
    caption = f"Task {task}: {scoreboard.held_out} {metric}, by the share of {unit} used for training."
    header = ["system", f"share of {unit}", "training posts", metric]
    notes = [NOTE.format(unit=unit), *scoreboard.task_notes(task, names)]
    if not scoreboard.study.validation:
        notes.append("The number of training posts is the mean over the folds.")
    return scoreboard.table(caption, header, rows, notes)
