"""The tables of a study's data, its compute, and its final system on further posts."""

import pandas as pd

from riskfold.analysis.scores import OVERALL
from riskfold.combine.quoting import quote
from riskfold.combine.rules.votes import Votes
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.report.scoreboard import ABSENT_LABEL, Scoreboard, title
from riskfold.report.table import Cell, Hours, Mark, MarkedScore, Table, mark_if

NOT_RECORDED = "not recorded"


def data(scoreboard: Scoreboard) -> Table:
    """Counts of the labelled posts, of each fold, and of the new posts."""
    posts = scoreboard.heldout.posts
    sets = {"labelled": posts} | {f"fold {fold}": of_fold for fold, of_fold in posts.groupby("fold")}
    sets |= scoreboard.further.posts.items()
    counts = [_counts(scoreboard, of_set) for of_set in sets.values()]
    names = dict.fromkeys(name for of_set in counts for name in of_set)
    rows: list[list[Cell]] = [[name, *(of_set.get(name) for of_set in counts)] for name in names]
    note = "Each fold is counted by the posts that it holds out. No user is in two folds."
    return scoreboard.table("Data and folds.", ["count", *sets], rows, [note])


def _counts(scoreboard: Scoreboard, posts: pd.DataFrame) -> dict[str, int]:
    counts = {"posts": len(posts)} | ({"users": posts["user"].nunique()} if "user" in posts else {})
    counts["median words"] = round(posts["post"].str.split().str.len().median())
    for name, task in scoreboard.codebook.tasks.items():
        if name not in posts:
            continue
        gold = posts[name].dropna()
        if isinstance(task, ChoiceTask):
            counts |= {f"{name}: {label}": int((gold == label).sum()) for label in task.labels}
        else:
            counts[f"{name}: {'phrases' if isinstance(task, SpansTask) else 'labels'}"] = sum(map(len, gold))
            counts[f"{name}: posts with none"] = sum(not answer for answer in gold)
        if len(gold) < len(posts):
            counts[f"{name}: not annotated"] = len(posts) - len(gold)
    return counts


def consensus(scoreboard: Scoreboard, task: str) -> Table:
    """How much the final system quotes from new posts, by its rule and by any number of votes."""
    asked, name, heldout = scoreboard.codebook.tasks[task], scoreboard.study.final[task], scoreboard.heldout
    assert isinstance(asked, SpansTask)

    def density(answers: pd.Series) -> float:
        return float(answers.dropna().map(len).astype(float).mean())

    rows: list[list[Cell]] = [
        ["gold", "labelled", density(heldout.posts[task])],
        ["one fold, out of fold", "labelled", density(heldout.answers(name, task))],
    ]
    folds = heldout.posts["fold"].nunique()
    further, rule = scoreboard.further, scoreboard.lineup.rule(name, task)
    votes_used = rule.shared.min_votes if rule.name == Votes.name else None
    for split in further.posts:
        table = further.predictions(name, split, task)
        for votes in range(1, folds + 1):
            used = " (used)" if votes == votes_used else ""
            rows.append(
                [f"at least {votes} of {folds} folds{used}", split, density(quote(table, asked, votes))]
            )
        if votes_used is None:
            rows.append([f"{rule.title} (used)", split, density(further.final_answers(split)[task])])
    caption = f"{task}: phrases per post of {name}, by the folds that must agree."
    return scoreboard.table(
        caption, ["phrases", "posts", "per post"], rows, ["These are counts, not scores."]
    )


def scores_on_test(scoreboard: Scoreboard) -> dict[tuple[str, str], MarkedScore]:
    """The final system's scores on the test file, by task and metric. Empty if there is no such file."""
    further, codebook = scoreboard.further, scoreboard.codebook
    scores, marked = further.test_scores, {}
    short = {
        task
        for task in scores.keys() - {OVERALL}
        if scores[task][codebook.tasks[task].metric].n < len(further.posts["test"])
    }
    leaked = mark_if(bool(further.test_leaks), Mark.NOT_HELD_OUT)
    for task, metrics in scores.items():
        for metric, draws in metrics.items():
            fewer = not short.isdisjoint(codebook.composites[metric] if task == OVERALL else [task])
            marked[task, metric] = MarkedScore.of(draws.estimate(), leaked, mark_if(fewer, Mark.FEWER_POSTS))
    return marked


def on_test(scoreboard: Scoreboard) -> Table:
    further = scoreboard.further
    posts, remarks = further.posts["test"], [*further.test_leaks, *further.test_remarks]
    rows: list[list[Cell]] = [
        [metric if task == OVERALL else f"{task}, {title(metric)}", score.n, score]
        for (task, metric), score in scores_on_test(scoreboard).items()
    ]
    systems = "; ".join(f"{task}: {name}" for task, name in scoreboard.study.final.items())
    notes = [*remarks, f"All folds answer together, as for the submission, consensus included ({systems})."]
    for task, name in scoreboard.study.final.items():
        is_checklist = isinstance(scoreboard.codebook.tasks[task], ChecklistTask)
        rule = scoreboard.lineup.rule(name, task)
        if rule.learns or task in scoreboard.study.decisions.tasks:
            notes.append(f"{task}: {rule.describe_on_new_posts()}.")
        if is_checklist:
            notes.append(ABSENT_LABEL)
    notes.append("No model, rule or choice of the workflow has read this file's labels.")
    caption, users = (
        f"The final system on {len(posts)} test posts.",
        f"the {posts['user'].nunique()} test users",
    )
    return scoreboard.table(caption, ["metric", "posts", "score"], rows, notes, users)


def posts_cut(scoreboard: Scoreboard) -> Table:
    """How many of the posts that each system scored were longer than it reads."""
    further = scoreboard.further
    header = ["system", "limit in tokens", f"of {len(scoreboard.heldout.posts)} labelled"]
    header += [f"of {len(posts)} {split}" for split, posts in further.posts.items()]
    rows: list[list[Cell]] = []
    for name, counts in further.posts_cut.items():
        shown = {split: NOT_RECORDED if count is None else count for split, count in counts.items()}
        limit = scoreboard.lineup.pretrained[name].max_post_tokens
        rows.append([name, limit, shown["heldout"], *map(shown.get, further.posts)])
    notes = ["A system reads only the start of such a post, and can quote nothing from the rest."]
    if any(None in counts.values() for counts in further.posts_cut.values()):
        notes.append(f"{NOT_RECORDED.capitalize()}: the jobs that scored these posts stored no count.")
    return scoreboard.table("Posts that were cut to a system's length limit.", header, rows, notes)


def compute(scoreboard: Scoreboard) -> Table:
    """Each system's jobs and hours."""
    records = scoreboard.further.job_records
    rows: list[list[Cell]] = []
    totals = [0.0, 0.0, 0.0]
    for name, steps in records.items():
        jobs = [job for of_step in steps.values() for job in of_step]
        hours = [sum(job.get("seconds", 0) for job in steps[step]) / 3600 for step in ("train", "score")]
        on_gpu = [job for job in jobs if not job.get("device", "CPU").startswith("CPU")]
        hours.append(sum(job["seconds"] * len(job.get("processes", [job])) for job in on_gpu) / 3600)
        totals = [sum(pair) for pair in zip(totals, hours, strict=True)]
        devices = ", ".join(sorted({job.get("device", "CPU") for job in jobs}))
        rows.append([name, devices, len(jobs), *map(Hours, hours)])
    count = sum(len(of_step) for steps in records.values() for of_step in steps.values())
    rows.append(["total", None, count, *map(Hours, totals)])
    notes = [
        "Wall time of the jobs behind these results, with resumed attempts. Work that was lost or replaced, "
        "and the work of hosted models, is not counted."
    ]
    header = ["system", "device", "jobs", "training hours", "scoring hours", "GPU hours"]
    return scoreboard.table("Compute used.", header, rows, notes)
