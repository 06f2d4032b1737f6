"""The posts that a study keeps apart from training: a file of their own, or rows of the labelled files."""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import (
    AfterValidator,
    BeforeValidator,
    SerializerFunctionWrapHandler,
    WrapSerializer,
    model_validator,
)

from riskfold.core.codebook import spelling_key
from riskfold.core.errors import Refusal, suggest
from riskfold.core.sources import check_home
from riskfold.data.cells.answers import MAX_QUOTED_CHARS
from riskfold.data.cells.dates import read_dates
from riskfold.data.corpus.further_columns import further_role
from riskfold.data.corpus.rows import Rows
from riskfold.data.settings import LabelledFile

MAX_LISTED_VALUES = 10


class PostsApart(LabelledFile):
    """Labelled posts that no model learns from. A file takes all the keys of a labelled file."""

    file: Annotated[str, AfterValidator(check_home)] = ""
    # In place of a file: the labelled rows that have this value in this column, or a date from this day on.
    column: str | None = None
    value: str | None = None
    since: datetime.date | None = None

    @model_validator(mode="after")
    def _is_a_file_or_rows(self) -> Self:
        if bool(self.file) == bool(self.column):
            raise ValueError("give either `file`, or `column` with `value` or `since`")
        if self.column and (self.value is None) == (self.since is None):
            raise ValueError("`column` needs either `value` or `since`")
        if self.file and (self.value is not None or self.since):
            raise ValueError(
                "`value` and `since` choose rows of the labelled files: give `column`, not `file`"
            )
        if self.column and (keys := self.model_fields_set & LabelledFile.model_fields.keys()):
            raise ValueError(f"these rows are read as the labelled files are, so leave out `{min(keys)}`")
        return self


class Validation(PostsApart):
    """The validation part of an official split."""

    # With `value`: that of the training part, if the column has values that the study does not use.
    training: str | None = None

    @model_validator(mode="after")
    def _training_needs_a_value(self) -> Self:
        if self.training is not None and self.value is None:
            raise ValueError("`training` is a value of the split column, so it needs `column` and `value`")
        return self


class TestSet(PostsApart):
    """Posts that are only scored."""

    __test__ = False  # pytest would take it for a group of tests

    # The systems and ensembles that answer them, beside the final system.
    systems: list[str] | None = None


def _mapping_from_path(raw: Any) -> Any:
    return {"file": raw} if isinstance(raw, str) else raw


def _path_where_possible(posts: PostsApart, dump: SerializerFunctionWrapHandler) -> Any:
    return posts.file if posts.model_fields_set == {"file"} else dump(posts)


_OrPath = BeforeValidator(_mapping_from_path), WrapSerializer(_path_where_possible)
ValidationOrPath = Annotated[Validation, *_OrPath]
TestSetOrPath = Annotated[TestSet, *_OrPath]
# `--config test=` switches it off.
BlankIsNone = BeforeValidator(lambda raw: raw or None)


def split_rows(rows: Rows, apart: Mapping[str, PostsApart]) -> tuple[Rows, dict[str, Rows], list[str]]:
    """The rest of the rows, those of each part by its config key, and what the tables must say.

    A test set's rows are never validation rows, so that two dates cut a corpus in three.
    """
    chosen = {key: _chosen(rows.frame, key, part) for key, part in apart.items()}
    rest = pd.Series(True, rows.frame.index)
    for key, part in apart.items():
        if isinstance(part, TestSet):
            rest &= ~chosen[key]
    remarks = []
    for key, part in apart.items():
        if isinstance(part, Validation):
            chosen[key] &= rest
            if not chosen[key].any():
                raise Refusal(f"{key}: all of these posts are in a test set.")
            rest &= ~chosen[key]
            if left_out := _unused_values(rows.frame[rest], key, part):
                remarks.append(f"{len(left_out)} post(s) are in no part of the split, and are left out.")
                rest[left_out] = False
    if not rest.any():
        raise Refusal(f"{' and '.join(apart)}: no labelled post is left to learn from.")
    parts = {key: replace(rows, frame=rows.frame[mask]) for key, mask in chosen.items()}
    return replace(rows, frame=rows.frame[rest]), parts, remarks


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
    """The ids of the remaining rows that are not for training. A test part must not become so unasked."""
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
