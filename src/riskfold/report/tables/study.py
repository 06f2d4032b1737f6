"""The tables of a study's data, its compute, and how much it quotes from new posts."""

import pandas as pd

from riskfold.combine.quoting import quote
from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.core.phrases import words
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Cell, Hours, Table
from riskfold.report.text.wording import has_users

NOT_RECORDED = "not recorded"


def data(scoreboard: Scoreboard) -> Table:
    """Counts of the labelled posts, of each fold, and of the new posts."""
    posts = scoreboard.heldout.posts
    if (training := scoreboard.further.training_part) is not None:
        sets, caption, notes = {"training": training, "validation": posts}, "The parts of the data.", []
    else:
        sets = {"labelled": posts} | {f"fold {fold}": of_fold for fold, of_fold in posts.groupby("fold")}
        caption = "Data and folds."
        notes = ["Each fold is counted by the posts that it holds out."]
        if scoreboard.has_users:
            notes.append("No user is in two folds.")
    sets |= scoreboard.further.posts.items()
    counts = [_counts(scoreboard, of_set) for of_set in sets.values()]
    if not any(has_users(of_set["user"]) for of_set in sets.values() if "user" in of_set):
        counts = [{name: count for name, count in of_set.items() if name != "users"} for of_set in counts]
    names = dict.fromkeys(name for of_set in counts for name in of_set)
    rows: list[list[Cell]] = [[name, *(of_set.get(name) for of_set in counts)] for name in names]
    return scoreboard.table(caption, ["count", *sets], rows, notes)


def _counts(scoreboard: Scoreboard, posts: pd.DataFrame) -> dict[str, int]:
    counts = {"posts": len(posts)} | ({"users": posts["user"].nunique()} if "user" in posts else {})
    counts["median words"] = round(posts["post"].map(words).str.len().median())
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
    votes_used = rule.min_votes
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


def posts_cut(scoreboard: Scoreboard) -> Table:
    """How many of the posts that each system scored were longer than it reads."""
    further = scoreboard.further
    heldout = "validation" if scoreboard.study.validation else "labelled"
    header = ["system", "limit in tokens", f"of {len(scoreboard.heldout.posts)} {heldout}"]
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
