"""An attempt at a system's job: its lock, the run that owns it, and the record of how it ended."""

import os
import traceback
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from riskfold.core import storage
from riskfold.core.errors import NodeFault, Refusal
from riskfold.plan.plan import Plan
from riskfold.plan.status import is_running
from riskfold.store import locks
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.systems.base import System

RUN_VARIABLE = "RISKFOLD_RUN"
# Retries are for jobs that were stopped from outside. One that keeps crashing must not keep its GPU.
MAX_CRASHES = 3
# Nor must one that is stopped before it saves anything. The third attempt has all the memory it will get.
MAX_STALLS = 3
# Long enough for `is_running` to let go.
LOCK_WAIT_SECONDS = 3
STOPPED = "stopped from outside: time limit, scancel, preemption or host memory"
PREEMPTED = "stopped from outside: preempted"
DISK_FULL = "the disk is full, or your quota is used up; `riskfold clean` lists what can go"
STALLED = (
    f"stopped from outside {MAX_STALLS} times in a row with no progress saved; SLURM's log says why. "
    "For the time limit, raise train_minutes or score_minutes under resources and the profile's "
    "max_minutes, or lower checkpoint_seconds. "
    "For host memory, raise memory_gb and the profile's max_memory_gb."
)


@dataclass(frozen=True)
class _Record:
    """A job's attempts in one run. It is written as each begins, since one that is killed writes nothing."""

    run: str | None
    cause: str = STOPPED
    details: str = ""
    crashes: int = 0
    # Attempts in a row that were stopped with no progress. One with the cause STOPPED is not yet counted.
    stalls: int = 0
    # Where the last attempt saved its progress, and when that had last changed as it began.
    progress_path: str | None = None
    progress_time: int | None = None
    # A job that SLURM preempts and requeues keeps its id.
    slurm_job: str | None = None

    @property
    def is_final(self) -> bool:
        return self.crashes >= MAX_CRASHES or self.stalls >= MAX_STALLS

    def settled(self, preempted: bool) -> "_Record":
        """Count the last attempt, once it has ended. Preemption is no fault of the job's."""
        if self.is_final:
            return self
        cause = PREEMPTED if preempted and self.cause == STOPPED else self.cause
        if time_of_change(self.progress_path) != self.progress_time:
            return replace(self, stalls=0, cause=cause)
        stalls = self.stalls + 1 if cause == STOPPED else self.stalls
        return replace(self, stalls=stalls, cause=STALLED if stalls >= MAX_STALLS else cause)


def _read(folder: ResultsFolder, job: Job) -> _Record | None:
    """Read the job's attempts, or return None if it has not begun in this run or has succeeded."""
    stored, run = storage.read_record(folder.attempt(job.name)), os.environ.get(RUN_VARIABLE)
    if not run or (stored.get("run"), stored.get("digest")) != (run, job.digest):
        return None
    return _Record(**{field.name: stored[field.name] for field in fields(_Record)})


def _write(folder: ResultsFolder, job: Job, record: _Record) -> None:
    storage.write_record(folder.attempt(job.name), job.digest, **asdict(record))


def time_of_change(path: str | None) -> int | None:
    if path is None:
        return None
    try:
        # Opened, since a network file system may answer a mere `stat` from its cache.
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        return os.fstat(descriptor).st_mtime_ns
    finally:
        os.close(descriptor)


def progress_path(plan: Plan, job: Job, system: System) -> Path | None:
    """Return the path that changes whenever the job saves work for its next attempt."""
    if job.name.startswith(("smoke/", "quantise/")):
        return None
    return plan.folder.replies if system.host else plan.checkpoint_path(job)


@contextmanager
def attempt(folder: ResultsFolder, job: Job, progress: Path | None = None) -> Iterator[None]:
    """Hold the job's lock, and leave a record unless the block succeeds."""
    folder.attempt(job.name).parent.mkdir(parents=True, exist_ok=True)
    if not (lock := locks.acquire(folder.lock(job.name), LOCK_WAIT_SECONDS)):
        raise Refusal(f"Another process is running {job.name}. Wait for it, or cancel it.")
    try:
        with _recording_failure(folder, job, _begin(folder, job, progress)):
            yield
    finally:
        lock.release()


def _begin(folder: ResultsFolder, job: Job, progress: Path | None) -> _Record:
    record = _Record(os.environ.get(RUN_VARIABLE), slurm_job=os.environ.get("SLURM_JOB_ID"))
    if last := _read(folder, job):
        last = last.settled(preempted=last.slurm_job is not None and last.slurm_job == record.slurm_job)
        if last.is_final:
            _write(folder, job, last)
            # Snakemake has deleted the log that told of it.
            raise Refusal(f"Not tried again in this run, as it failed with: {last.details or last.cause}")
        record = replace(record, crashes=last.crashes, stalls=last.stalls)
    watched = str(progress) if progress else None
    return replace(record, progress_path=watched, progress_time=time_of_change(watched))


@contextmanager
def _recording_failure(folder: ResultsFolder, job: Job, record: _Record) -> Iterator[None]:
    path, crashed = folder.attempt(job.name), replace(record, crashes=record.crashes + 1)
    # Written now, since a full disk still allows a rename.
    spare = _spare_record(folder, job)
    storage.write_record(spare, job.digest, **asdict(replace(crashed, cause=DISK_FULL)))
    try:
        _write(folder, job, record)
        yield
    except Exception as error:
        if isinstance(error, Refusal):
            crashes = crashed.crashes if isinstance(error, NodeFault) else MAX_CRASHES
            failure = replace(record, crashes=crashes, cause=str(error))
        else:
            failure = replace(
                crashed, cause=f"{type(error).__name__}: {error}", details=traceback.format_exc()
            )
        try:
            _write(folder, job, failure)
        except OSError:
            spare.replace(path)
        raise
    else:
        path.unlink()
    finally:
        spare.unlink(missing_ok=True)


def _spare_record(folder: ResultsFolder, job: Job) -> Path:
    path = folder.attempt(job.name)
    return path.with_name(f".{path.name}.disk-full")


def record_rejection(folder: ResultsFolder, job: Job, cause: str) -> None:
    """Record why SLURM would not take a job, so that `riskfold status` names the cause."""
    _write(folder, job, _Record(os.environ.get(RUN_VARIABLE), cause, crashes=MAX_CRASHES))


def reason_to_give_up(folder: ResultsFolder, job: Job, preempted: bool) -> str | None:
    """Return why another attempt at a failed job would end at once, if it would."""
    # This raises on a full disk, where an attempt cannot even record its start.
    storage.write_text(probe := _spare_record(folder, job).with_suffix(".probe"), "room")
    probe.unlink()
    if is_running(folder, job) or not (last := _read(folder, job)):
        return None
    last = last.settled(preempted)
    # Any other is counted by the next attempt.
    if last.is_final or preempted:
        _write(folder, job, last)
    return last.cause if last.is_final else None


def claim(folder: ResultsFolder, jobs: Iterable[Job]) -> None:
    """Name a new run, which takes these jobs over from any that an earlier run left in the queue."""
    run = os.environ[RUN_VARIABLE] = uuid.uuid4().hex
    for job in jobs:
        storage.write_text(folder.owner(job.name), run)


def require_claim(folder: ResultsFolder, job: Job) -> None:
    owner = folder.owner(job.name)
    if RUN_VARIABLE in os.environ and owner.exists() and owner.read_text() != os.environ[RUN_VARIABLE]:
        raise Refusal(f"A later run has taken over {job.name}.")
