"""An attempt at a system's job: its lock, the run that owns it, and the record of how it ended."""

import os
import traceback
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from riskfold.core import storage
from riskfold.core.errors import NodeFault, Refusal
from riskfold.plan.folder import ResultsFolder
from riskfold.plan.job import Job

RUN_VARIABLE = "RISKFOLD_RUN"
# Retries are for jobs that were stopped from outside. One that keeps crashing must not keep its GPU.
MAX_CRASHES = 3
# Long enough for `is_running` to let go.
LOCK_WAIT_SECONDS = 3
STOPPED = "stopped from outside: time limit, scancel, preemption or host memory"


@contextmanager
def attempt(folder: ResultsFolder, job: Job) -> Iterator[None]:
    """Holds the job's lock, and leaves a record unless the block succeeds."""
    path, run = folder.attempt(job.name), os.environ.get(RUN_VARIABLE)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder.lock(job.name)).acquire(timeout=LOCK_WAIT_SECONDS)
    except Timeout:
        raise Refusal(f"Another process is running {job.name}. Wait for it, or cancel it.") from None
    with held:
        last = storage.read_record(path)
        crashes = last["crashes"] if run and (last.get("run"), last.get("digest")) == (run, job.digest) else 0
        if crashes >= MAX_CRASHES:
            # Snakemake has deleted the log that told of it.
            raise Refusal(f"Not tried again in this run, as it failed with: {last['details']}")

        def record(crashes: int, cause: str, details: str = "") -> None:
            storage.write_record(
                path, job.digest, run=run, crashes=crashes, cause=cause, details=details or cause
            )

        record(crashes, STOPPED)
        try:
            yield
        except Refusal as refusal:
            record(crashes + 1 if isinstance(refusal, NodeFault) else MAX_CRASHES, str(refusal))
            raise
        except Exception as error:
            record(crashes + 1, f"{type(error).__name__}: {error}", traceback.format_exc())
            raise
        path.unlink()


def claim(folder: ResultsFolder, jobs: Iterable[Job]) -> None:
    """Names a new run, which takes these jobs over from any that an earlier run left in the queue."""
    run = os.environ[RUN_VARIABLE] = uuid.uuid4().hex
    for job in jobs:
        storage.write_text(folder.owner(job.name), run)


def require_claim(folder: ResultsFolder, job: Job) -> None:
    owner = folder.owner(job.name)
    if RUN_VARIABLE in os.environ and owner.exists() and owner.read_text() != os.environ[RUN_VARIABLE]:
        raise Refusal(f"A later run has taken over {job.name}.")
