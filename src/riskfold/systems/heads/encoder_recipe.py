"""The config keys of an encoder's training."""

from pydantic import Field

from riskfold.core.codebook import ChecklistTask, Task
from riskfold.core.schema import Settings


class EncoderTraining(Settings):
    """Fine-tuning settings for `kind: encoder` only, which ignores the study's and the mix's `training`."""

    epochs: int | None = Field(None, ge=1)
    """Passes over the training posts; by default 10, or 12 for a checklist."""
    learning_rate: float | None = Field(None, gt=0)
    """By default 2e-5, or 3e-5 for a checklist."""
    examples_per_step: int = Field(16, ge=1)
    """Batch size."""
    warmup_share: float = Field(0.1, ge=0, lt=1)
    """Fraction of steps for warm-up."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay."""
    max_grad_norm: float | None = Field(1.0, gt=0)
    """Clip gradients to this norm."""
    head_dropout: float = Field(0.1, ge=0, lt=1)
    """The classification head's dropout rate."""
    max_tokens: int = Field(512, ge=8)
    """Truncate posts to this length."""
    gamma_negative: float = Field(2.0, ge=0)
    """The asymmetric loss's exponent for absent checklist labels."""
    gamma_positive: float = Field(1.0, ge=0)
    """Its exponent for present labels."""
    clip: float = Field(0.05, ge=0, lt=1)
    """Its probability margin for absent labels."""
    seed: int = Field(42, ge=0, lt=2**32)
    """Random seed."""

    def for_task(self, task: Task) -> "EncoderTraining":
        epochs, rate = (12, 3e-5) if isinstance(task, ChecklistTask) else (10, 2e-5)
        filled = {"epochs": self.epochs or epochs, "learning_rate": self.learning_rate or rate}
        return self.model_copy(update=filled)
