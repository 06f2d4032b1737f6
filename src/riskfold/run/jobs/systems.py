"""The jobs of a system of any kind: training, scoring and the smoke test."""

import logging
import os
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.core.digests import TRAINING
from riskfold.core.errors import Refusal, refusing_full_disk
from riskfold.core.predictions import NO_FOLD, Split, prediction_table, write_predictions
from riskfold.core.timelines import Timelines, timelines_of
from riskfold.llm.checkpoints import Checkpoint
from riskfold.plan.earlier_scores import earlier_scores, unscored
from riskfold.plan.plan import Plan
from riskfold.plan.quantised import copies_folder, quantise_job
from riskfold.run.attempts import RUN_VARIABLE, attempt, progress_path
from riskfold.run.jobs.workspaces import job_workspace, require_trained_on
from riskfold.store import keeping
from riskfold.store.access import apply_access
from riskfold.store.job import Job
from riskfold.store.migrations.faults import CORRECTIONS, checkpoint_digest
from riskfold.store.result import trained_files, weights_id
from riskfold.systems.base import System
from riskfold.systems.reads_once import ReadsOnce
from riskfold.systems.states import STATES_FILE, write_states
from riskfold.systems.workspace import ANSWERING, LEARNING_SECONDS, POSTS_CUT, Posts, Workspace

log = logging.getLogger(__name__)

SMOKE_POSTS = 4


def run_train(plan: Plan, name: str, fold: int) -> None:
    system, job = plan.lineup.systems[name], plan.train_job(name, fold)
    if _show_if_just_made(plan, job):
        return
    _require_states(job)
    with _running(plan, job, system, fold, "heldout") as run:
        run.work.folder.mkdir(parents=True, exist_ok=True)
        system.fit(run.work.training_posts(), run.work)
        files = trained_files(job.result.home)
        for path in files:
            apply_access(path)
        job.write_record(files, **run.record())


def run_read(plan: Plan, batch_digest: str) -> None:
    read_batch(plan, batch_digest, plan.stored(plan.batches_by_digest[batch_digest][0].table)["post"])


def read_batch(plan: Plan, batch_digest: str, texts: pd.Series, work: Workspace | None = None) -> None:
    """Store the states of a batch's texts, which go by their digests. `work` replaces a job's workspace."""
    batch, job = plan.batches_by_digest[batch_digest]
    system = job.system
    assert isinstance(system, ReadsOnce)
    with _running(plan, job, system, NO_FOLD, "heldout", work) as run:
        path = job.output.with_name(STATES_FILE)
        # Without its record, no job uses states that another has replaced.
        job.output.unlink(missing_ok=True)
        write_states(path, system.read(list(texts), batch.statements, run.work))
        apply_access(path)
        job.write_record([path], is_large=True, texts=list(texts.index), **run.record())


def _require_states(job: Job) -> None:
    """Refuse to go on without a job's states, as it would otherwise load a backbone on the submit host."""
    for reading in job.inputs:
        if not reading.is_done():
            reading.require_done()


def _show_if_just_made(plan: Plan, job: Job) -> bool:
    """Reuse a result of this run: an equal system's, or that of an attempt that failed late."""
    kept, run = job.result.kept, os.environ.get(RUN_VARIABLE)
    if not (run and kept.record.get("run") == run and kept.is_done() and job.fits_model(kept)):
        return False
    log.info("This run has made the result already, as %s.", kept.record["job"])
    keeping.show(plan.folder, job)
    return True


def run_score(plan: Plan, name: str, fold: int, split: Split) -> None:
    """Score one split. `fold` is NO_FOLD for a system that has none."""
    system, job = plan.lineup.systems[name], plan.score_job(name, fold, split)
    _require_states(job)
    posts = plan.posts_to_answer(split, fold)
    score_posts(plan, job, system, fold, split, posts["post"].to_dict(), timelines_of(posts))


def score_posts(
    plan: Plan, job: Job, system: System, fold: int, split: Split, posts: Posts, timelines: Timelines = ()
) -> None:
    """Store one fold's answers to these posts as the job's tables."""
    if _show_if_just_made(plan, job):
        return
    with _running(plan, job, system, fold, split) as run:
        if posts:
            tables = _score(plan, job, system, split, posts, timelines, run)
        else:
            tables = {
                task: prediction_table({}, plan.codebook.tasks[task], {}, fold, split) for task in job.tasks
            }
        record = run.record() | {"inputs": job.input_checksums()}
        for task, table in tables.items():
            write_predictions(job.table(task), table, plan.codebook.tasks[task], job.digest, **record)


def _score(
    plan: Plan, job: Job, system: System, split: Split, posts: Posts, timelines: Timelines, run: "_SystemRun"
) -> dict[str, pd.DataFrame]:
    """Return the posts' tables. What an earlier run has scored is taken over, with the time that it took."""
    record, earlier = run.work.record, earlier_scores(plan, job, posts, run.work.base_commit)
    new_posts = unscored(posts, earlier)
    scorer, started = system.open(run.work), time.monotonic()
    tables = scorer.score(job.tasks, new_posts, split, timelines) if new_posts else {}
    seconds = run.checkpoint.earlier_seconds + time.monotonic() - started - record.get(LEARNING_SECONDS, 0)
    if earlier:
        log.info("%d of %d posts were scored by an earlier run.", len(posts) - len(new_posts), len(posts))
        run.reused_seconds = sum(scores.answering_seconds for scores in earlier)
        record[POSTS_CUT] = sum(map(scorer.is_cut, posts.values()))
        for task in job.tasks:
            table = pd.concat([tables.get(task), *(scores.table(task) for scores in earlier)])
            tables[task] = table.assign(split=split).sort_values("row_id", kind="stable", ignore_index=True)
    record[ANSWERING] = {"split": split, "posts": len(posts), "seconds": seconds + run.reused_seconds}
    return tables


def run_quantise(plan: Plan, backbone: str) -> None:
    from riskfold.llm.quantised import store_quantised
    from riskfold.systems.devices import on_device

    system, job = plan.frozen_backbone_systems(backbone)[0], quantise_job(plan, backbone)
    copy = copies_folder(plan) / backbone
    with _running(plan, job, system, NO_FOLD, "heldout") as run:
        assert run.work.base_model
        # Without its record, no job loads a copy that is half written.
        job.output.unlink(missing_ok=True)
        if copy.exists():
            shutil.rmtree(copy)
        with on_device(system.backbone_settings, run.work):
            store_quantised(run.work.base_model, copy, system.backbone_settings)
        files = sorted(copy.iterdir())
        for path in files:
            apply_access(path)
        job.write_record(files, **run.record())


def run_backbone_smoke(plan: Plan, backbone: str) -> None:
    """Try the largest system that leaves this backbone frozen, with the tasks of all such systems."""
    systems = plan.frozen_backbone_systems(backbone)
    largest = max(
        systems,
        key=lambda system: (bool(system.traits.stores), system.max_post_tokens, system.training.lora_rank),
    )
    tasks = sorted({task for system in systems for task in system.tasks})
    _smoke(plan, plan.smoke_job(backbone), largest.with_tasks(tasks))


def run_system_smoke(plan: Plan, name: str) -> None:
    _smoke(plan, plan.system_smoke_job(name), plan.lineup.systems[name])


def _smoke(plan: Plan, job: Job, system: System) -> None:
    """Do all that the system's real jobs do, on the longest posts and in a temporary folder."""
    if not (plan.study.has_labels or plan.study.unlabelled):
        raise Refusal("unlabelled: the study has no posts to try its systems on.")
    posts = plan.posts("heldout" if plan.study.has_labels else "unlabelled")
    fold = 0 if system.traits.per_fold else NO_FOLD
    with (
        _running(plan, job, system, fold, "heldout") as run,
        TemporaryDirectory(dir=plan.folder.root) as scratch,
    ):
        run.checkpoint.remove()
        work = replace(run.work, folder=Path(scratch), loss_log=Path(scratch, "loss.csv"), is_smoke=True)
        if system.entry.teacher:
            # The teacher has not run yet.
            work = replace(work, training_posts=partial(plan.training_posts, fold))
        if system.traits.stores:
            system.fit(
                plan.stored_posts(TRAINING),
                replace(work, checkpoint=Checkpoint(run.checkpoint.path, job.digest, 0, is_trial=True)),
            )
        longest = posts["post"][posts["post"].str.len().nlargest(SMOKE_POSTS).index]
        scorer = system.open(replace(work, checkpoint=None))
        scorer.score(system.tasks, longest.to_dict(), "heldout", [list(longest.index)])
        job.write_record(**run.record())
        log.info("%s works.", system.name)


class _SystemRun:
    """One attempt at a job: the workspace that its system gets, and what is recorded of it."""

    def __init__(self, job: Job, system: System, work: Workspace, checkpoint: Checkpoint) -> None:
        self._job, self._system, self._started = job, system, time.monotonic()
        self.work, self.checkpoint = replace(work, checkpoint=checkpoint, must_answer=True), checkpoint
        # What the earlier results that it takes over had cost.
        self.reused_seconds = 0.0

    def record(self) -> dict[str, Any]:
        seconds = self.reused_seconds + self.checkpoint.earlier_seconds + time.monotonic() - self._started
        return job_record(self._job, self._system, self.work, seconds)


def job_record(job: Job, system: System, work: Workspace, seconds: float) -> dict[str, Any]:
    """Return what the record of any job that ran a system says of how it was made."""
    libraries = {library: version(library) for library in system.libraries}
    return {
        "job": job.name,
        "run": os.environ.get(RUN_VARIABLE),
        "settings": job.settings,
        "versions": {"riskfold": __version__} | libraries,
        "seconds": round(seconds, 1),
        "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "model_commit": work.base_commit,
        "model_content": job.model_content,
        **CORRECTIONS,
    } | work.record


@contextmanager
def _running(
    plan: Plan, job: Job, system: System, fold: int, split: Split, work: Workspace | None = None
) -> Iterator[_SystemRun]:
    """Hold the job's lock. Once the block has succeeded, keep its result and remove its checkpoint."""
    with attempt(plan.folder, job, progress_path(plan, job, system)), refusing_full_disk():
        work = work or job_workspace(plan, system, fold, split)
        model_checksums = []
        if job.training:
            require_trained_on(plan, system, fold, work.base_commit)
            work.record["weights"] = weights_id(job.training.result.record)
            # A whole model is too large to read again, and its record changes with it.
            files = job.training.files if system.traits.stores == "adapter" else [job.training.output]
            model_checksums = list(checksums(files, job.training.result.home).values())
        taught_by = [teacher.result.run_id for teacher in job.teachers]
        made_from = storage.digest([job.digest, work.base_commit, *model_checksums, *taught_by])
        made_from = checkpoint_digest(made_from, system, plan.folder, work.base_model)
        checkpoint = Checkpoint(plan.checkpoint_path(job), made_from, plan.study.checkpoint_seconds)
        if job.is_kept:
            keeping.keep_shown(plan.folder, job.result.home)
            keeping.clear(job)
        yield _SystemRun(job, system, work, checkpoint)
        if job.is_kept:
            keeping.keep(job.result)
            keeping.note(plan.folder, [job], "finished")
        checkpoint.remove()
