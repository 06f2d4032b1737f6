"""Columns that are no post, user or label, but travel with the posts: a forum, a date, a split."""

import pandas as pd

# No task's name holds a space.
_PREFIX = "column "


def further_role(column: str) -> str:
    """Return the name that this column of the user's file has in a table of posts."""
    return _PREFIX + column


def is_further(role: str) -> bool:
    return role.startswith(_PREFIX)


def further_columns(posts: pd.DataFrame) -> pd.DataFrame:
    """Return the posts' further columns, under their names in the study's config."""
    return posts[list(filter(is_further, posts))].rename(columns=lambda role: role.removeprefix(_PREFIX))
