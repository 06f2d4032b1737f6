"""The tables that show `metrics.parquet`."""

import pandas as pd

from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.scores import OVERALL, seed_rows
from riskfold.core.codebook import SpansTask
from riskfold.report.board import Board, title
from riskfold.report.table import Cell, Figure, Mark, Table
from riskfold.study.lineup import FINAL
from riskfold.study.publishing import Published
from riskfold.study.publishing_checks import own_file_row

SEVERAL_MIXES = "several mixes"
OWN_USERS = "the users behind each row"
SEED_NOTE = "SD: the standard deviation over seeds. The mean's interval holds for these seeds."
OWN_FILE_NOTE = "Own file: all posts of the imported file, against the labels in that file."


def _place(board: Board, name: str) -> tuple[str, str]:
    """The row and column of a system or ensemble."""
    systems = board.lineup.all_systems
    if name in systems:
        return board.lineup.rows[name], systems[name].entry.mix
    mixes = {systems[member].entry.mix for member in board.lineup.members(name)}
    return f"{name} (ensemble)", mixes.pop() if len(mixes) == 1 else SEVERAL_MIXES


def _seed_groups(board: Board, task: str) -> list[list[str]]:
    return [seeds for seeds in board.lineup.seed_groups if (seed_rows(seeds[0])[0], task) in board.scores]


def by_backbone_and_mix(board: Board, task: str) -> Table:
    metric, notes = board.codebook.tasks[task].metric, board.task_notes(task, board.heldout.answering(task))
    cells = {_place(board, name): name for name in board.listed(task)}
    for seeds in _seed_groups(board, task):
        row, mix = _place(board, seeds[0])
        for what, name in zip(("mean", "SD"), seed_rows(seeds[0]), strict=True):
            cells[f"{row}, {what} of {len(seeds)} seeds", mix] = name
        notes.append(SEED_NOTE)
    row_names, mixes = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    columns: list[tuple[str, str, str]] = [(mix, mix, metric) for mix in mixes]
    if isinstance(board.codebook.tasks[task], SpansTask):
        columns += [(f"{mix} (words)", mix, "words_per_phrase") for mix in mixes]
        notes.append("Words: the mean length of a predicted phrase. The score favours short ones.")

    def cell(row: str, mix: str, shown: str) -> Cell:
        return board.cell(cells[row, mix], task, shown) if (row, mix) in cells else None

    rows = [[row, *(cell(row, mix, shown) for _, mix, shown in columns)] for row in row_names]
    caption = (
        f"{task}: out-of-fold {title(metric)} on {board.labelled(task)} posts, by backbone and task mix."
    )
    return board.table(caption, ["backbone", *(name for name, _, _ in columns)], rows, notes)


def details(board: Board, task: str) -> Table:
    answering = board.heldout.answering(task)
    metrics, notes = list(board.scores[answering[0], task]), board.task_notes(task, answering)
    own_files = [row for row in map(own_file_row, answering) if (row, task) in board.scores]
    seeds = [row for group in _seed_groups(board, task) for row in seed_rows(group[0])]
    notes += [OWN_FILE_NOTE] * bool(own_files) + [SEED_NOTE] * bool(seeds)
    rows: list[list[Cell]] = [
        [
            name,
            board.main(name, task).n if (name, task) in board.scores else None,
            *(board.cell(name, task, metric) for metric in metrics),
        ]
        for name in [*board.listed(task), *own_files, *seeds]
    ]
    return board.table(
        f"{task}: every out-of-fold score.",
        ["system", "posts", *map(title, metrics)],
        rows,
        notes,
        OWN_USERS * bool(own_files),
    )


def _headline(board: Board, caption: str, systems: dict[str, str], notes: list[str]) -> Table:
    rows: list[list[Cell]] = []
    for name, system in systems.items():
        task = board.codebook.tasks[name]
        rows.append(
            [
                name,
                system,
                title(task.metric),
                board.main(system, name).n,
                board.cell(system, name, task.metric),
            ]
        )
        notes += board.task_notes(name, [system])
        if isinstance(task, SpansTask):
            notes.append(f"The {name} row scores single folds: their consensus has no out-of-fold score.")
    for name, score in board.scores.get((FINAL, OVERALL), {}).items():
        rows.append([name, None, "weighted mean", score.n, board.cell(FINAL, OVERALL, name)])
    return board.table(caption, ["task", "system", "metric", "posts", "score"], rows, notes)


def final(board: Board) -> Table:
    systems = {task: board.study.final[task] for task in board.codebook.tasks if task in board.study.final}
    note = "If these systems were chosen by their scores on these same folds, the figures are optimistic."
    return _headline(board, "The final system: out-of-fold scores.", systems, [note])


def best(board: Board) -> Table:
    """The headline of a study that names no final system."""
    systems = {task: board.best(task) for task in board.lineup.tasks}
    return _headline(board, "The best system of each task: out-of-fold scores.", systems, [])


def published(board: Board, task: str) -> Table:
    source = board.study.published[task]
    rows: list[list[Cell]] = []
    for name, scores in source.scores.items():
        ensemble = board.study.ensembles.get(name)
        marks = Mark.NOT_HELD_OUT * bool(ensemble and not ensemble.is_held_out)
        for metric, value in scores.items():
            if name in board.lineup.tasks_of and (name, task) not in board.scores:
                continue
            same = None if (name, task) not in board.scores else _same_counts(board, source, name, task)
            data = {None: None, True: "same counts", False: "not comparable"}[same]
            theirs = Figure.of(Estimate(value), marks)
            rows.append([name, title(metric), board.cell(name, task, metric), theirs, data])
    notes = [
        f"Published: copied from {source.source}, not computed here.",
        "Not comparable: our data differs from theirs in its counts of posts, users or labels. "
        "With the same counts, folds, prompts and scorer may still differ.",
        *board.task_notes(task, [name for name in board.heldout.answering(task) if name in source.scores]),
    ]
    own_files = not source.scores.keys() <= board.lineup.all_tasks_of.keys()
    notes += [OWN_FILE_NOTE] * own_files
    header = ["system", "metric", "ours", "published", "data"]
    return board.table(
        f"{task}: our scores beside published ones.", header, rows, notes, OWN_USERS * own_files
    )


def _same_counts(board: Board, source: Published, name: str, task: str) -> bool:
    if board.main(name, task).n != source.posts_of(name):
        return False
    posts: pd.DataFrame = board.heldout.posts
    labels = posts[task].explode().value_counts()
    same_labels = all(labels.get(label, 0) == count for label, count in source.labels.items())
    is_own_file = name not in board.lineup.tasks_of
    return is_own_file or (same_labels and source.users in (None, posts["user"].nunique()))
