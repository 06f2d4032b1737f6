"""The tables of a choice task's errors."""

from dataclasses import replace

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
    caption = f"{task}: {scoreboard.held_out} answers of {name} (columns), by true label (rows)."
    return scoreboard.table(caption, ["true label", *labels, "no answer"], rows, [])


def other_confusions(scoreboard: Scoreboard, task: str) -> list[Table]:
    """Return the confusion matrix of each system but the one that `confusion` shows."""
    names = [name for name in scoreboard.heldout.answering(task) if name != scoreboard.lead(task)]
    return [replace(confusion(scoreboard, task, name), title=name) for name in names]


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
        f"Under-triage: of the {heldout.posts[task].isin(high).sum()} posts at {high[0]} or above, the share "
        "given a level below that. The next column also counts those with no answer.",
        f"Over-triage: of the posts at {next(iter(asked.labels))}, the share given a higher level.",
        "Adjacent: of all errors, the share that is one level off.",
        *scoreboard.task_notes(task, names),
    ]
    header = ["system", "under-triage", "or no answer", "over-triage", "adjacent"]
    return scoreboard.table(f"{task}: kinds of {scoreboard.held_out} error.", header, rows, notes)


def missing(scoreboard: Scoreboard, task: str) -> Table:
    counts = {name: confusion_counts(scoreboard, task, name) for name in scoreboard.heldout.answering(task)}
    rows: list[Row] = [[Total("(all posts)"), *map(sum, next(iter(counts.values())))]]
    rows += [[scoreboard.named(name, task), *(row[-1] for row in matrix)] for name, matrix in counts.items()]
    note = "Scores leave these posts out, which flatters a system that declines the hard ones."
    header = ["system", *scoreboard.labels(task)]
    return scoreboard.table(f"{task}: posts with no answer, by true label.", header, rows, [note])


def length(scoreboard: Scoreboard, task: str) -> Table:
    heldout, names = scoreboard.heldout, scoreboard.heldout.answering(task)
    groups = errors.by_length(heldout.posts.dropna(subset=task)["post"])
    rows: list[Row] = [[Total("(posts)"), *map(len, groups.values())]]
    for name in names:
        scores = (heldout.main_score(name, task, posts) for posts in groups.values())
        rows.append(scoreboard.row(name, task, *scores))
    notes = [
        "Labels are not spread alike over lengths, which moves scores too.",
        *scoreboard.task_notes(task, names),
    ]
    caption = f"{task}: {scoreboard.held_out} {scoreboard.metric_title(task)} by the length of the post."
    return scoreboard.table(caption, ["system", *groups], rows, notes)
