"""A timeline is all of one user's posts, in order.

For a task of users, the id of a user's last post stands for the user. Only that post has the label and the
prediction, so whatever counts annotated posts counts users.
"""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from riskfold.core.codebook import Task
from riskfold.core.phrases import text_key

# Columns of a table of posts that has timelines: a post's place in its own, and whether a file's `order`
# gave the places. No task's name holds a space.
PLACE, IS_ORDERED = "place in timeline", "timeline is ordered"
# Each holds row ids.
Timelines = Sequence[Sequence[str]]


def timelines_of(posts: pd.DataFrame) -> list[list[str]]:
    """Return the users' timelines, in an order that their names do not change. Some tables have none."""
    if PLACE not in posts:
        return []
    by_user: dict[int, list[str]] = {}
    for row_id, user in posts.sort_values(PLACE)["user"].items():
        by_user.setdefault(user, []).append(row_id)
    return sorted(by_user.values(), key=lambda timeline: timeline[-1])


def timeline_columns(posts: pd.DataFrame) -> list[str]:
    """Return the columns that a copy of these posts needs for its timelines."""
    return [name for name in ("user", PLACE, IS_ORDERED) if PLACE in posts and name in posts]


def is_last(posts: pd.DataFrame) -> pd.Series:
    return posts[PLACE] == posts.groupby("user")[PLACE].transform("max")


def last_post_ids(timelines: Timelines) -> dict[str, str]:
    """Return for each post the id that stands for its user."""
    return {row_id: timeline[-1] for timeline in timelines for row_id in timeline}


def on_every_post(of_users: pd.Series, posts: pd.DataFrame) -> pd.Series:
    """Repeat what stands on each user's last post on all their posts."""
    last_ids, known = last_post_ids(timelines_of(posts)), of_users.dropna().to_dict()
    return pd.Series([known.get(last_ids[row_id]) for row_id in posts.index], posts.index, object)


def cases(posts: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Return the rows that can have an answer to the task: all posts, or one for each user."""
    return posts[is_last(posts)] if task.unit == "user" and PLACE in posts else posts


def texts_of_cases(posts: Mapping[str, str], timelines: Timelines, task: Task) -> Mapping[str, str]:
    """Return a text for each case. A user's is the same whatever the ids and the order of their posts."""
    if task.unit == "post":
        return posts
    return {timeline[-1]: min(text_key(posts[row_id]) for row_id in timeline) for timeline in timelines}


def annotated_timelines(posts: pd.DataFrame, task: str) -> list[list[str]]:
    is_annotated = posts[task].notna().to_dict()
    return [timeline for timeline in timelines_of(posts) if is_annotated[timeline[-1]]]


def with_labels_on_last_posts(posts: pd.DataFrame, tasks: Iterable[str]) -> pd.DataFrame:
    """Move each user's label to their last post, from whichever posts have it."""
    moved = {}
    for task in filter(posts.__contains__, tasks):
        labelled = posts.dropna(subset=task)
        labels = dict(zip(labelled["user"], labelled[task], strict=True))
        users = posts["user"][is_last(posts)]
        of_last = dict(zip(users.index, map(labels.get, users), strict=True))
        moved[task] = pd.Series(map(of_last.get, posts.index), posts.index, object)
    return posts.assign(**moved)
