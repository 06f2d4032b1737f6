"""Time, memory and arithmetic, measured in the same way for every side."""

import ctypes
import gc
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "accelerate", "trl", "liger_kernel")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES if find_spec(name)}


def peak_resident_bytes(pid: int) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kilobytes)


@dataclass
class Reading:
    seconds: float = 0.0
    # Padding included.
    tokens: int = 0
    peak_bytes: int = 0


class Meter:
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
        """Or a side's peak would include what the allocator kept from the side before it."""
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


@contextmanager
def skipped_if_too_large(what: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        print(f"  {what}: out of memory", flush=True)


def summarise(readings: Sequence[Reading], examples_each: int, peak_bytes: int) -> dict[str, Any]:
    seconds, examples = sum(reading.seconds for reading in readings), examples_each * len(readings)
    return {
        "examples_per_second": examples / seconds,
        "tokens_per_example": sum(reading.tokens for reading in readings) / examples,
        "tokens_per_second": sum(reading.tokens for reading in readings) / seconds,
        "examples": examples,
        "seconds": [reading.seconds for reading in readings],
        "peak_memory_bytes": peak_bytes,
    }


def compare(ours: dict[str, Any], peers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Against the faster peer. The spread is that of the rounds, in each of which both did the same work."""
    name = max(peers, key=lambda name: peers[name]["examples_per_second"])
    rounds = [theirs / mine for mine, theirs in zip(ours["seconds"], peers[name]["seconds"], strict=False)]
    return {
        "ratio": ours["examples_per_second"] / peers[name]["examples_per_second"],
        "spread": {"lowest": min(rounds), "median": statistics.median(rounds), "highest": max(rounds)},
        "token_ratio": peers[name]["tokens_per_example"] / ours["tokens_per_example"],
        "faster_peer": name,
        "ratio_to": {
            name: ours["examples_per_second"] / peer["examples_per_second"] for name, peer in peers.items()
        },
        "riskfold": ours,
        "peers": peers,
    }
