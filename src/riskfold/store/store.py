"""The store says which jobs are due. `status`, `plan`, `clean` and Snakemake all ask here, and so agree.

Each finished training or scoring is kept in `store/` under its digest. The paths under `systems/` are hard
links that show the current ones. For each job's name, a note says what its path was last meant to show.
Every other result is computed from those, and records the checksums of its inputs.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.store.migrations.v0_2 import recorded_inputs
from riskfold.store.result import Result, Status


class Store:
    """A results folder at one moment. Each job is judged once."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder
        self._statuses: dict[Path, Status] = {}

    def status(self, job: Job) -> Status:
        if job.output not in self._statuses:
            self._statuses[job.output] = self._of_kept(job) if job.is_kept else self._of_computed(job)
        return self._statuses[job.output]

    def stays_done(self, job: Job, about_to_run: Collection[Path]) -> bool:
        """Return whether the job is done, and depends on none of these outputs."""
        return self.status(job).state == "done" and job.upstream.isdisjoint(about_to_run)

    def has_other_inputs(self, job: Job, result: Result | None = None) -> bool:
        """Return whether an input now has another result than the one that the job read for `result`."""
        if not job.inputs or (recorded := recorded_inputs((result or job.result).record)) is None:
            return False
        for upstream in job.inputs:
            status = self.status(upstream)
            if status.source and status.source.content_id not in recorded:
                return True
            if status.state == "stale" and not upstream.is_kept:
                return True
        return False

    def _of_computed(self, job: Job) -> Status:
        status = self._inspect(job, job.result)
        if not status.is_due and job.system and any(self.status(upstream).is_due for upstream in job.inputs):
            return Status("pending", status.path, "its model is trained again")
        return status

    def _of_kept(self, job: Job) -> Status:
        note_path = self._folder.note(job.name)
        note = storage.read_record(note_path)
        stage = note.get("stage") if note.get("digest") == job.digest else None
        shown = self._inspect(job, job.result)
        if shown.state == "pending" and stage == "shown":
            if job.output.exists():
                return Status("stale", shown.path, "a file is missing or damaged")
            return Status("pending", shown.path, "its result was deleted")

        candidates = [shown]
        for copy in self._copies(job) if shown.is_due else ():
            candidates.append(self._inspect(job, copy))
            if candidates[-1].source:
                break
        if not (source := candidates[-1].source):
            if damaged := [found.path for found in candidates if found.state == "damaged"]:
                return Status("damaged", damaged[0], f"{damaged[0]} is not what its job wrote")
            if job.output.exists():
                return Status("stale", shown.path, shown.cause or self._changes(job))
            return Status("pending", shown.path)

        if cause := self._why_again(job):
            return Status("pending", shown.path, cause)
        if stage == "planned" and source.run_id in note["replaces"]:
            cause = f"its rerun did not finish; to keep the earlier result, delete {note_path}"
            return Status("pending", shown.path, cause)
        if shown.state == "damaged":
            cause = f"{shown.path} will be put back from {source.home}, with no job"
            return Status("damaged", shown.path, cause, source)
        return Status("done", shown.path, source=source)

    def _why_again(self, job: Job) -> str | None:
        """Return why a job must run although it has a sound result."""
        if job.training and self.status(job.training).is_due:
            return "its model is trained again"
        if any(self.status(teacher).is_due for teacher in job.teachers):
            return "its teacher answers again"
        if job.fold_file and not job.fold_file.exists():
            return f"{job.fold_file} was deleted"
        return None

    def earlier_runs(self, job: Job) -> list[str]:
        """List the `run_id` of each of the job's sound results, which a rerun is to replace."""
        return [result.run_id for result in [job.result, *self._copies(job)] if result.is_done()]

    def _inspect(self, job: Job, result: Result) -> Status:
        status = job.inspect(result)
        if status.is_due:
            return status
        if self.has_other_inputs(job, result):
            return Status("stale", status.path, "an input was made again")
        if job.is_kept and self._has_other_weights(job, result.record):
            return Status("stale", status.path, "made with other weights")
        return status

    def _has_other_weights(self, job: Job, record: dict[str, Any]) -> bool:
        if job.model_content and record.get("model_content") not in (None, job.model_content):
            return True
        model = self.status(job.training).source if job.training else None
        return model is not None and record.get("weights") != model.content_id

    def _copies(self, job: Job) -> Iterator[Result]:
        yield job.result.kept
        # Such as one under the system's former name, which no run has kept yet.
        yield from (job.result.at(result.home) for result in self.shown if result.key == job.result.key)

    @cached_property
    def shown(self) -> list[Result]:
        """Every result under `systems/`, whether or not the study still has its system."""
        homes = [*self._folder.root.glob("systems/*/*/"), *self._folder.root.glob("systems/*/*/*/")]
        return [result for home in homes if (result := Result.found_in(home, self._folder.store))]

    def _changes(self, job: Job) -> str:
        found = Result.found_in(job.result.home, self._folder.store)
        record = found.record if found else {}
        changed = ", ".join(_changed_keys(record.get("settings", job.settings), job.settings))
        return f"changed: {changed}" if changed else "a file is missing or damaged"


def _changed_keys(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changed_keys(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        yield key
