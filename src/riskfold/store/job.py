"""A job is a unit of work, known by the digest of everything that decides its result."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.store.folder import ResultsFolder
from riskfold.store.migrations.faults import earlier_fault
from riskfold.store.result import Result, Status, size_and_time, weights_id
from riskfold.systems.base import System


@dataclass(frozen=True)
class Job:
    """One job: the settings that decide its result, what it reads, and where it writes."""

    settings: dict[str, Any]
    # A file with a record, or a folder with one prediction table for each of `tasks`.
    output: Path
    tasks: Sequence[str] = ()
    # A cluster job's name, which gives its log, lock and checkpoint.
    name: str = ""
    # Further outputs, which hold no record.
    files: Sequence[Path] = ()
    # The jobs whose results it reads. Snakemake waits for them, and its record has their checksums.
    inputs: Sequence["Job"] = ()

    # The rest is for a job that runs a system.
    system: System | None = field(default=None, compare=False)
    folder: ResultsFolder | None = field(default=None, compare=False)
    # Whether its result is kept in `store/`, and so comes back after an edit is undone.
    is_kept: bool = False
    # The job whose model it scores with.
    training: "Job | None" = None
    # The jobs whose predictions it learns from.
    teachers: Sequence["Job"] = ()
    # The file of its fold, if a fold owns it. Deleting that file asks for the job again.
    fold_file: Path | None = None
    # The checksum of its backbone, if that is a local folder.
    model_content: str | None = None

    @cached_property
    def digest(self) -> str:
        return storage.digest(self.settings)

    def table(self, task: str) -> Path:
        return self.output / f"{task}.parquet"

    @property
    def result(self) -> Result:
        paths = list(map(self.table, self.tasks)) or [self.output]
        store = self.folder.store if self.folder and self.is_kept else None
        return Result.shown_in(paths[0].parent, self.digest, [path.name for path in paths], store)

    @cached_property
    def upstream(self) -> set[Path]:
        """The outputs of all jobs that it depends on, directly or not."""
        direct = [*self.inputs, *self.teachers, *filter(None, [self.training])]
        return {job.output for job in direct}.union(*(job.upstream for job in direct))

    def input_checksums(self) -> list[str | None]:
        """Return what its record must hold under `inputs`."""
        return [job.result.content_id for job in self.inputs]

    def write_record(self, files: Iterable[Path] = (), *, is_large: bool = False, **details: Any) -> None:
        """Finish the job by recording the checksums of its inputs and of the files that it wrote.

        Large files are read again only once their size or time changes, or before they are used.
        """
        home = self.output.parent
        written = checksums(files, home)
        if is_large:
            details["stamps"] = {name: size_and_time(home / name) for name in written}
        storage.write_record(
            self.output, self.digest, inputs=self.input_checksums(), files=written, **details
        )

    def inspect(self, result: Result | None = None, *, fresh: bool = False) -> Status:
        """Judge one result alone, by default the one at the job's path. `Store` also judges inputs."""
        result = result or self.result
        status = result.inspect(fresh=fresh)
        if status.state != "done":
            return status
        if self.system and self.folder and (fault := earlier_fault(result, self.system, self.folder)):
            return Status("stale", status.path, fault)
        if result == self.result and (lacking := [path for path in self.files if not path.exists()]):
            return Status("pending", lacking[0])
        return status

    def is_done(self) -> bool:
        return self.inspect().state == "done"

    def fits_model(self, scores: Result) -> bool:
        """Return whether these scores were made with the weights that the job's fold has now."""
        model = self.training.result.record if self.training else {}
        return not model or scores.record.get("weights") == weights_id(model)

    def require_done(self) -> None:
        """Read every byte of the result before it is used, and refuse one that is not done."""
        status = self.inspect(fresh=True)
        if status.state == "damaged" and "stamps" in self.result.record:
            # Damage that keeps a file's size and time is seen only here, so the next run must be told.
            os.utime(status.path)
        if status.state != "done":
            raise storage.unusable(status.path, status.state)
        if not self.fits_model(self.result):
            raise storage.unusable(status.path, "stale")
