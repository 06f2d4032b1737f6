"""The config keys of a study's data and folds."""

from typing import Literal

from pydantic import Field

from riskfold.core.schema import Settings
from riskfold.core.sources import Download, OptionalPath


class Data(Settings):
    """How a study's files are read."""

    columns: dict[str, str] = {}
    bad_rows: Literal["refuse", "drop"] = "refuse"
    sample: int | None = Field(None, ge=2)
    download: Download | None = None


class Folds(Settings):
    """How the labelled posts are split into folds."""

    count: int = Field(5, ge=2, le=100)
    seed: int = Field(42, ge=0, lt=2**32)
    stratify: str | None = None
    table: OptionalPath = None
    keep_duplicates_together: bool = False
