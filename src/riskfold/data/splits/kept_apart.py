"""Taking a validation part and test sets out of the labelled rows, by a column's value or date."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from riskfold.core.codebook import spelling_key
from riskfold.core.errors import Refusal, suggest
from riskfold.data.cells.dates import read_dates
from riskfold.data.corpus.rows import Rows, further_role, sample_names
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.settings import (
    PostsApart,
    TestSet,
    Validation,
)

MAX_LISTED_VALUES = 10


def split_rows(rows: Rows, apart: Mapping[str, PostsApart]) -> tuple[Rows, dict[str, Rows], list[str]]:
    """Return the remaining rows, each part's rows by its config key, and remarks for the tables.

    A test set's rows are never validation rows, so that two dates cut a corpus in three.
    """
    chosen = {key: _chosen(rows.frame, key, part) for key, part in apart.items()}
    rest = pd.Series(True, rows.frame.index)
    for key, part in apart.items():
        if isinstance(part, TestSet):
            rest &= ~chosen[key]
    remarks = []
    # A drawn post needs no value in the column to be in the training part.
    is_drawn = sample_names(rows.frame).notna()
    for key, part in apart.items():
        if isinstance(part, Validation):
            chosen[key] &= rest
            if not chosen[key].any():
                raise Refusal(f"{key}: all of these posts are in a test set.")
            rest &= ~chosen[key]
            if left_out := _unused_values(rows.frame[rest & ~is_drawn], key, part):
                remarks.append(f"{len(left_out)} post(s) are in no part of the split, and are left out.")
                rest[left_out] = False
    if not rest.any():
        raise Refusal(f"{' and '.join(apart)}: no labelled post is left to learn from.")
    parts = {key: replace(rows, frame=rows.frame[mask]) for key, mask in chosen.items()}
    return replace(rows, frame=rows.frame[rest]), parts, remarks


def may_belong_to(posts: pd.DataFrame, key: str, part: PostsApart) -> pd.Series:
    """Return whether each new post would be in a part that is chosen by a column, or has no date to tell."""
    if not part.since:
        return _values(posts, part) == spelling_key(str(part.value))
    dates = read_dates(posts[further_role(str(part.column))], f"{key}.column")
    return dates.isna() | (dates.dt.strftime("%Y-%m-%d") >= part.since.isoformat())


def _values(posts: pd.DataFrame, part: PostsApart) -> pd.Series:
    return posts[further_role(str(part.column))].fillna("").map(spelling_key)


def _listed(values: pd.Series) -> list[str]:
    return [value[:MAX_QUOTED_CHARS] for value in values.value_counts().index[:MAX_LISTED_VALUES]]


def _chosen(posts: pd.DataFrame, key: str, part: PostsApart) -> pd.Series:
    if part.since:
        dates = read_dates(posts[further_role(str(part.column))], f"{key}.column")
        if undated := int(dates.isna().sum()):
            raise Refusal(f"{key}.column: {undated} post(s) have no date, and so belong to no part.")
        if dates.max().date() < part.since:
            raise Refusal(f"{key}.since: the latest post is of {dates.max().date()}.")
        return dates.dt.date >= part.since
    return _having(_values(posts, part), str(part.value), f"{key}.value")


def _having(values: pd.Series, wanted: str, key: str) -> pd.Series:
    if not (found := values == spelling_key(wanted)).any():
        raise Refusal(f"{key}: no post has the value {wanted!r}; {suggest(wanted, _listed(values))}")
    return found


def _unused_values(rest: pd.DataFrame, key: str, part: Validation) -> list[str]:
    """Return the ids of remaining rows that are not for training. Refuse if that is unclear."""
    if part.value is None:
        return []
    values = _values(rest, part)
    if part.training is not None:
        return list(values.index[~_having(values, part.training, f"{key}.training")])
    if values.nunique() > 1:
        raise Refusal(
            f"{key}: the other posts have several values in {part.column!r}: "
            f"{', '.join(map(repr, _listed(values)))}. Name that of the training part as {key}.training, "
            "or the others under tests."
        )
    return []
