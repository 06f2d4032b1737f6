"""The tables of a study's data, its compute, and its final system on further posts."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from riskfold.analysis.scores import OVERALL, SystemScores
from riskfold.combine.quoting import quote
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.report.board import ABSENT_LABEL, Board, title
from riskfold.report.table import Cell, Figure, Hours, Mark, Table

# By task and metric.
TestFigures = dict[tuple[str, str], Figure]


def data(board: Board, others: Mapping[str, pd.DataFrame]) -> Table:
    """`others` holds the unlabelled and test posts."""
    posts = board.heldout.posts
    sets = {"labelled": posts, **{f"fold {fold}": own for fold, own in posts.groupby("fold")}, **others}
    counts = [_counts(board, own) for own in sets.values()]
    names = dict.fromkeys(name for own in counts for name in own)
    rows: list[list[Cell]] = [[name, *(own.get(name) for own in counts)] for name in names]
    note = "Each fold is counted by the posts that it holds out. No user is in two folds."
    return board.table("Data and folds.", ["count", *sets], rows, [note])


def _counts(board: Board, posts: pd.DataFrame) -> dict[str, int]:
    counts = {"posts": len(posts)} | ({"users": posts["user"].nunique()} if "user" in posts else {})
    counts["median words"] = round(posts["post"].str.split().str.len().median())
    for name, task in board.codebook.tasks.items():
        if name not in posts:
            continue
        gold = posts[name].dropna()
        if isinstance(task, ChoiceTask):
            counts |= {f"{name}: {label}": int((gold == label).sum()) for label in task.labels}
        else:
            counts[f"{name}: {'phrases' if isinstance(task, SpansTask) else 'labels'}"] = sum(map(len, gold))
            counts[f"{name}: posts with none"] = sum(not own for own in gold)
        if len(gold) < len(posts):
            counts[f"{name}: not annotated"] = len(posts) - len(gold)
    return counts


def consensus(board: Board, task: str, tables: Mapping[str, pd.DataFrame]) -> Table:
    """`tables` holds the final system's predictions for each set of further posts."""
    asked, name, heldout = board.codebook.tasks[task], board.study.final[task], board.heldout
    assert isinstance(asked, SpansTask)

    def density(answers: pd.Series) -> float:
        return float(answers.dropna().map(len).astype(float).mean())

    rows: list[list[Cell]] = [
        ["gold", "labelled", density(heldout.posts[task])],
        ["one fold, out of fold", "labelled", density(heldout.answers(name, task))],
    ]
    folds = heldout.posts["fold"].nunique()
    for split, table in tables.items():
        for votes in range(1, folds + 1):
            used = " (used)" * (votes == board.study.decisions.min_votes)
            rows.append(
                [f"at least {votes} of {folds} folds{used}", split, density(quote(table, asked, votes))]
            )
    caption = f"{task}: phrases per post of {name}, by the folds that must agree."
    return board.table(caption, ["phrases", "posts", "per post"], rows, ["These are counts, not scores."])


def mark_test_scores(board: Board, scores: SystemScores, posts: int, leaks: bool) -> TestFigures:
    tasks, figures = board.codebook.tasks, {}
    short = {task for task in scores.keys() - {OVERALL} if scores[task][tasks[task].metric].n < posts}
    for task, metrics in scores.items():
        for metric, draws in metrics.items():
            fewer = not short.isdisjoint(board.codebook.composites[metric] if task == OVERALL else [task])
            figures[task, metric] = Figure.of(
                draws.estimate(), Mark.NOT_HELD_OUT * leaks, Mark.FEWER_POSTS * fewer
            )
    return figures


def on_test(board: Board, figures: TestFigures, posts: pd.DataFrame, remarks: Sequence[str]) -> Table:
    rows: list[list[Cell]] = [
        [metric if task == OVERALL else f"{task}, {title(metric)}", figure.n, figure]
        for (task, metric), figure in figures.items()
    ]
    systems = "; ".join(f"{task}: {name}" for task, name in board.study.final.items())
    notes = [*remarks, f"All folds answer together, as for the submission, consensus included ({systems})."]
    for task, name in board.study.final.items():
        is_checklist = isinstance(board.codebook.tasks[task], ChecklistTask)
        if is_checklist or task in board.study.decisions.tasks:
            notes.append(f"{task}: {board.lineup.rule(name, task).describe_on_new_posts()}.")
        if is_checklist:
            notes.append(ABSENT_LABEL)
    notes.append("No model, rule or choice of the workflow has read this file's labels.")
    caption, users = (
        f"The final system on {len(posts)} test posts.",
        f"the {posts['user'].nunique()} test users",
    )
    return board.table(caption, ["metric", "posts", "score"], rows, notes, users)


def compute(board: Board, records: Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]) -> Table:
    """`records` holds, per system, those of its jobs of training and of scoring."""
    rows: list[list[Cell]] = []
    totals = [0.0, 0.0, 0.0]
    for name, steps in records.items():
        jobs = [job for own in steps.values() for job in own]
        hours = [sum(job.get("seconds", 0) for job in steps[step]) / 3600 for step in ("train", "score")]
        on_gpu = [job for job in jobs if not job.get("device", "CPU").startswith("CPU")]
        hours.append(sum(job["seconds"] * len(job.get("processes", [job])) for job in on_gpu) / 3600)
        totals = [sum(pair) for pair in zip(totals, hours, strict=True)]
        devices = ", ".join(sorted({job.get("device", "CPU") for job in jobs}))
        rows.append([name, devices, len(jobs), *map(Hours, hours)])
    count = sum(len(own) for steps in records.values() for own in steps.values())
    rows.append(["total", None, count, *map(Hours, totals)])
    notes = [
        "Wall time of the jobs behind these results, with resumed attempts. Work that was lost or replaced, "
        "and the work of hosted models, is not counted."
    ]
    header = ["system", "device", "jobs", "training hours", "scoring hours", "GPU hours"]
    return board.table("Compute used.", header, rows, notes)
