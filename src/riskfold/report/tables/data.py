"""The tables that count a study's posts."""

import pandas as pd

from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.core.phrases import words
from riskfold.core.timelines import cases
from riskfold.data.splits.unscored import is_chosen
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import NOT_RECORDED, Row, Table
from riskfold.report.wording import has_users


def data(scoreboard: Scoreboard) -> Table:
    """Build the table that counts the labelled posts, each fold, and the new posts."""
    posts = scoreboard.heldout.posts
    if (training := scoreboard.further.training_part) is not None:
        sets, caption, notes = (
            {"training": training, "validation": posts},
            "Size and label counts of each data set.",
            [],
        )
    else:
        sets = {"labelled": posts} | {f"fold {fold}": of_fold for fold, of_fold in posts.groupby("fold")}
        caption = "Size and label counts of each data set and cross-validation fold."
        notes = ["The column of a fold counts the posts that were held out in it."]
        if scoreboard.has_users:
            notes.append("All posts of a user are in the same fold.")
    sets |= scoreboard.further.posts.items()
    counts = [_counts(scoreboard, of_set) for of_set in sets.values()]
    if not any(has_users(of_set["user"]) for of_set in sets.values() if "user" in of_set):
        counts = [{name: count for name, count in of_set.items() if name != "users"} for of_set in counts]
    names = dict.fromkeys(name for of_set in counts for name in of_set)
    rows: list[Row] = [[name, *(of_set.get(name) for of_set in counts)] for name in names]
    return scoreboard.table(caption, ["count", *sets], rows, notes)


def _counts(scoreboard: Scoreboard, posts: pd.DataFrame) -> dict[str, int]:
    counts = {"posts": len(posts)} | ({"users": posts["user"].nunique()} if "user" in posts else {})
    counts["median words"] = round(posts["post"].map(words).str.len().median())
    if (chosen := is_chosen(posts)).any():
        counts["selected by active learning (not counted below)"] = int(chosen.sum())
        posts = posts[~chosen]
    for name, task in scoreboard.codebook.tasks.items():
        if name not in posts:
            continue
        of_task = cases(posts, task)[name]
        gold, of_users = of_task.dropna(), " (users)" * (task.unit == "user")
        if isinstance(task, ChoiceTask):
            counts |= {f"{name}: {label}{of_users}": int((gold == label).sum()) for label in task.labels}
        else:
            counts[f"{name}: {'phrases' if isinstance(task, SpansTask) else 'labels'}"] = sum(map(len, gold))
            counts[f"{name}: {task.unit}s with none"] = sum(not answer for answer in gold)
        if len(gold) < len(of_task):
            counts[f"{name}: not annotated{of_users}"] = len(of_task) - len(gold)
    return counts


def posts_cut(scoreboard: Scoreboard) -> Table:
    """Build the table of how many posts were truncated to each system's length limit."""
    further = scoreboard.further
    heldout = "validation" if scoreboard.study.validation else "labelled"
    header = ["system", "limit in tokens", f"of {len(scoreboard.heldout.posts)} {heldout}"]
    header += [f"of {len(posts)} {split}" for split, posts in further.posts.items()]
    rows: list[Row] = []
    for name, counts in further.posts_cut.items():
        shown = {split: NOT_RECORDED if count is None else count for split, count in counts.items()}
        limit = scoreboard.lineup.pretrained[name].max_post_tokens
        rows.append([name, limit, shown["heldout"], *map(shown.get, further.posts)])
    notes = ["A system reads only the start of a truncated post, and cannot extract evidence from the rest."]
    if any(None in counts.values() for counts in further.posts_cut.values()):
        notes.append(f"“{NOT_RECORDED.capitalize()}” means that the jobs for these posts stored no count.")
    return scoreboard.table(
        "Number of posts that were truncated to each system's length limit.", header, rows, notes
    )
