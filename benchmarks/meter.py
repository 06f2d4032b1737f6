"""A meter that also counts tokens, and measures the device's rate of matrix products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from riskfold.gpu_check.meter import Meter

# By device: the side of a matrix that is large enough for the full rate.
MATRIX_SIZES = {"cuda": 8192, "cpu": 2048}


@dataclass
class Reading:
    """The time, the tokens and the peak memory of one piece of work."""

    seconds: float
    # Padding included.
    tokens: int
    peak_bytes: int


class TokenMeter:
    """A `Meter` that counts the tokens of each model that it is shown."""

    def __init__(self, device: torch.device) -> None:
        self._meter, self._tokens = Meter(device), 0
        self.release_memory = self._meter.release_memory

    def count_tokens_of(self, model: Any) -> None:
        def count(_: Any, inputs: tuple[torch.Tensor]) -> None:
            self.count_tokens(inputs[0].numel())

        model.get_input_embeddings().register_forward_pre_hook(count)

    def count_tokens(self, count: int) -> None:
        self._tokens += count

    def start(self) -> None:
        self._tokens = 0
        self._meter.start()

    def stop(self) -> Reading:
        seconds, peak_bytes = self._meter.stop()
        return Reading(seconds, self._tokens, peak_bytes)

    def measure(self, work: Callable[[], Any]) -> tuple[Any, Reading]:
        self.start()
        return work(), self.stop()

    def matrix_rate(self, dtype: torch.dtype) -> float:
        """Return the best of ten large products, in operations a second."""
        device = self._meter.device
        size = MATRIX_SIZES[device.type]
        left, right = torch.randn(2, size, size, device=device).to(dtype)
        return 2 * size**3 / min(self.measure(lambda: left @ right.T)[1].seconds for _ in range(10))
