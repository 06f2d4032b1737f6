"""The base class of the readers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from riskfold.core.errors import NotFinite
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.fast.choice import FastPaths
from riskfold.systems.heads.batching import batch_by_length, padded_size
from riskfold.systems.states import States

# Encoders are trained on no longer inputs than this, whatever their config allows.
WINDOW_TOKENS = 512
# A CPU is fastest while a pass stays in its cache.
CPU_PASS_TOKENS = 1536


class Reader(ABC):
    """A loaded, frozen model that reads texts beside statements."""

    # The layers whose states are kept, as shares of the model's depth. Every reader keeps as many.
    depths: ClassVar[tuple[float, ...]]

    def __init__(self, model: Any, settings: BackboneSettings, max_post_tokens: int) -> None:
        self.model, self.settings, self.max_post_tokens = model, settings, max_post_tokens
        self.devices: list[torch.device] = list(dict.fromkeys(weight.device for weight in model.parameters()))
        self.fast_paths = FastPaths(model, settings)
        self.useful_tokens = 0

    @classmethod
    @abstractmethod
    def check(cls, folder: Path, statements: Sequence[str]) -> None:
        """Refuse a model by its config and tokenizer."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, settings: BackboneSettings, max_post_tokens: int) -> "Reader": ...

    @abstractmethod
    def read(self, texts: Sequence[str], statements: Sequence[str]) -> list[States]:
        """Return each statement's states. Those of a text do not depend on the other texts or statements."""

    @property
    def pass_tokens(self) -> int:
        budget = self.settings.token_budget
        return min(budget, CPU_PASS_TOKENS) if self.devices[0].type == "cpu" else budget

    def batches(self, rows: Sequence[list[int]]) -> Iterator[list[int]]:
        """Yield the numbers of the rows that share a padded pass."""
        self.useful_tokens += sum(map(len, rows))
        return batch_by_length(list(map(len, rows)), lambda lengths: padded_size(lengths) <= self.pass_tokens)

    def kept_layers(self, layers: int) -> list[int]:
        """Return the kept layers' places in `hidden_states`, which start with the embeddings."""
        return [max(1, round(depth * layers)) for depth in self.depths]

    def stored(self, answers: Tensor, vectors: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the arrays of `States`. Vectors get a root mean square of 1, so that float16 holds them."""
        if not (answers.isfinite().all() and vectors.isfinite().all()):
            raise NotFinite(f"{self.settings.model} gave a number that is not finite. Try `dtype: float32`.")
        return answers.float().numpy(), rms_norm(vectors.float(), vectors.shape[-1:]).half().numpy()


def weighted_sums(hidden_states: Sequence[Tensor], weights: Tensor) -> Tensor:
    """Pool layers of [rows, tokens, width] by weights of [rows, tokens], into [rows, layers, width]."""
    sums = [(weights[:, None].to(states.device) @ states.float())[:, 0].cpu() for states in hidden_states]
    return torch.stack(sums, dim=1)
