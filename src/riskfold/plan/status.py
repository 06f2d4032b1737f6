"""Where each system and fold stands, against a study's config as it is now."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from riskfold.core import storage
from riskfold.core.predictions import NO_FOLD
from riskfold.plan.plan import Plan
from riskfold.plan.prepare import Prepared
from riskfold.plan.quantised import quantise_job_of
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.store.locks import is_locked
from riskfold.store.store import Store
from riskfold.study.lineup import NOT_RUN


@dataclass(frozen=True)
class FoldStatus:
    """One line of `riskfold status`."""

    system: str
    # None for a system that has no folds, or is switched off.
    fold: int | None
    # done, running, damaged, failed, stale, pending or not run
    state: str
    # The job that decides the state, why, and its log.
    job: str | None = None
    cause: str | None = None
    log: str | None = None


def study_status(plan: Plan) -> list[FoldStatus]:
    rows, store = [], Store(plan.folder)
    for name, system in plan.lineup.all_systems.items():
        if name not in plan.lineup.systems:
            rows.append(FoldStatus(name, None, NOT_RUN))
        else:
            folds = plan.learning_folds(name) if system.traits.per_fold else [None]
            rows += [_fold_status(plan, store, name, fold) for fold in folds]
    return rows


def _fold_status(plan: Plan, store: Store, system: str, fold: int | None) -> FoldStatus:
    jobs = {job.name.replace("/", " "): job for job in plan.reading_jobs(system) if store.status(job).is_due}
    if fold is not None and plan.lineup.systems[system].traits.stores:
        jobs["train"] = plan.train_job(system, fold)
    for split in plan.splits(system):
        if (number := NO_FOLD if fold is None else fold) in plan.folds_of(system, split):
            jobs[f"score {split}"] = plan.score_job(system, number, split)
    if not jobs:
        # A kind that stores nothing is refitted only when it is given posts.
        return FoldStatus(system, fold, "done")
    states = [(*_job_state(plan, store, job), step, plan.folder.log(job.name)) for step, job in jobs.items()]
    reading = states[: sum(step.startswith("read ") for step in jobs)]
    first_state = "done" if reading else states[0][0]
    state, cause, step, log = min(reading or states, key=lambda of_job: _urgency(of_job[0], first_state))
    if state in ("pending", "stale") and (first := quantise_job_of(plan, plan.lineup.systems[system])):
        # The fold waits for that job.
        if is_running(plan.folder, first):
            state, cause, step, log = "running", None, "quantise", plan.folder.log(first.name)
        elif failure := last_failure(plan.folder, first):
            state, cause, step, log = "failed", failure, "quantise", plan.folder.log(first.name)
    if state == "done":
        return FoldStatus(system, fold, state)
    return FoldStatus(system, fold, state, step, cause, str(log) if log.exists() else None)


def _urgency(state: str, training_state: str) -> int:
    """Rank a job's state. Until training is done, what its scoring jobs left behind says nothing."""
    order = ["running", "damaged", "failed", "stale", "pending", "done"]
    return -1 if state == training_state != "done" else order.index(state)


def _job_state(plan: Plan, store: Store, job: Job) -> tuple[str, str | None]:
    if is_running(plan.folder, job):
        log = plan.folder.log(job.name)
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return "running", lines[-1] if lines else None
    status = store.status(job)
    if status.is_due and status.state != "damaged" and (cause := last_failure(plan.folder, job)):
        return "failed", cause
    return status.state, status.cause


def fold_warnings(prepared: Prepared, store: Store) -> Iterator[str]:
    """Yield what has happened to the folds and what that will cost, before they are stored."""
    if not prepared.new_folds:
        return
    plan = prepared.plan
    jobs = [job for name in plan.lineup.systems for job in plan.train_jobs(name)]
    due = sum(store.status(job).is_due for job in jobs)
    cost = f" So {due} of {len(jobs)} models will be trained and scored." if due else ""
    yield f"{prepared.new_folds}{cost} The earlier results stay cached, and return if you undo the change."


def damaged_files(prepared: Prepared) -> list[Path]:
    """List the damaged files that belong to no system. A run mends them without a GPU."""
    plan = prepared.plan
    jobs = [*map(plan.fold_job, plan.all_folds), *plan.heldout_tables(), *plan.new_post_tables()]
    jobs += [
        plan.metrics_job(),
        plan.tables_job(),
        plan.report_job(),
        plan.errors_job(),
        plan.predictor_job(),
    ]
    if plan.study.unlabelled:
        jobs.append(plan.submission_job())
    paths = [path for path, _, _ in prepared.tables if storage.is_damaged(path)]
    paths += [status.path for status in map(Job.inspect, jobs) if status.state == "damaged"]
    return list(dict.fromkeys(paths))


def is_running(folder: ResultsFolder, job: Job) -> bool:
    return folder.attempt(job.name).exists() and is_locked(folder.lock(job.name))


def last_failure(folder: ResultsFolder, job: Job) -> str | None:
    record = storage.read_record(folder.attempt(job.name))
    return record["cause"] if record.get("digest") == job.digest else None
