"""Columns that are no post, user or label, but travel with the posts: a forum, a date, a split."""

import pandas as pd

# No task's name holds a space.
_PREFIX = "column "


def further_role(column: str) -> str:
    """What a table of posts calls this column of the user's file."""
    return _PREFIX + column


def is_further(role: str) -> bool:
    return role.startswith(_PREFIX)


def further_columns(posts: pd.DataFrame) -> pd.DataFrame:
    """Those of these posts, under their names in the study's config."""
    return posts[list(filter(is_further, posts))].rename(columns=lambda role: role.removeprefix(_PREFIX))
