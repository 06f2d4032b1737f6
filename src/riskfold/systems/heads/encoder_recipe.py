"""The config keys of an encoder's training."""

from pydantic import Field

from riskfold.core.codebook import ChecklistTask, Task
from riskfold.core.schema import Settings


class EncoderTraining(Settings):
    """The recipe of an encoder's training."""

    # By default the paper's, which depend on the task.
    epochs: int | None = Field(None, ge=1)
    learning_rate: float | None = Field(None, gt=0)
    examples_per_step: int = Field(16, ge=1)
    warmup_share: float = Field(0.1, ge=0, lt=1)
    weight_decay: float = Field(0.01, ge=0)
    max_grad_norm: float | None = Field(1.0, gt=0)
    head_dropout: float = Field(0.1, ge=0, lt=1)
    max_tokens: int = Field(512, ge=8)
    gamma_negative: float = Field(2.0, ge=0)
    gamma_positive: float = Field(1.0, ge=0)
    clip: float = Field(0.05, ge=0, lt=1)
    seed: int = Field(42, ge=0, lt=2**32)

    def for_task(self, task: Task) -> "EncoderTraining":
        epochs, rate = (12, 3e-5) if isinstance(task, ChecklistTask) else (10, 2e-5)
        filled = {"epochs": self.epochs or epochs, "learning_rate": self.learning_rate or rate}
        return self.model_copy(update=filled)
