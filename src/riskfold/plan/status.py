"""Where each system and fold stands, against a study's config as it is now."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from riskfold.core import storage
from riskfold.plan.folder import ResultsFolder
from riskfold.plan.job import Job
from riskfold.plan.plan import Plan
from riskfold.study.lineup import NOT_RUN


@dataclass(frozen=True)
class FoldStatus:
    """One line of `riskfold status`."""

    system: str
    # None for a system that has no folds, or is switched off.
    fold: int | None
    # done, running, failed, stale, pending or not run
    state: str
    # The job that decides the state, why, and its log.
    job: str | None = None
    cause: str | None = None
    log: str | None = None


def study_status(plan: Plan) -> list[FoldStatus]:
    rows = []
    for name, system in plan.lineup.all_systems.items():
        if name not in plan.lineup.systems:
            rows.append(FoldStatus(name, None, NOT_RUN))
        else:
            folds = plan.folds if system.traits.per_fold else [None]
            rows += [_fold_status(plan, name, fold) for fold in folds]
    return rows


def _fold_status(plan: Plan, system: str, fold: int | None) -> FoldStatus:
    jobs = {}
    if fold is not None and plan.lineup.systems[system].traits.stores:
        jobs["train"] = plan.train_job(system, fold)
    for split in plan.splits(system):
        jobs[f"score {split}"] = plan.prediction_jobs(system, split)[fold or 0]
    states = [(*_job_state(plan, job), step, plan.folder.log(job.name)) for step, job in jobs.items()]
    state, cause, step, log = min(states, key=lambda of_job: _urgency(of_job[0], states[0][0]))
    if state == "done":
        return FoldStatus(system, fold, state)
    return FoldStatus(system, fold, state, step, cause, str(log) if log.exists() else None)


def _urgency(state: str, training_state: str) -> int:
    """Until training is done, what its scoring jobs left behind says nothing."""
    order = ["running", "failed", "stale", "pending", "done"]
    return -1 if state == training_state != "done" else order.index(state)


def _job_state(plan: Plan, job: Job) -> tuple[str, str | None]:
    if is_running(plan.folder, job):
        log = plan.folder.log(job.name)
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return "running", lines[-1] if lines else None
    if job.is_done():
        return "done", None
    if cause := last_failure(plan.folder, job):
        return "failed", cause
    if job.stale_outputs():
        stored = storage.read_record(job.stamped[0]).get("settings")
        changed = ", ".join(_changed_keys(stored, job.settings)) if stored else ""
        return "stale", f"changed: {changed}" if changed else "a file is missing or damaged"
    return "pending", None


def _changed_keys(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changed_keys(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        yield key


def is_running(folder: ResultsFolder, job: Job) -> bool:
    if not folder.attempt(job.name).exists():
        return False
    try:
        with FileLock(folder.lock(job.name), blocking=False):
            return False
    except Timeout:
        return True


def last_failure(folder: ResultsFolder, job: Job) -> str | None:
    record = storage.read_record(folder.attempt(job.name))
    return record["cause"] if record.get("digest") == job.digest else None
