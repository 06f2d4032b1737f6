"""Keeps finished training and scoring under their digests, and shows the current ones at their paths."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from riskfold.core import storage
from riskfold.store.folder import LOSS_LOG, MODEL_FOLDER, TRAINING_RECORD, ResultsFolder
from riskfold.store.job import Job
from riskfold.store.result import Result, trained_files

# What a note can say. A run has planned the job; the job has ended; a run has since seen its result in place.
# Only after that does a missing file mean that the user deleted it, and not Snakemake, after a failure.
Stage = Literal["planned", "finished", "shown"]


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Make a hard link, which takes no space, or a copy on a file system that has no links."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        with storage.atomic(Path(target)) as scratch:
            shutil.copy2(source, scratch)


def _place(result: Result, home: Path) -> None:
    for path in result.files:
        link_or_copy(path, home / path.relative_to(result.home))
    # The next job writes into this file, so it cannot be shared.
    if result.is_training and (result.home / LOSS_LOG).exists():
        shutil.copy2(result.home / LOSS_LOG, home / LOSS_LOG)


def keep(result: Result) -> None:
    """Put a result in the store. An earlier one with its digest goes only once this one is whole."""
    target = result.kept.home
    new, old = (target.with_name(f".{target.name}.{uuid.uuid4().hex}.part") for _ in range(2))
    try:
        _place(result, new)
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def keep_shown(folder: ResultsFolder, home: Path) -> None:
    """Keep what a path shows, if that is sound and the store lacks it."""
    result = Result.found_in(home, folder.store)
    if result and result.is_done() and not result.kept.is_done():
        keep(result)


def clear(job: Job) -> None:
    """Empty the job's path, since a job must never write into files that the store shares."""
    home = job.result.home
    if job.result.is_training:
        for path in [home / TRAINING_RECORD, *trained_files(home)]:
            path.unlink(missing_ok=True)
        shutil.rmtree(home / MODEL_FOLDER, ignore_errors=True)
    else:
        for path in home.glob("*.parquet"):
            path.unlink(missing_ok=True)


def show(folder: ResultsFolder, job: Job) -> None:
    """Put the job's kept result at its path."""
    note(folder, [job], "finished")
    clear(job)
    _place(job.result.kept, job.result.home)


def note(folder: ResultsFolder, jobs: Iterable[Job], stage: Stage) -> None:
    for job in jobs:
        if stage_of(folder, job) != stage:
            storage.write_record(folder.note(job.name), job.digest, stage=stage)


def stage_of(folder: ResultsFolder, job: Job) -> Stage | None:
    record = storage.read_record(folder.note(job.name))
    return record["stage"] if record.get("digest") == job.digest else None
