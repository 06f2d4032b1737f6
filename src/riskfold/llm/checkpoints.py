"""A job's progress, saved every few minutes: a job that SLURM stops may get no signal first."""

import logging
import shutil
import stat
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from riskfold.core.storage import FORMAT_VERSION, atomic

log = logging.getLogger(__name__)


class Checkpoint:
    """One file, for a job that holds its lock. `made_from` is the digest of all that decides its content."""

    def __init__(self, path: Path, made_from: str, seconds_between: float, is_trial: bool = False) -> None:
        self.path, self.made_from, self._seconds_between = path, made_from, seconds_between
        # For `smoke`: training saves it once, and goes on from what it reads back.
        self.is_trial = is_trial
        self._stamp = {"format_version": FORMAT_VERSION, "digest": made_from}
        self._started = self._saved = time.monotonic()
        # The work of earlier jobs that this one goes on from.
        self.earlier_seconds = 0.0

    def load(self, *, mmap: bool = False) -> dict[str, Any] | None:
        import torch

        for half_written in self.path.parent.glob(f".{self.path.name}.*.part"):
            half_written.unlink(missing_ok=True)
        if not self.path.exists():
            return None
        try:
            _check_crcs(self.path)
            stored = torch.load(self.path, map_location="cpu", weights_only=True, mmap=mmap)
        except (PermissionError, MemoryError):
            raise
        except Exception:  # a damaged file raises many kinds
            log.warning("%s is damaged: starting anew.", self.path)
            return None
        if stored["stamp"] != self._stamp:
            log.warning("%s is from other settings or data: starting anew.", self.path)
            return None
        self.earlier_seconds = stored["seconds"]
        return stored["state"]

    def is_due(self) -> bool:
        return time.monotonic() - self._saved >= self._seconds_between

    def save_if_due(self, state: Callable[[], dict[str, Any]]) -> None:
        if self.is_due():
            self.save(state())

    def save(self, state: dict[str, Any]) -> None:
        import torch

        seconds = self.earlier_seconds + time.monotonic() - self._started
        with atomic(self.path) as scratch, scratch.open("wb") as file:
            torch.save({"stamp": self._stamp, "seconds": seconds, "state": state}, file)
        self._saved = time.monotonic()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._remove_shards()

    def _remove_shards(self, keep: Path | None = None) -> None:
        """Remove what a sharded job stores beside the file."""
        for path in set(self.path.parent.glob(f"{self.path.name}.*")) - {keep}:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _check_crcs(path: Path) -> None:
    """Check the CRC that torch.save writes for each member of its zip file, and that torch.load ignores."""
    with zipfile.ZipFile(path) as archive:
        # torch would leave a tensor unread if a changed bit marked it as a folder.
        has_folder = any(member.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY for member in archive.filelist)
        if has_folder or archive.testzip():
            raise zipfile.BadZipFile(path)
