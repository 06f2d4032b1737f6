"""The tables of a choice task's errors."""

from riskfold.analysis import errors
from riskfold.combine.rules.base import high_levels
from riskfold.core.codebook import ChoiceTask
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Row, Table, Total


def confusion_counts(scoreboard: Scoreboard, task: str, name: str) -> list[list[int]]:
    gold, answers = scoreboard.heldout.posts[task], scoreboard.heldout.answers(name, task)
    return errors.confusion(scoreboard.labelled_task(task), gold, answers).tolist()


def confusion(scoreboard: Scoreboard, task: str, name: str | None = None) -> Table:
    name, labels = name or scoreboard.lead(task), scoreboard.labels(task)
    counts = confusion_counts(scoreboard, task, name)
    rows: list[Row] = [[label, *given] for label, given in zip(labels, counts, strict=True)]
    caption = (
        f"Task {task}: {scoreboard.held_out} confusion matrix of {name}. Columns are the predicted labels."
    )
    return scoreboard.table(caption, ["true label", *labels, "no answer"], rows, [])


def triage(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked = scoreboard.heldout, scoreboard.codebook.tasks[task]
    assert isinstance(asked, ChoiceTask)
    high = high_levels(asked, scoreboard.study.tables.high_risk.get(task))
    names, rows = heldout.answering(task), []
    for name in names:
        shares = errors.under_triage(
            heldout.bootstrap, high, heldout.posts[task], heldout.answers(name, task)
        )
        stored = (
            scoreboard.cell(name, task, metric) for metric in ("false_alarm_rate", "adjacent_error_share")
        )
        rows.append([*scoreboard.row(name, task, *shares), *stored])
    notes = [
        f"Under-triage is the share of the {heldout.posts[task].isin(high).sum():,} posts at {high[0]} or "
        f"above that were predicted to be below {high[0]}. The next column also counts unanswered posts.",
        f"Over-triage is the share of the posts at {next(iter(asked.labels))} that were predicted to be at a "
        "higher level.",
        "Adjacent is the share of all errors that are only one level from the truth.",
        *scoreboard.task_notes(task, names),
    ]
    header = ["system", "under-triage", "or no answer", "over-triage", "adjacent"]
    return scoreboard.table(
        f"Task {task}: direction and size of errors {scoreboard.on_held_out}.", header, rows, notes
    )


def missing(scoreboard: Scoreboard, task: str) -> Table:
    counts = {name: confusion_counts(scoreboard, task, name) for name in scoreboard.heldout.answering(task)}
    rows: list[Row] = [[Total("(all posts)"), *map(sum, next(iter(counts.values())))]]
    rows += [[scoreboard.named(name, task), *(row[-1] for row in matrix)] for name, matrix in counts.items()]
    note = "The scores exclude these posts, so a system that skips difficult posts looks too good."
    header = ["system", *scoreboard.labels(task)]
    return scoreboard.table(
        f"Task {task}: posts that each system left unanswered, by true label.", header, rows, [note]
    )


def length(scoreboard: Scoreboard, task: str) -> Table:
    heldout, names = scoreboard.heldout, scoreboard.heldout.answering(task)
    groups = errors.by_length(heldout.posts.dropna(subset=task)["post"])
    rows: list[Row] = [[Total("(posts)"), *map(len, groups.values())]]
    for name in names:
        scores = (heldout.main_score(name, task, posts) for posts in groups.values())
        rows.append(scoreboard.row(name, task, *scores))
    notes = [
        "Short and long posts can differ in their labels, which also affects the scores.",
        *scoreboard.task_notes(task, names),
    ]
    caption = f"Task {task}: {scoreboard.held_out} {scoreboard.metric_title(task)} by post length."
    return scoreboard.table(caption, ["system", *groups], rows, notes)
