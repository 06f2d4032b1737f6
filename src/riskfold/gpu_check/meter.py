"""Time and memory, measured in the same way on a GPU and on a CPU."""

import ctypes
import gc
import os
import re
import time
from pathlib import Path

import torch


def peak_resident_bytes(pid: int) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kilobytes)


class Meter:
    """A timer for work on one device, which also finds its peak memory."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._on_gpu = device, device.type == "cuda"
        self._started = 0.0

    def release_memory(self) -> None:
        """Free what the allocator kept from earlier work, or a peak would include it."""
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
        self._started = self._now()

    def stop(self) -> tuple[float, int]:
        """Return the seconds and the peak bytes since `start`."""
        seconds = self._now() - self._started
        return seconds, torch.cuda.max_memory_allocated() if self._on_gpu else peak_resident_bytes(
            os.getpid()
        )

    def _now(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()
