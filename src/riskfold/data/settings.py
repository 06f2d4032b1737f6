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
    """One file of labelled posts, and how its columns and cells are read."""

    file: Annotated[str, Field(min_length=1), AfterValidator(check_home)]
    download: Download | None = None
    # Per role, task or `checklist.label`: its column, or None where this file does not give it.
    columns: dict[str, str | None] = {}
    # Per choice task or `checklist.label`: what each value of a cell stands for.
    values: dict[str, Annotated[dict[str, str], Field(min_length=1)]] = {}
    reading: Reading = reading_field()

    def path(self, folder: str | None = None) -> Path:
        """Return the file's path: as written, or under its name in `folder`."""
        path = Path(self.file).expanduser()
        return Path(folder).expanduser() / path.name if folder else path


class AnnotatorFile(Settings):
    """A file with one annotator's answers, or an export with several, and the columns that hold them."""

    file: Annotated[str, Field(min_length=1), AfterValidator(check_home)]
    columns: dict[str, str] = {}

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
    """The keys under `data`, which say how a study's files are read."""

    columns: dict[str, str] = {}
    reading: Reading = reading_field()
    # What pairs the rows of several labelled files. None stacks them.
    join: Join | None = None
    repeated: Literal["refuse", "first"] = "refuse"
    bad_rows: Literal["refuse", "drop"] = "refuse"
    # Further columns that are stored with the posts.
    keep: list[str] = []
    sample: int | None = Field(None, ge=2)
    download: Download | None = None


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


class Folds(Settings):
    """The keys under `folds`, which say how the labelled posts are split for cross-validation."""

    count: int = Field(5, ge=2, le=MAX_FOLDS)
    seed: int = Field(42, ge=0, lt=2**32)
    stratify: str | None = None
    table: OptionalPath = None

    @model_validator(mode="before")
    @classmethod
    def _without_former_keys(cls, raw: Any) -> Any:
        """Drop two keys that the configs, plans and bundles of 0.1 and 0.2 have, and that have no effect."""
        former = ("keep_duplicates_together", "keep_near_duplicates_together")
        return {key: raw[key] for key in raw if key not in former} if isinstance(raw, dict) else raw
