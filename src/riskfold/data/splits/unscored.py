"""Labelled posts that models learn from, but on which no score, rule or stack may rest."""

from collections.abc import Mapping

import pandas as pd

from riskfold.core.codebook import Task

# Flags in a stored table of posts. No task's name holds a space.
SEEN, CHOSEN = "seen in training", "chosen by a model"


def with_flag(posts: pd.DataFrame, flag: str, row_ids: pd.Index) -> pd.DataFrame:
    """Flag these posts. If there are none, the table and its digest do not change."""
    return posts.assign(**{flag: posts.index.isin(row_ids)}) if len(row_ids) else posts


def is_seen(posts: pd.DataFrame) -> pd.Series:
    """Return whether each post has a copy among those that its model learnt from."""
    return posts.get(SEEN, pd.Series(False, posts.index))


def is_chosen(posts: pd.DataFrame) -> pd.Series:
    """Return whether a model's answer got each post annotated, so that it is no random one."""
    return posts.get(CHOSEN, pd.Series(False, posts.index))


def mostly(posts: pd.DataFrame, is_flagged: pd.Series) -> pd.Series:
    """Return for each post whether most of its user's text is flagged."""
    lengths = posts["post"].map(len)
    return lengths.where(is_flagged, -lengths).groupby(posts["user"]).transform("sum") > 0


def without_labels(posts: pd.DataFrame, tasks: Mapping[str, Task], hidden: pd.Series) -> pd.DataFrame:
    """Mark the `hidden` posts as not annotated, and the users who wrote little else."""
    if not hidden.any():
        return posts
    masks = {
        name: mostly(posts, hidden) if task.unit == "user" else hidden
        for name, task in tasks.items()
        if name in posts
    }
    return posts.assign(
        **{name: posts[name].astype(object).where(~mask, None) for name, mask in masks.items()}
    )


def with_scored_labels(posts: pd.DataFrame, tasks: Mapping[str, Task]) -> pd.DataFrame:
    """Keep only the labels that scores and rules may rest on."""
    return without_labels(posts, tasks, is_seen(posts) | is_chosen(posts))


def with_copies_flagged(
    posts: pd.DataFrame, copies: pd.Index, tasks: Mapping[str, Task], part: str, relation: str
) -> tuple[pd.DataFrame, list[str]]:
    """Flag the copies that leave some score, and say so: "3 of the 9 `part` posts `relation`, and ..."."""
    units, remarks = {task.unit for name, task in tasks.items() if name in posts}, []
    if units != {"user"} and len(copies):
        scores = "the scores of single posts" if "user" in units else "the scores"
        remarks.append(
            f"{len(copies)} of the {len(posts)} {part} posts {relation}, and are left out of {scores}."
        )
    if "user" in units and len(copies):
        of_users = posts[mostly(posts, posts.index.to_series().isin(copies))]
        if count := of_users["user"].nunique():
            remarks.append(
                f"{count} of the {posts['user'].nunique()} {part} users are left out of the scores of users: "
                f"most of their text is in posts that {relation}."
            )
        copies = copies.intersection(of_users.index) if units == {"user"} else copies
    return with_flag(posts, SEEN, copies), remarks
