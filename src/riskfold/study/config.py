"""The keys of a study's config file."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from riskfold.combine.settings import Decisions, Ensemble, selection_name
from riskfold.core.errors import suggest
from riskfold.core.limits import MAX_ENSEMBLES, MAX_SYSTEMS, check_count, check_entries
from riskfold.core.predictions import TEST
from riskfold.core.recipes import BackboneSettings, Mix, Scoring, Training
from riskfold.core.schema import Name, Names, Settings, short_for
from riskfold.core.sources import OptionalPath
from riskfold.data.settings import (
    AnnotatorFiles,
    BlankIsNone,
    Data,
    Folds,
    LabelledFiles,
    PostsApart,
    TestSet,
    TestSetOrPath,
    ValidationOrPath,
)
from riskfold.study.corpus import CorpusOrFiles
from riskfold.study.presets import PRESETS, Preset
from riskfold.study.publishing import Comparisons, Intervals, Predict, Published, Tables
from riskfold.systems.base import UserShare
from riskfold.systems.hosted.hosts import Host
from riskfold.systems.registry import DEFAULT_KIND, AnyEntry, grid_kinds

# What the tables call the final system. No system or ensemble can have this name.
FINAL = "final"
NO_LABELS = (
    "This study has no labelled posts, so its answers are unvalidated and uncalibrated. "
    "Use its numbers only to rank posts."
)


class Grid(Settings):
    """Defines one system, `BACKBONE_MIX`, for each backbone and mix. Give one grid or a list."""

    backbones: Names
    """Names from `backbones`."""
    mixes: Names
    """Names from `mixes`."""
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = []
    """Repeat each system with these seeds."""
    variants: dict[Name, Training] = {}
    """Named changes to `training`. Each adds a system."""
    user_shares: list[UserShare] = []
    """Also train on these fractions of the users, for a learning curve."""
    kind: str = DEFAULT_KIND
    """The systems' kind."""

    @property
    def system_count(self) -> int:
        recipes = (1 + len(self.variants)) * max(len(self.seeds), 1) * len({1, *self.user_shares})
        return len(self.backbones) * len(self.mixes) * recipes

    @field_validator("kind")
    @classmethod
    def _trains_a_backbone(cls, kind: str) -> str:
        if kind not in grid_kinds():
            raise ValueError(f"a grid cannot have the kind {kind!r}; {suggest(kind, grid_kinds())}")
        return kind


def _list_of_grids(grid: Any) -> Any:
    return [grid] if isinstance(grid, dict) else grid


def _list_of_names(names: Any) -> Any:
    """Accept `--config not_run=a,b` too, and a key whose every line is commented out."""
    if isinstance(names, str):
        return names.replace(",", " ").strip("[] ").split()
    return [] if names is None else names


def _preset_of(info: ValidationInfo) -> Preset:
    return PRESETS[info.data.get("preset", "paper")]


class Study(Settings):
    """The top-level keys of a study's config file."""

    study: Name
    """The study's name."""
    notice: str | None = None
    """A sentence printed with every table."""
    # Before the keys whose defaults it gives.
    preset: str = "paper"
    """A named set of defaults. Your own keys override it."""
    codebook: str
    """A path, or a built-in codebook: `cup2026`, `cssrs` or `gaur`."""
    labelled: LabelledFiles = []
    labelled_folder: OptionalPath = None
    """Look for the labelled files in this folder, ignoring their own paths and downloads."""
    corrections: LabelledFiles = []
    """Files of corrected labels, written like `labelled`. Later files win."""
    unlabelled: OptionalPath = None
    """A file of posts to predict for `submission.csv`. Needs `final`."""
    transfer: OptionalPath = None
    """A file of unlabelled posts for systems that have a `teacher`."""
    validation: Annotated[ValidationOrPath | None, BlankIsNone] = None
    test: Annotated[TestSetOrPath | None, BlankIsNone] = None
    tests: Annotated[dict[Name, TestSetOrPath], BeforeValidator(lambda tests: tests or {})] = {}
    """Several test sets by name, each written like `test`."""
    annotators: AnnotatorFiles = []
    corpus: CorpusOrFiles = None
    results: OptionalPath = None
    """The results folder; by default `results/<study>`."""
    scratch: OptionalPath = None
    """Another folder for downloaded models and checkpoints."""
    share_with_group: bool | str | None = None
    """A Unix group that may read and write the results. `true` uses the folder's group; `false` makes it
    private again.
    """
    checkpoint_seconds: float = Field(300, ge=0)
    """Time between a job's checkpoints."""
    data: Data = Data()
    folds: Folds = Folds()
    backbones: dict[Name, BackboneSettings] = {}
    hosts: dict[Name, Host] = {}
    mixes: dict[Name, Annotated[Mix, short_for("tasks", list)]] = {}
    training: Training = Training()
    scoring: Scoring = Scoring()
    grid: Annotated[list[Grid], BeforeValidator(_list_of_grids)] = []
    systems: dict[Name, AnyEntry] = {}
    ensembles: dict[Name, Ensemble] = {}
    not_run: Annotated[list[str], BeforeValidator(_list_of_names)] = []
    """Hosts, backbones, systems or ensembles to switch off."""
    final: dict[str, str] = {}
    """For each task, the system or ensemble that predicts new posts. From a list, cross-validation selects
    the best.
    """
    refit: bool = False
    """Train one more model per system on all labelled posts, and predict new posts with it."""
    decisions: Decisions = Field(Decisions(), validate_default=True)
    tables: Tables = Tables()
    intervals: Intervals = Intervals()
    comparisons: Comparisons = []
    published: dict[str, Published] = {}
    predict: Predict = Predict()

    @model_validator(mode="before")
    @classmethod
    def _has_no_endless_list(cls, raw: Any) -> Any:
        check_entries(raw)
        return raw

    @model_validator(mode="before")
    @classmethod
    def _candidates_as_ensembles(cls, raw: Any) -> Any:
        """Turn a list under `final` into the ensemble with `method: best` that it is short for."""
        if not (isinstance(raw, dict) and isinstance(final := raw.get("final"), dict)):
            return raw
        for task, candidates in final.items():
            if not (isinstance(candidates, list) and isinstance(ensembles := raw.get("ensembles", {}), dict)):
                continue
            name = selection_name(task)
            if len(candidates) == 1:
                name = candidates[0]
            elif not candidates:
                raise ValueError(f"final.{task}: name a system, or several candidates")
            elif name in ensembles:
                raise ValueError(f"ensembles.{name}: the candidates of final.{task} take this name")
            else:
                selection = {"members": candidates, "method": "best", "tasks": [task]}
                raw = raw | {"ensembles": ensembles | {name: selection}}
            raw = raw | {"final": raw["final"] | {task: name}}
        return raw

    @field_validator("preset")
    @classmethod
    def _is_known(cls, preset: str) -> str:
        if preset not in PRESETS:
            raise ValueError(f"there is no preset {preset!r}; {suggest(preset, PRESETS)}")
        return preset

    @field_validator("grid")
    @classmethod
    def _grids_by_preset(cls, grids: list[Grid], info: ValidationInfo) -> list[Grid]:
        return [grid.with_defaults({"kind": _preset_of(info).kind}) for grid in grids]

    @field_validator("systems", mode="before")
    @classmethod
    def _systems_by_preset(cls, systems: Any, info: ValidationInfo) -> Any:
        if not isinstance(systems, dict):
            return systems
        usual = {"kind": _preset_of(info).kind}
        return {name: usual | keys if isinstance(keys, dict) else keys for name, keys in systems.items()}

    @field_validator("ensembles")
    @classmethod
    def _ensembles_by_preset(
        cls, ensembles: dict[str, Ensemble], info: ValidationInfo
    ) -> dict[str, Ensemble]:
        return {name: keys.with_defaults(_preset_of(info).ensemble) for name, keys in ensembles.items()}

    @field_validator("decisions")
    @classmethod
    def _decisions_by_preset(cls, decisions: Decisions, info: ValidationInfo) -> Decisions:
        # One model has one vote.
        has_labels = info.data.get("labelled") or info.data.get("data", Data()).download
        has_one_model = info.data.get("validation") or info.data.get("refit") or not has_labels
        by_split = {"min_votes": 1} if has_one_model else {}
        return decisions.with_defaults({**_preset_of(info).decisions, **by_split})

    @model_validator(mode="after")
    def _is_within_limits(self) -> "Study":
        systems = len(self.systems) + sum(grid.system_count for grid in self.grid)
        check_count(systems, "systems", MAX_SYSTEMS, "grid and systems")
        check_count(len(self.ensembles), "ensembles", MAX_ENSEMBLES, "ensembles")
        return self

    @model_validator(mode="after")
    def _has_one_way_to_split(self) -> "Study":
        if self.validation and self.folds.table:
            raise ValueError("validation: it takes the place of folds, so leave out folds.table")
        if self.validation and self.refit:
            raise ValueError("refit: with a validation part each system is one model already; leave it out")
        if self.test and TEST in self.tests:
            raise ValueError(f"tests.{TEST}: the key `test` has that name; choose another")
        return self

    @property
    def has_labels(self) -> bool:
        """Return whether it has labelled posts. Without any, nothing is fitted and nothing is scored."""
        return bool(self.labelled or self.data.download)

    @property
    def has_one_model(self) -> bool:
        """Return whether one model of a system answers new posts, and not all its folds together."""
        return self.refit or self.validation is not None

    @property
    def test_sets(self) -> dict[str, TestSet]:
        """Return the test sets by name. Read them here, and not from the keys `test` and `tests`."""
        if not self.test:
            return self.tests
        # Unlike an entry of `tests`, by default only the final system answers it, in a study with folds.
        only_final = self.test.systems is None and self.final and not self.validation
        return {TEST: self.test.model_copy(update={"systems": []}) if only_final else self.test} | self.tests

    def without_new_posts(self) -> "Study":
        """Return the study with no final system, and none of the posts that one would answer."""
        return self.model_copy(update={"final": {}, "unlabelled": None, "test": None, "tests": {}})

    def test_key(self, name: str) -> str:
        """Return the config key of a test set, for messages."""
        return f"tests.{name}" if name in self.tests else "test"

    @property
    def evaluation_sets(self) -> dict[str, PostsApart]:
        """Return the validation part and the test sets, by config key."""
        tests: dict[str, PostsApart] = {self.test_key(name): test for name, test in self.test_sets.items()}
        return {"validation": self.validation, **tests} if self.validation else tests

    @property
    def further_columns(self) -> list[str]:
        """Return the data's other columns that are stored with the posts."""
        of_splits = [part.column for part in self.evaluation_sets.values() if part.column]
        return list(dict.fromkeys([*self.data.keep, *self.tables.by, *of_splits]))
