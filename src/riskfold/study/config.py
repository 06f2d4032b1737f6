"""The keys of a study's config file."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from riskfold.combine.settings import Decisions, Ensemble
from riskfold.core.recipes import BackboneSettings, Mix, Scoring, Training
from riskfold.core.schema import Name, Names, Settings
from riskfold.core.sources import OptionalPath
from riskfold.data.settings import Data, Folds, LabelledFiles
from riskfold.study.publishing import Comparisons, Intervals, Predict, Published, Tables
from riskfold.systems.hosts import Host
from riskfold.systems.registry import AnyEntry


class Grid(Settings):
    """Systems for every backbone, mix, variant and seed that it lists."""

    backbones: Names
    mixes: Names
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = []
    variants: dict[Name, Training] = {}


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
    """A study's config: what is run, on which posts, and what is published of it."""

    study: Name
    notice: str | None = None
    codebook: str
    labelled: LabelledFiles = []
    labelled_folder: OptionalPath = None
    unlabelled: OptionalPath = None
    test: OptionalPath = None
    results: OptionalPath = None
    scratch: OptionalPath = None
    checkpoint_seconds: float = Field(300, ge=0)
    data: Data = Data()
    folds: Folds = Folds()
    backbones: dict[Name, BackboneSettings] = {}
    hosts: dict[Name, Host] = {}
    mixes: dict[Name, Annotated[Mix, BeforeValidator(_mix_from_list)]] = {}
    training: Training = Training()
    scoring: Scoring = Scoring()
    grid: Annotated[list[Grid], BeforeValidator(_list_of_grids)] = []
    systems: dict[Name, AnyEntry] = {}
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
