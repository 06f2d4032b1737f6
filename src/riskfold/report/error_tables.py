"""The tables of where a choice task's answers go wrong."""

from riskfold.analysis import errors
from riskfold.core.codebook import ChoiceTask
from riskfold.report.board import Board, title
from riskfold.report.table import Cell, Table


def choice_task(board: Board, task: str) -> ChoiceTask:
    asked = board.codebook.tasks[task]
    assert isinstance(asked, ChoiceTask)
    return asked


def confusion_counts(board: Board, task: str, name: str) -> list[list[int]]:
    heldout = board.heldout
    return errors.confusion(
        choice_task(board, task), heldout.posts[task], heldout.answers(name, task)
    ).tolist()


def confusion(board: Board, task: str, name: str | None = None) -> Table:
    name, labels = name or board.lead(task), list(choice_task(board, task).labels)
    counts = confusion_counts(board, task, name)
    rows: list[list[Cell]] = [[label, *own] for label, own in zip(labels, counts, strict=True)]
    caption = f"{task}: out-of-fold answers of {name} (columns), by true label (rows)."
    return board.table(caption, ["true label", *labels, "no answer"], rows, [])


def triage(board: Board, task: str) -> Table:
    heldout, asked, names = board.heldout, choice_task(board, task), board.heldout.answering(task)
    high, rows = errors.high_levels(asked, board.study.tables.high_risk.get(task)), list[list[Cell]]()
    for name in names:
        shares = errors.under_triage(
            heldout.bootstrap, high, heldout.posts[task], heldout.answers(name, task)
        )
        rows.append([name, *(board.figure(share, task, name) for share in shares)])
        rows[-1] += [
            board.cell(name, task, metric) for metric in ("false_alarm_rate", "adjacent_error_share")
        ]
    notes = [
        f"Under-triage: of the {heldout.posts[task].isin(high).sum()} posts at {high[0]} or above, the share "
        "given a level below that. The next column also counts those with no answer.",
        f"False alarms: of the posts at {next(iter(asked.labels))}, the share given a higher level.",
        "Adjacent: of all errors, the share that is one level off.",
        *board.task_notes(task, names),
    ]
    header = ["system", "under-triage", "or no answer", "false alarms", "adjacent"]
    return board.table(f"{task}: kinds of out-of-fold error.", header, rows, notes)


def missing(board: Board, task: str) -> Table:
    counts = {name: confusion_counts(board, task, name) for name in board.heldout.answering(task)}
    rows: list[list[Cell]] = [["(all posts)", *map(sum, next(iter(counts.values())))]]
    rows += [[name, *(row[-1] for row in own)] for name, own in counts.items()]
    note = "Scores leave these posts out, which flatters a system that declines the hard ones."
    header = ["system", *choice_task(board, task).labels]
    return board.table(f"{task}: posts with no answer, by true label.", header, rows, [note])


def length(board: Board, task: str) -> Table:
    heldout, asked, names = board.heldout, choice_task(board, task), board.heldout.answering(task)
    gold = heldout.posts[task].dropna()
    groups = errors.by_length(heldout.posts.loc[gold.index, "post"])
    rows: list[list[Cell]] = [["(posts)", *map(len, groups.values())]]
    for name in names:
        scores = (
            heldout.bootstrap.scores(asked, gold[own], heldout.answers(name, task)) for own in groups.values()
        )
        rows.append([name, *(board.figure(own[asked.metric], task, name) for own in scores)])
    notes = [
        "Labels are not spread alike over lengths, which moves scores too.",
        *board.task_notes(task, names),
    ]
    caption = f"{task}: out-of-fold {title(asked.metric)} by the length of the post."
    return board.table(caption, ["system", *groups], rows, notes)
