"""A unit of work, known by everything that decides its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riskfold.core import storage


@dataclass(frozen=True)
class Job:
    """One job: the settings that decide its result, and where it stores that."""

    settings: dict[str, Any]
    # A file that stores the digest, or a folder with one such table for each of `tasks`.
    output: Path
    tasks: Sequence[str] = ()
    # A system's jobs only: where their log, lock and checkpoint are.
    name: str = ""
    # Outputs that store no digest.
    files: Sequence[Path] = ()

    @property
    def digest(self) -> str:
        return storage.digest(self.settings)

    def table(self, task: str) -> Path:
        return self.output / f"{task}.parquet"

    @property
    def stamped(self) -> Sequence[Path]:
        return list(map(self.table, self.tasks)) or [self.output]

    def is_done(self) -> bool:
        current = all(storage.is_current(path, self.digest) for path in self.stamped)
        return current and all(path.exists() for path in self.files)

    def stale_outputs(self) -> list[Path]:
        return [self.output] if self.output.exists() and not self.is_done() else []
