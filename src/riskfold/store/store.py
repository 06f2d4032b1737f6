"""Which training and scoring is due. `status`, `plan` and Snakemake all ask here, and so agree.

Each finished result is kept in `store/` under its digest. The paths under `systems/` are hard links that
show the current ones. For each job's name, a note says what its path was last meant to show.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from riskfold.core import storage
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.store.result import Finding, Result, weights_id

# What a note can say. A run has planned the job; the job has ended; a run has since seen its result in place.
# Only after that does a missing file mean that the user deleted it, and not Snakemake, after a failure.
Stage = Literal["planned", "finished", "shown"]


@dataclass(frozen=True)
class Standing:
    """Where a job stands, and why."""

    state: Literal["done", "damaged", "stale", "pending"]
    cause: str | None = None
    # A sound result of it. With one, no job runs, even if its path shows a damaged copy or another result.
    source: Result | None = None

    @property
    def is_due(self) -> bool:
        return self.source is None


class Store:
    """A results folder's training and scoring, at one moment."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder
        self._standings: dict[str, Standing] = {}

    def standing(self, job: Job) -> Standing:
        if job.name not in self._standings:
            self._standings[job.name] = self._judge(job)
        return self._standings[job.name]

    def _judge(self, job: Job) -> Standing:
        note_path = self._folder.note(job.name)
        note = storage.read_record(note_path)
        stage = note.get("stage") if note.get("digest") == job.digest else None
        shown = self._inspect(job, job.result)
        if shown.state == "missing" and stage == "shown":
            if job.output.exists():
                return Standing("stale", "a file is missing or damaged")
            return Standing("pending", "its result was deleted")

        findings = [shown]
        source = job.result if shown.state == "intact" else None
        for copy in () if source else self._copies(job):
            findings.append(self._inspect(job, copy))
            if findings[-1].state == "intact":
                source = copy
                break
        if not source:
            if damaged := [finding.path for finding in findings if finding.state == "damaged"]:
                return Standing("damaged", f"{damaged[0]} is not what its job wrote")
            return Standing("stale", self._changes(job)) if job.output.exists() else Standing("pending")

        if job.training and self.standing(job.training).is_due:
            return Standing("pending", "its model is trained again")
        if any(self.standing(teacher).is_due for teacher in job.teachers):
            return Standing("pending", "its teacher answers again")
        if job.fold_file and not job.fold_file.exists():
            return Standing("pending", f"{job.fold_file} was deleted")
        if stage == "planned" and source.identity in note["replaces"]:
            return Standing(
                "pending", f"its rerun did not finish; to keep the earlier result, delete {note_path}"
            )
        if shown.state == "damaged":
            return Standing(
                "damaged", f"{shown.path} will be put back from {source.home}, with no job", source
            )
        return Standing("done", source=source)

    def earlier_results(self, job: Job) -> list[str]:
        """The identities of its sound results, which a rerun is to replace."""
        results = [job.result, *self._copies(job)]
        return [result.identity for result in results if result.inspect().state == "intact"]

    def _inspect(self, job: Job, result: Result) -> Finding:
        """A sound result is still another job's if it was made with other weights."""
        finding = job.inspect() if result == job.result else result.inspect()
        if finding.state != "intact":
            return finding
        if result != job.result and job.earlier_fault(result):
            return Finding("other", finding.path)
        record, model = result.record, self.standing(job.training).source if job.training else None
        other_backbone = job.model_content and record.get("model_content") not in (None, job.model_content)
        other_weights = model and record.get("weights") != weights_id(model.record)
        return Finding("other", finding.path) if other_backbone or other_weights else finding

    def _copies(self, job: Job) -> Iterator[Result]:
        yield job.result.at(self._folder.kept(job.result))
        # Such as a result of 0.1 under the system's former name.
        yield from (job.result.at(result.home) for result in self.shown if result.key == job.result.key)

    @cached_property
    def shown(self) -> list[Result]:
        """Every result under `systems/`, of the present systems or not."""
        homes = [*self._folder.root.glob("systems/*/*/"), *self._folder.root.glob("systems/*/*/*/")]
        return [result for home in homes if (result := Result.found_in(home, self._folder.store))]

    def _changes(self, job: Job) -> str:
        found = Result.found_in(job.result.home, self._folder.store)
        record = found.record if found else {}
        if changed := ", ".join(_changed_keys(record.get("settings", job.settings), job.settings)):
            return f"changed: {changed}"
        if job.result.inspect().state == "intact" and (fault := job.earlier_fault(job.result)):
            return fault
        return "made with other weights" if job.is_done() else "a file is missing or damaged"


def _changed_keys(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changed_keys(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        yield key
