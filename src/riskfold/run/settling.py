"""Brings a results folder in line with its study as a run starts, so that only due jobs are left."""

import uuid
from collections.abc import Iterable, Sequence

from filelock import BaseFileLock

from riskfold.core import storage
from riskfold.core.errors import bullet_list, refuse_if_any
from riskfold.plan.plan import Plan
from riskfold.plan.prepare import Prepared
from riskfold.plan.status import is_running
from riskfold.run.attempts import claim
from riskfold.run.messages import say
from riskfold.run.stale import retire_stale_results
from riskfold.store import keeping, locks
from riskfold.store.access import inherit_access, set_access
from riskfold.store.checkpoints import arrange_checkpoints
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.store.migrations.migrate import migrate
from riskfold.store.reserved import our_paths
from riskfold.store.store import Store


def hold_folder(folder: ResultsFolder) -> BaseFileLock | None:
    """Take a lock, by which `riskfold clean` knows that a run is under way while this process lives."""
    path = folder.lock(f"runs/{uuid.uuid4().hex}")
    path.parent.mkdir(parents=True, exist_ok=True)
    for ended in path.parent.glob("*.lock"):
        if not locks.is_locked(ended):
            ended.unlink(missing_ok=True)
    return locks.acquire(path)


def show_audit(prepared: Prepared) -> None:
    if warnings := prepared.report.get("warnings"):
        say("Data audit:", bullet_list(warnings))


def settle(prepared: Prepared, store: Store, needed: Sequence[Job], planned: Sequence[Job]) -> None:
    """Store the posts and settings, keep what is about to be replaced, and show what was kept.

    `needed` is the training and scoring behind the run's targets, and `planned` the jobs that will run.
    """
    plan, folder = prepared.plan, prepared.plan.folder
    due, names = [job for job in planned if job.is_kept], {job.name for job in planned}
    sources = {job.name: store.status(job).source for job in needed if job.name not in names}
    cached = [job for job in needed if sources.get(job.name)]
    misplaced = [job for job in cached if sources[job.name] != job.result]
    # An earlier run may have left another job in the queue under the same name.
    taken_over = [job for job in cached if job in misplaced or _was_planned_otherwise(folder, job)]
    refuse_if_any(
        "Jobs of an earlier run are still running. Wait for them, or cancel them",
        [job.name for job in [*planned, *taken_over] if is_running(folder, job)],
    )
    folder.root.mkdir(parents=True, exist_ok=True)
    set_access(folder.plans, [*our_paths(folder.root), plan.checkpoint_folder], plan.study.share_with_group)
    inherit_access(folder.plans)
    prepared.store()
    show_audit(prepared)
    migrate(folder, store.shown)
    _mend_folds(plan)
    claim(folder, [*planned, *taken_over])

    homes = [job.result.home for job in needed if not is_running(folder, job)]
    for home in dict.fromkeys([*(source.home for source in sources.values() if source), *homes]):
        if not home.is_relative_to(folder.store):
            keeping.keep_shown(folder, home)
    retire_stale_results(plan, planned, store)
    arrange_checkpoints(folder, plan.checkpoint_folder, [*due, *taken_over], due)
    for job in misplaced:
        keeping.show(folder, job)
    if misplaced:
        say(f"Restored {len(misplaced)} result(s) from the cache, so their jobs need not run again.")
    keeping.note(folder, cached, "shown")
    _forget_former_names(plan)
    for job in due:
        details = {"replaces": store.earlier_runs(job), "checkpoints": str(plan.checkpoint_folder)}
        storage.write_record(folder.note(job.name), job.digest, stage="planned", **details)


def _was_planned_otherwise(folder: ResultsFolder, job: Job) -> bool:
    note = storage.read_record(folder.note(job.name))
    return note.get("stage") == "planned" and note["digest"] != job.digest


def _forget_former_names(plan: Plan) -> None:
    """Drop the notes of former systems, so that deleting their folders asks for no job."""
    for path in plan.folder.notes.rglob("*.json"):
        if (
            path.parent.name not in plan.lineup.all_systems
            and storage.read_record(path).get("stage") == "shown"
        ):
            path.unlink()


def _mend_folds(plan: Plan) -> None:
    def is_faulty(job: Job) -> bool:
        return job.output.exists() and not (job.is_done() and job.result.record.get(storage.SEALED))

    if faulty := [fold for fold in plan.all_folds if is_faulty(plan.fold_job(fold))]:
        from riskfold.run.jobs.tables import run_fold  # slow to import, and most runs never need it

        for fold in faulty:
            run_fold(plan, fold)


def confirm(folder: ResultsFolder, jobs: Iterable[Job]) -> None:
    """Note, as a run ends, that these results are in place. Deleting one now asks for its job again."""
    finished = [job for job in jobs if keeping.stage_of(folder, job) == "finished" and job.output.exists()]
    keeping.note(folder, finished, "shown")
