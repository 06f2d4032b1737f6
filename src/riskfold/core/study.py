"""The keys of a study's config file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from riskfold.core.schema import Name, Settings

Names = Annotated[list[str], Field(min_length=1)]
# Snakemake's SLURM plugin refuses any other, but only on submitting.
GpuModel = Annotated[str, Field(pattern=r"^[\w.]+$")]
# `--config unlabelled=` switches a file off.
OptionalPath = Annotated[str | None, BeforeValidator(lambda path: path or None)]


class Download(Settings):
    url: str = Field(pattern=r"^https?://")
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Data(Settings):
    columns: dict[str, str] = {}
    bad_rows: Literal["refuse", "drop"] = "refuse"
    sample: int | None = Field(None, ge=2)
    download: Download | None = None


class Folds(Settings):
    count: int = Field(5, ge=2, le=100)
    seed: int = Field(42, ge=0, lt=2**32)
    stratify: str | None = None
    table: str | None = None


class Resources(Settings):
    threads: int = Field(4, ge=1)
    # The engine keeps a model on one GPU. By default 1, or 0 with `device: cpu`.
    gpus: int | None = Field(None, ge=0, le=1)
    gpu_model: GpuModel | None = None
    partition: str | None = None
    memory_gb: float = Field(16, gt=0)
    train_minutes: int = Field(240, ge=1)
    score_minutes: int = Field(60, ge=1)


class Backbone(Settings):
    model: str = Field(min_length=1)
    revision: str = "main"
    quantisation: Literal["nf4", "none"] = "nf4"
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    # The keys below change speed and memory; results move by rounding at most.
    device: Literal["auto", "cuda", "cpu"] = "auto"
    gradient_checkpointing: bool = True
    token_budget: int = Field(8192, ge=1)
    cache_budget: int = Field(32768, ge=1)
    resources: Resources = Resources()

    def identity(self) -> dict[str, Any]:
        """The settings that decide results."""
        return self.model_dump(include={"model", "revision", "quantisation", "dtype"})


class Training(Settings):
    epochs: int = Field(2, ge=1)
    examples_per_step: int = Field(8, ge=1)
    learning_rate: float = Field(1e-4, gt=0)
    warmup_share: float = Field(0.03, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    max_grad_norm: float | None = Field(None, gt=0)
    loss_mean: Literal["examples", "tokens"] = "examples"
    lora_rank: int = Field(16, ge=1)
    lora_alpha: int = Field(32, ge=1)
    lora_dropout: float = Field(0.0, ge=0, lt=1)
    lora_modules: Names = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
    max_post_tokens: int = Field(1024, ge=1)
    seed: int = Field(42, ge=0, lt=2**32)

    @field_validator("lora_modules")
    @classmethod
    def _in_one_order(cls, names: list[str]) -> list[str]:
        """So that reordering them retrains nothing."""
        return sorted(set(names))

    def overridden(self, *overrides: "Training") -> "Training":
        """These settings, with the keys that each override spells out."""
        values = self.model_dump()
        for override in overrides:
            values |= override.model_dump(exclude_unset=True)
        return Training(**values)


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


class SystemEntry(Settings):
    kind: Literal["qlora"] = "qlora"
    backbone: str
    mix: str
    training: Training = Training()


class Ensemble(Settings):
    members: list[str] = Field(min_length=2)
    tasks: Names | None = None
    min_votes: int | None = Field(None, ge=1)


class Decisions(Settings):
    rule: Literal["rate_matched", "threshold", "half"] = "rate_matched"
    ties: Literal["nearest", "positive", "negative"] = "nearest"
    min_votes: int = Field(2, ge=1)


class Tables(Settings):
    digits: int = Field(4, ge=1, le=10)


def _mix_from_list(mix: Any) -> Any:
    return {"tasks": mix} if isinstance(mix, list) else mix


def _list_of_grids(grid: Any) -> Any:
    return [grid] if isinstance(grid, dict) else grid


class Study(Settings):
    study: Name
    notice: str | None = None
    codebook: str
    labelled: OptionalPath = None
    unlabelled: OptionalPath = None
    results: OptionalPath = None
    scratch: OptionalPath = None
    checkpoint_seconds: float = Field(300, ge=0)
    data: Data = Data()
    folds: Folds = Folds()
    backbones: dict[Name, Backbone] = {}
    mixes: dict[Name, Annotated[Mix, BeforeValidator(_mix_from_list)]] = {}
    training: Training = Training()
    scoring: Scoring = Scoring()
    grid: Annotated[list[Grid], BeforeValidator(_list_of_grids)] = []
    systems: dict[Name, SystemEntry] = {}
    ensembles: dict[Name, Ensemble] = {}
    final: dict[str, str] = {}
    decisions: Decisions = Decisions()
    tables: Tables = Tables()

    @model_validator(mode="after")
    def _needs_posts(self) -> "Study":
        if not self.labelled and not self.data.download:
            raise ValueError("labelled: give the file of labelled posts (or data.download)")
        return self
