"""The config keys of a model: what it is, what it needs, and how it is trained."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from riskfold.core.schema import Names, Settings
from riskfold.core.sources import check_home

GpuModel = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Resources(Settings):
    """What each job requests from the [cluster](cluster.md)."""

    threads: int = Field(4, ge=1)
    """CPU cores."""
    gpus: int | None = Field(None, ge=0, le=16)
    """GPUs of one node to spread the model over; by default 1, or 0 with `device: cpu`."""
    gpu_model: GpuModel | None = None
    """SLURM GPU type."""
    partition: str | None = None
    """SLURM partition."""
    constraint: str | None = Field(None, min_length=1)
    """SLURM node constraint."""
    qos: str | None = Field(None, min_length=1)
    """SLURM quality of service."""
    memory_gb: float = Field(16, gt=0)
    """Main memory."""
    train_minutes: int = Field(240, ge=1)
    """Time limit for a first training attempt."""
    score_minutes: int = Field(60, ge=1)
    """Time limit for a first inference attempt."""


class BackboneSettings(Settings):
    """A pretrained model. The keys from `fast_paths` on affect only speed, memory and rounding."""

    # The digests of `heads` hold `scale_rate`, and those of probes hold `text_prefix` and `pooling`.
    neutral_keys = (
        "device", "gradient_checkpointing", "token_budget", "cache_budget", "store_quantised", "resources",
        "fast_paths", "scale_rate", "text_prefix", "pooling",
    )  # fmt: skip

    model: Annotated[str, AfterValidator(check_home)] = Field(min_length=1)
    """A Hugging Face name or a local folder."""
    revision: str = "main"
    """The model's branch or commit."""
    quantisation: Literal["nf4", "none"] = "nf4"
    """`nf4` stores the weights in 4 bits, to save memory."""
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    """Numeric precision. `float32` is much faster on CPUs without bfloat16 support."""
    scale_rate: bool = True
    """Lower the default learning rate of `heads` for wide models."""
    text_prefix: str | None = None
    """Text put before each input to a probe's sentence encoder; by default `query: ` for E5 models."""
    pooling: Literal["mean", "first", "last"] = "mean"
    """Which tokens form a sentence encoder's embedding. BGE models need `first`."""
    fast_paths: bool = True
    """Use riskfold's optimised code. `false` runs standard transformers code."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    """`cuda` requires a GPU; `cpu` ignores any GPU."""
    gradient_checkpointing: bool = True
    """Save memory by training more slowly."""
    token_budget: int = Field(8192, ge=1)
    """Maximum tokens in one pass. On a GPU, most prompted models default to whatever fits."""
    cache_budget: int = Field(32768, ge=1)
    """Maximum tokens cached during inference. The default adapts like `token_budget`."""
    store_quantised: bool = False
    """Quantise the model once and store it, instead of in every job."""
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
    """Fine-tuning settings. A mix overrides the study's, and a system or variant overrides both."""

    epochs: int = Field(2, ge=1)
    """Passes over the training posts."""
    examples_per_step: int = Field(8, ge=1)
    """Batch size."""
    learning_rate: float = Field(1e-4, gt=0)
    """AdamW's peak learning rate."""
    warmup_share: float = Field(0.03, ge=0, lt=1)
    """Fraction of steps for warming up the learning rate."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's weight decay."""
    max_grad_norm: float | None = Field(None, gt=0)
    """Clip gradients to this norm."""
    loss_mean: Literal["examples", "tokens"] = "examples"
    """Average the loss over examples or tokens. `heads` ignores it."""
    lora_rank: int = Field(16, ge=1)
    """The LoRA adapter's rank."""
    lora_alpha: int = Field(32, ge=1)
    """The adapter's scaling factor."""
    lora_dropout: float = Field(0.0, ge=0, lt=1)
    """The adapter's dropout rate."""
    lora_modules: Names = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
    """The layers to adapt. The default adjusts to the architecture; for `heads` it means all linear layers.
    """
    max_post_tokens: int = Field(1024, ge=1)
    """Truncate posts to this length, also during inference."""
    seed: int = Field(42, ge=0, lt=2**32)
    """Random seed."""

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
    """Inference settings for `qlora`, `full` and `zero_shot`."""

    max_new_tokens: int = Field(128, ge=1)
    """Maximum length of generated evidence."""
    yes_above: float = Field(0.5, ge=0, le=1)
    """Above this probability, a checklist item is filled in as Yes before the model sees the next item."""


class Mix(Settings):
    """Tasks that one system learns together. A plain list is short for `tasks`."""

    tasks: Names
    """Task names from the codebook."""
    training: Training = Training()
