"""The jobs of a system of any kind: training, scoring and the smoke test."""

import hashlib
import logging
import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.predictions import NO_FOLD, Split, write_predictions
from riskfold.llm.checkpoints import Checkpoint
from riskfold.plan.job import Job
from riskfold.plan.plan import Plan
from riskfold.run.attempts import attempt, progress_path
from riskfold.run.workspaces import fetched_base_model, require_trained_on, workspace
from riskfold.systems.base import System
from riskfold.systems.workspace import Posts, Workspace

log = logging.getLogger(__name__)

SMOKE_POSTS = 4


def run_train(plan: Plan, name: str, fold: int) -> None:
    system, job = plan.lineup.systems[name], plan.train_job(name, fold)
    with _running(plan, job, system, fold, "heldout") as run:
        run.work.folder.mkdir(parents=True, exist_ok=True)
        system.fit(run.work.training_posts(), run.work)
        storage.write_record(job.output, job.digest, **run.record())


def run_score(plan: Plan, name: str, fold: int, split: Split) -> None:
    """`fold` is NO_FOLD for a system that has none."""
    system, job = plan.lineup.systems[name], plan.score_job(name, fold, split)
    score_posts(plan, job, system, fold, split, plan.texts(split, fold))


def score_posts(plan: Plan, job: Job, system: System, fold: int, split: Split, posts: Posts) -> None:
    """Stores one fold's answers to these posts as the job's tables."""
    with _running(plan, job, system, fold, split, scores_stored_model=bool(system.traits.stores)) as run:
        tables = system.open(run.work).score(job.tasks, posts, split)
        record = run.record()
        for task, table in tables.items():
            write_predictions(job.table(task), table, plan.codebook.tasks[task], job.digest, **record)


def run_backbone_smoke(plan: Plan, backbone: str) -> None:
    """One trial for the systems that leave this backbone frozen: the largest, with all their tasks."""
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
    """All that the system's real jobs do, on the longest posts and in a folder that is then removed."""
    posts, fold = plan.posts("heldout"), 0 if system.traits.per_fold else NO_FOLD
    with (
        _running(plan, job, system, fold, "heldout") as run,
        TemporaryDirectory(dir=plan.folder.root) as scratch,
    ):
        run.checkpoint.remove()
        work = replace(run.work, folder=Path(scratch), loss_log=Path(scratch, "loss.csv"), is_smoke=True)
        if system.traits.stores:
            system.fit(posts, replace(work, checkpoint=Checkpoint(run.checkpoint.path, job.digest, 0)))
        longest = posts["post"][posts["post"].str.len().nlargest(SMOKE_POSTS).index]
        system.open(replace(work, checkpoint=None)).score(system.tasks, longest.to_dict(), "heldout")
        storage.write_record(job.output, job.digest, **run.record())
        log.info("%s works.", system.name)


class _SystemRun:
    """One attempt at a job: the workspace that its system gets, and what is recorded of it."""

    def __init__(self, job: Job, system: System, work: Workspace, checkpoint: Checkpoint) -> None:
        self._job, self._system, self._started = job, system, time.monotonic()
        self.work, self.checkpoint = replace(work, checkpoint=checkpoint), checkpoint

    def record(self) -> dict[str, Any]:
        libraries = {library: version(library) for library in self._system.libraries}
        return {
            "settings": self._job.settings,
            "versions": {"riskfold": __version__} | libraries,
            "seconds": round(self.checkpoint.earlier_seconds + time.monotonic() - self._started, 1),
            "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "model_commit": self.work.base_commit,
        } | self.work.record


@contextmanager
def _running(
    plan: Plan, job: Job, system: System, fold: int, split: Split, scores_stored_model: bool = False
) -> Iterator[_SystemRun]:
    """Holds the job's lock. Its checkpoint is removed once the block has succeeded."""
    with attempt(plan.folder, job, progress_path(plan, job, system)):
        work = workspace(plan, system, fold, split, fetched_base_model(plan, system))
        model_files: Sequence[Path] = []
        if scores_stored_model:
            require_trained_on(plan, system, fold, work.base_commit)
            # On a GPU, a fold that was trained again has the same digest but not quite the same weights.
            # A whole model is too large to read for this, and its record changes with it.
            training = plan.train_job(system.name, fold)
            model_files = training.files if system.traits.stores == "adapter" else [training.output]
        made_from = storage.digest([job.digest, work.base_commit, *map(_file_digest, model_files)])
        checkpoint = Checkpoint(plan.checkpoint_path(job), made_from, plan.study.checkpoint_seconds)
        yield _SystemRun(job, system, work, checkpoint)
        checkpoint.remove()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
