"""The config keys of a study's files, folds, validation part and test sets."""

import datetime
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    WrapSerializer,
    model_validator,
)

from riskfold.core.limits import MAX_FOLDS
from riskfold.core.reading import Reading, reading_field
from riskfold.core.schema import Settings
from riskfold.core.sources import Download, OptionalPath, check_home


class LabelledFile(Settings):
    """The [labelled posts](data.md): one file or a list, each given as a path or with these keys."""

    file: Annotated[str, Field(min_length=1), AfterValidator(check_home)]
    """The file's path."""
    download: Download | None = None
    columns: dict[str, str | None] = {}
    """Like `data.columns`, for this file only; a `CHECKLIST.LABEL` can have its own column too. Use `null`
    for a column that the file lacks.
    """
    values: dict[str, Annotated[dict[str, str], Field(min_length=1)]] = {}
    """Recodes cells as labels, as in `risk: {0: Low, 1: High}`."""
    reading: Reading = reading_field()

    def path(self, folder: str | None = None) -> Path:
        """Return the file's path: as written, or under its name in `folder`."""
        path = Path(self.file).expanduser()
        return Path(folder).expanduser() / path.name if folder else path


class AnnotatorFile(Settings):
    """A list of annotators' files, for measuring [agreement](annotation.md#agreement-between-annotators)."""

    file: Annotated[str, Field(min_length=1), AfterValidator(check_home)]
    """One annotator's labels, or an export with several annotators."""
    columns: dict[str, str] = {}
    """Like `data.columns`, which does not apply to this file."""

    @property
    def path(self) -> Path:
        return Path(self.file).expanduser()

    def same_file(self, other: "AnnotatorFile") -> bool:
        return self.path.resolve() == other.path.resolve()


def _list_of_files(files: Any) -> Any:
    """Return a list of mappings, from one item or several, each a path or a mapping."""
    if isinstance(files, str) and files.startswith(("[", "{")):
        # `--config labelled=[a.csv,b.csv]` reaches riskfold's commands as text. Snakemake reads it so.
        with suppress(yaml.YAMLError):
            files = yaml.load(files, yaml.BaseLoader)
    if not files:
        return []
    items = files if isinstance(files, list) else [files]
    return [item if isinstance(item, dict | Settings) else {"file": item} for item in items]


def _plain_where_possible(files: list[LabelledFile], dump: SerializerFunctionWrapHandler) -> Any:
    """Dump no file as None and one plain file as its path: a stored plan is named by its content."""
    if len(files) == 1 and files[0].model_fields_set == {"file"}:
        return files[0].file
    return dump(files) or None


LabelledFiles = Annotated[
    list[LabelledFile], BeforeValidator(_list_of_files), WrapSerializer(_plain_where_possible)
]
AnnotatorFiles = Annotated[list[AnnotatorFile], BeforeValidator(_list_of_files)]
Join = Literal["row_id", "post", "position", "user"]


class Data(Settings):
    """How the study's data files are read."""

    columns: dict[str, str] = {}
    """Maps `row_id`, `user`, `post`, `order` or a task to its column, overriding the codebook."""
    reading: Reading = reading_field()
    join: Join | None = None
    """Merge the labelled files by this key, instead of stacking them."""
    repeated: Literal["refuse", "first"] = "refuse"
    """Whether to stop at a repeated id or keep its first row."""
    bad_rows: Literal["refuse", "drop"] = "refuse"
    """Whether to stop at invalid rows or drop them."""
    keep: list[str] = []
    """Extra columns to store with the posts."""
    sample: int | None = Field(None, ge=2)
    """Use only this many posts, for a trial run. This also shrinks sets that are selected by `column`."""
    download: Download | None = None
    """The labelled file to download, if `labelled` is not set."""


class PostsApart(LabelledFile):
    """Labelled posts that no model learns from. A file takes all the keys of a labelled file."""

    file: Annotated[str, AfterValidator(check_home)] = ""
    """The file's path. Give either `file` or `column`."""
    column: str | None = None
    """Select rows of the labelled files by this column, with `value` or `since`."""
    value: str | None = None
    """Select the rows with this value."""
    since: datetime.date | None = None
    """Select the rows from this date on (UTC)."""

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
    """A fixed validation set, which replaces cross-validation. Give a path or these keys."""

    training: str | None = None
    """The value of `column` that marks training rows. Unselected rows are then left out."""

    @model_validator(mode="after")
    def _training_needs_a_value(self) -> Self:
        if self.training is not None and self.value is None:
            raise ValueError("`training` is a value of the split column, so it needs `column` and `value`")
        return self


class TestSet(PostsApart):
    """A [test set](data.md#test-sets), which is scored but never trained on. Give a path or these keys."""

    __test__ = False  # pytest would take it for a group of tests

    systems: list[str] | None = None
    """The systems to test besides the final one; by default all. For `test` with cross-validation and
    `final`, the default is none.
    """


def _mapping_from_path(raw: Any) -> Any:
    return {"file": raw} if isinstance(raw, str) else raw


def _path_where_possible(posts: PostsApart, dump: SerializerFunctionWrapHandler) -> Any:
    return posts.file if posts.model_fields_set == {"file"} else dump(posts)


_OrPath = BeforeValidator(_mapping_from_path), WrapSerializer(_path_where_possible)
ValidationOrPath = Annotated[Validation, *_OrPath]
TestSetOrPath = Annotated[TestSet, *_OrPath]
# `--config test=` switches it off.
BlankIsNone = BeforeValidator(lambda raw: raw or None)


class Folds(Settings):
    """How the labelled posts are split for cross-validation."""

    count: int = Field(5, ge=2, le=MAX_FOLDS)
    """Number of folds."""
    seed: int = Field(42, ge=0, lt=2**32)
    """Random seed."""
    stratify: str | None = None
    """The task to stratify by; by default the first choice task."""
    table: OptionalPath = None
    """A file of your own folds, with columns `row_id` and `fold` (from 0)."""

    @model_validator(mode="before")
    @classmethod
    def _without_former_keys(cls, raw: Any) -> Any:
        """Drop two keys that the configs, plans and bundles of 0.1 and 0.2 have, and that have no effect."""
        former = ("keep_duplicates_together", "keep_near_duplicates_together")
        return {key: raw[key] for key in raw if key not in former} if isinstance(raw, dict) else raw
