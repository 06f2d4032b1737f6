"""What a labelled file holds, and what in it could bias a result. It quotes no post and no user."""

from collections import Counter
from typing import Any

import pandas as pd

from riskfold.core.codebook import ChoiceTask, Codebook, LabelledTask, SpansTask
from riskfold.core.phrases import PhraseFinder, phrase_key
from riskfold.data.read import Rows


def audit(rows: Rows, codebook: Codebook) -> dict[str, Any]:
    posts = rows.frame
    warnings = []
    if not rows.has_ids:
        warnings.append("There is no id column, so rows are numbered from 1 in the order of the file.")
    if not rows.has_users:
        likely = rows.unused_like("user", "username", "userid", "author", "writer", "subject")
        warnings.append(
            "There is no user column, so each post is its own group: "
            "one writer's posts can fall on both sides of a fold."
            + (f" If {likely!r} names the writer, map user to it." if likely else "")
        )
    if rows.dropped:
        warnings.append(f"{len(rows.dropped)} bad row(s) were dropped.")
    warnings += _duplicate_warnings(posts)

    tasks: dict[str, Any] = {}
    for name, task in codebook.tasks.items():
        if name not in posts:
            continue
        if isinstance(task, SpansTask):
            tasks[name] = _count_phrases(posts["post"], posts[name])
            if lost := tasks[name]["unlocated"]:
                warnings.append(
                    f"{name}: {lost} phrase(s) are not in their post; they are scored, not taught."
                )
        else:
            tasks[name] = {"labels": _count_labels(posts[name], task)}
            warnings += _label_warnings(name, task, posts)
    return {
        "posts": len(posts),
        "users": posts["user"].nunique(),
        "tasks": tasks,
        "dropped": rows.dropped,
        "warnings": warnings,
    }


def _count_labels(answers: pd.Series, task: LabelledTask) -> dict[str, int]:
    counts = Counter(answers if isinstance(task, ChoiceTask) else answers.explode())
    return {label: counts[label] for label in task.labels}


def _count_phrases(posts: pd.Series, answers: pd.Series) -> dict[str, int]:
    inexact = unlocated = 0
    for post, phrases in zip(posts, answers, strict=True):
        finder = PhraseFinder(post)
        for phrase in phrases:
            inexact += phrase not in post
            unlocated += not finder.find(phrase, fuzzy=True)
    return {
        "phrases": sum(map(len, answers)),
        "posts_without": sum(not phrases for phrases in answers),
        "not_verbatim": inexact,
        "unlocated": unlocated,
    }


def _label_warnings(name: str, task: LabelledTask, posts: pd.DataFrame) -> list[str]:
    def absent(answers: pd.Series) -> set[str]:
        return {label for label, count in _count_labels(answers, task).items() if not count}

    warnings = []
    if unused := absent(posts[name]):
        warnings.append(f"{name}: no post has the label(s) {', '.join(sorted(unused))}.")
    if "fold" in posts:
        lacking = (
            set().union(*(absent(answers) for _, answers in posts[name].groupby(posts["fold"]))) - unused
        )
        if lacking:
            warnings.append(f"{name}: some fold holds out no post with {', '.join(sorted(lacking))}.")
    return warnings


def _duplicate_warnings(posts: pd.DataFrame) -> list[str]:
    texts = posts["post"].map(phrase_key)
    repeated = texts.duplicated(keep=False)
    if not repeated.any():
        return []
    copies = posts[repeated].groupby(texts[repeated])
    warning = f"{copies.ngroups} text(s) occur more than once"
    warning += f", {(copies['user'].nunique() > 1).sum()} of them under different users"
    if "fold" in posts:
        warning += f" and {(copies['fold'].nunique() > 1).sum()} in different folds"
    return [warning + "."]
