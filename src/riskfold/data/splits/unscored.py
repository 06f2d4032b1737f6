"""Labelled posts that models learn from, but on which no score, rule or stack may rest."""

from collections.abc import Iterable

import pandas as pd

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


def without_labels(posts: pd.DataFrame, tasks: Iterable[str], hidden: pd.Series) -> pd.DataFrame:
    """Mark the `hidden` posts as not annotated."""
    if not hidden.any():
        return posts
    labelled = filter(posts.__contains__, tasks)
    return posts.assign(**{task: posts[task].astype(object).where(~hidden, None) for task in labelled})


def with_scored_labels(posts: pd.DataFrame, tasks: Iterable[str]) -> pd.DataFrame:
    """Keep only the labels that scores and rules may rest on."""
    return without_labels(posts, tasks, is_seen(posts) | is_chosen(posts))
