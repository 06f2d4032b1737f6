"""The config keys of a study's data and folds."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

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
        """Where the file is: as written, or under its name in `folder`."""
        path = Path(self.file).expanduser()
        return Path(folder).expanduser() / path.name if folder else path


def _list_of_files(files: Any) -> Any:
    """A list of mappings, from one item or several, each a path or a mapping."""
    if isinstance(files, str) and files.startswith(("[", "{")):
        # `--config labelled=[a.csv,b.csv]` reaches riskfold's commands as text. Snakemake reads it so.
        with suppress(yaml.YAMLError):
            files = yaml.load(files, yaml.BaseLoader)
    if not files:
        return []
    items = files if isinstance(files, list) else [files]
    return [item if isinstance(item, dict | LabelledFile) else {"file": item} for item in items]


def _plain_where_possible(files: list[LabelledFile], dump: SerializerFunctionWrapHandler) -> Any:
    """No file as None and one plain file as its path, since a stored plan is named by its content."""
    if len(files) == 1 and files[0].model_fields_set == {"file"}:
        return files[0].file
    return dump(files) or None


LabelledFiles = Annotated[
    list[LabelledFile], BeforeValidator(_list_of_files), WrapSerializer(_plain_where_possible)
]
Join = Literal["row_id", "post", "position"]


class Data(Settings):
    """How a study's files are read."""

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


FORMER_FOLD_KEYS = ("keep_duplicates_together", "keep_near_duplicates_together")


class Folds(Settings):
    """How the labelled posts are split into folds."""

    count: int = Field(5, ge=2, le=MAX_FOLDS)
    seed: int = Field(42, ge=0, lt=2**32)
    stratify: str | None = None
    table: OptionalPath = None

    @model_validator(mode="before")
    @classmethod
    def _without_former_keys(cls, raw: Any) -> Any:
        """Stored plans and bundles of 0.1 and 0.2 have these. Copies are now always looked for."""
        if not isinstance(raw, dict):
            return raw
        return {key: raw[key] for key in raw if key not in FORMER_FOLD_KEYS}
