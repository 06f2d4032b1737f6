"""The config keys of a model: what it is, what it needs, and how it is trained."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from riskfold.core.schema import Names, Settings
from riskfold.core.sources import check_home

GpuModel = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Resources(Settings):
    """The resources that a backbone's jobs ask of the cluster."""

    threads: int = Field(4, ge=1)
    # The GPUs of one node that the model's layers are spread over. By default 1, or 0 with `device: cpu`.
    gpus: int | None = Field(None, ge=0, le=16)
    gpu_model: GpuModel | None = None
    partition: str | None = None
    constraint: str | None = Field(None, min_length=1)
    qos: str | None = Field(None, min_length=1)
    memory_gb: float = Field(16, gt=0)
    train_minutes: int = Field(240, ge=1)
    score_minutes: int = Field(60, ge=1)


class BackboneSettings(Settings):
    """A pretrained model, and how it is loaded and run."""

    neutral_keys = (
        "device", "gradient_checkpointing", "token_budget", "cache_budget", "store_quantised", "resources",
        "fast_paths", "scale_rate", "text_prefix", "pooling",
    )  # fmt: skip

    model: Annotated[str, AfterValidator(check_home)] = Field(min_length=1)
    revision: str = "main"
    quantisation: Literal["nf4", "none"] = "nf4"
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    # Whether the default learning rate of `heads` falls with this model's width. Their own digests hold it.
    scale_rate: bool = True
    # Of a sentence encoder: what it expects before each text, and which tokens make its embedding.
    # The digests of the states that it reads hold these two.
    text_prefix: str | None = None
    pooling: Literal["mean", "first", "last"] = "mean"
    # The keys below change speed and memory; results move by rounding at most.
    fast_paths: bool = True
    device: Literal["auto", "cuda", "cpu"] = "auto"
    gradient_checkpointing: bool = True
    token_budget: int = Field(8192, ge=1)
    cache_budget: int = Field(32768, ge=1)
    store_quantised: bool = False
    resources: Resources = Resources()

    def speed_identity(self) -> dict[str, Any]:
        """Return the settings under which a measured speed holds."""
        stock = {} if self.fast_paths else {"fast_paths": False}
        return self.identity() | {"gradient_checkpointing": self.gradient_checkpointing} | stock


class KnownBackbone(BackboneSettings):
    """A local model that digests know by another name than its present path."""

    known_as: str

    def digested(self, without: Collection[str] = ()) -> dict[str, Any]:
        return super().digested([*without, "known_as"]) | {"model": self.known_as}


class Training(Settings):
    """The recipe of a language model's training."""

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
        """Sort the names, so that reordering them retrains nothing."""
        return sorted(set(names))

    def overridden(self, *overrides: "Training") -> "Training":
        """Return these settings, with the keys that each override spells out."""
        values = self.model_dump()
        for override in overrides:
            values |= override.model_dump(exclude_unset=True)
        return Training(**values)


class Scoring(Settings):
    """The config keys for reading out a language model's answers."""

    max_new_tokens: int = Field(128, ge=1)
    yes_above: float = Field(0.5, ge=0, le=1)


class Mix(Settings):
    """The tasks that one system learns together."""

    tasks: Names
    training: Training = Training()
