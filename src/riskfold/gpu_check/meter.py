"""Time, memory and arithmetic, measured in the same way on a GPU and on a CPU."""

import ctypes
import gc
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


def peak_resident_bytes(pid: int) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kilobytes)


@dataclass
class Reading:
    """What one piece of work took."""

    seconds: float = 0.0
    # Padding included.
    tokens: int = 0
    peak_bytes: int = 0


class Meter:
    """Times work on one device, and finds its peak memory."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._on_gpu = device, device.type == "cuda"
        self._tokens, self._started = 0, 0.0

    def count_tokens_of(self, model: Any) -> None:
        def count(_: Any, inputs: tuple[torch.Tensor]) -> None:
            self.count_tokens(inputs[0].numel())

        model.get_input_embeddings().register_forward_pre_hook(count)

    def count_tokens(self, count: int) -> None:
        self._tokens += count

    def release_memory(self) -> None:
        """Or a peak would include what the allocator kept from earlier work."""
        gc.collect()
        torch.cuda.empty_cache()
        libraries = ctypes.CDLL(None)
        for release in ("malloc_trim", "MallocExtension_ReleaseFreeMemory"):
            if hasattr(libraries, release):
                getattr(libraries, release)(0)

    def start(self) -> None:
        if self._on_gpu:
            torch.cuda.reset_peak_memory_stats()
        else:
            # Resets the process's peak resident size.
            Path("/proc/self/clear_refs").write_text("5")
        self._tokens, self._started = 0, self._now()

    def stop(self) -> Reading:
        seconds = self._now() - self._started
        if self._on_gpu:
            return Reading(seconds, self._tokens, torch.cuda.max_memory_allocated())
        return Reading(seconds, self._tokens, peak_resident_bytes(os.getpid()))

    def _now(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def measure(self, work: Callable[[], Any]) -> tuple[Any, Reading]:
        self.start()
        return work(), self.stop()

    def matrix_rate(self, dtype: torch.dtype) -> float:
        """The best of ten large products, in operations a second."""
        size = 8192 if self._on_gpu else 2048
        left, right = torch.randn(2, size, size, device=self.device).to(dtype)
        return 2 * size**3 / min(self.measure(lambda: left @ right.T)[1].seconds for _ in range(10))
