"""The keys of a study's config file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from riskfold.core.kinds import Download, Host, ImportedEntry, SystemEntry
from riskfold.core.publishing import Comparisons, Intervals, Predict, Published, Tables
from riskfold.core.recipes import Backbone, Training
from riskfold.core.schema import Name, Names, Settings


def _check_home(path: str | None, key: str = "") -> str | None:
    try:
        Path(path or "").expanduser()
    except RuntimeError:
        raise ValueError(f"{key}the ~ in {path!r} names no user's home folder; give the full path") from None
    return path


# `--config unlabelled=` switches a file off.
OptionalPath = Annotated[str | None, BeforeValidator(lambda path: path or None), AfterValidator(_check_home)]


class Data(Settings):
    columns: dict[str, str] = {}
    bad_rows: Literal["refuse", "drop"] = "refuse"
    sample: int | None = Field(None, ge=2)
    download: Download | None = None


class Folds(Settings):
    count: int = Field(5, ge=2, le=100)
    seed: int = Field(42, ge=0, lt=2**32)
    stratify: str | None = None
    table: OptionalPath = None
    keep_duplicates_together: bool = False


class Scoring(Settings):
    max_new_tokens: int = Field(128, ge=1)
    yes_above: float = Field(0.5, ge=0, le=1)


class Mix(Settings):
    tasks: Names
    training: Training = Training()


class Grid(Settings):
    backbones: Names
    mixes: Names
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = []
    variants: dict[Name, Training] = {}


class Ensemble(Settings):
    members: list[str] = Field(min_length=2)
    tasks: Names | None = None
    min_votes: int | None = Field(None, ge=1)
    # In place of the mean: each label of a checklist from the member that is best at it.
    select: Literal["nested", "all_folds"] | None = None


class Decisions(Settings):
    rule: Literal["rate_matched", "threshold", "half"] = "rate_matched"
    ties: Literal["nearest", "positive", "negative"] = "nearest"
    min_votes: int = Field(2, ge=1)


def _mix_from_list(mix: Any) -> Any:
    return {"tasks": mix} if isinstance(mix, list) else mix


def _list_of_grids(grid: Any) -> Any:
    return [grid] if isinstance(grid, dict) else grid


def _list_of_names(names: Any) -> Any:
    """Also `--config not_run=a,b`, and a key whose every line is commented out."""
    if isinstance(names, str):
        return names.replace(",", " ").strip("[] ").split()
    return [] if names is None else names


class Study(Settings):
    study: Name
    notice: str | None = None
    codebook: str
    labelled: OptionalPath = None
    unlabelled: OptionalPath = None
    test: OptionalPath = None
    results: OptionalPath = None
    scratch: OptionalPath = None
    checkpoint_seconds: float = Field(300, ge=0)
    data: Data = Data()
    folds: Folds = Folds()
    backbones: dict[Name, Backbone] = {}
    hosts: dict[Name, Host] = {}
    mixes: dict[Name, Annotated[Mix, BeforeValidator(_mix_from_list)]] = {}
    training: Training = Training()
    scoring: Scoring = Scoring()
    grid: Annotated[list[Grid], BeforeValidator(_list_of_grids)] = []
    systems: dict[Name, SystemEntry] = {}
    ensembles: dict[Name, Ensemble] = {}
    not_run: Annotated[list[str], BeforeValidator(_list_of_names)] = []
    final: dict[str, str] = {}
    decisions: Decisions = Decisions()
    tables: Tables = Tables()
    intervals: Intervals = Intervals()
    comparisons: Comparisons = []
    published: dict[str, Published] = {}
    predict: Predict = Predict()

    @model_validator(mode="after")
    def _needs_posts(self) -> "Study":
        if not self.labelled and not self.data.download:
            raise ValueError("labelled: give the file of labelled posts (or data.download)")
        return self

    @model_validator(mode="after")
    def _check_other_paths(self) -> "Study":
        for name, backbone in self.backbones.items():
            _check_home(backbone.model, f"backbones.{name}.model: ")
        for name, entry in self.systems.items():
            if isinstance(entry, ImportedEntry):
                _check_home(entry.file, f"systems.{name}.file: ")
                _check_home(entry.unlabelled_file, f"systems.{name}.unlabelled_file: ")
                _check_home(entry.test_file, f"systems.{name}.test_file: ")
        return self
