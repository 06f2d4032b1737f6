"""A system's workspace within a results folder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import pandas as pd

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD, Split
from riskfold.plan.plan import Plan
from riskfold.plan.quantised import sound_copy
from riskfold.run.jobs.teaching import with_transfer_posts
from riskfold.store.local_models import require_unchanged
from riskfold.study.backbone_files import LocalModel, commits_of
from riskfold.systems.base import System
from riskfold.systems.states import STATES_FILE, StateFile
from riskfold.systems.workspace import Workspace


def workspace(plan: Plan, system: System, fold: int, split: Split, bases: Sequence[LocalModel]) -> Workspace:
    """Return the workspace of one fold and split. It reads no stored table until one is needed."""

    def training_posts() -> pd.DataFrame:
        if fold == NO_FOLD:
            # It would be scored on the very posts whose labels it has seen.
            raise Refusal(f"{system.name} has no folds, and so may not read labels. Its kind needs per_fold.")
        posts = plan.training_posts(fold, system.entry.user_share)
        return with_transfer_posts(plan, system, fold, posts) if system.entry.teacher else posts

    return Workspace(
        fold=fold,
        fold_count=len(plan.folds),
        folder=plan.model_folder(system.name, fold),
        loss_log=plan.folder.loss_log(system.name, fold),
        replies=plan.folder.replies,
        training_posts=cache(training_posts),
        given_answers=cache(lambda: plan.stored(plan.data.answers[system.name][split])),
        validation_posts=partial(plan.stored_posts, "heldout") if plan.study.validation else None,
        script_tokens=plan.data.script_tokens,
        base_model=bases[0].folder if bases else None,
        base_commit=commits_of(bases),
        further_models=[base.folder for base in bases[1:]],
        kept_fit=partial(plan.kept_fit, system.name, fold),
        state_files=lambda backbone: _state_files(plan, system, backbone, bases),
    )


def _state_files(plan: Plan, system: System, backbone: str, bases: Sequence[LocalModel]) -> list[StateFile]:
    """List the finished batches of one of a system's backbones, which must be of the commit on disk."""
    reader = plan.lineup.reading_once[system.name].readers[backbone]
    jobs = [
        job for job in plan.reading_jobs(system.name) if job.settings["reader"] == reader and job.is_done()
    ]
    files = [
        StateFile(job.output.with_name(STATES_FILE), job.result.record, job.require_done) for job in jobs
    ]
    commit = bases[system.backbones.index(backbone)].commit
    for file in files:
        if (read_with := file.record["model_commit"]) != commit:
            raise Refusal(
                f"{file.path.parent} was read with the commit {read_with} of {backbone}, but {commit} was "
                f"fetched. Restore {plan.folder.models}, or delete {plan.folder.states}."
            )
    return files


def fetched_base_model(plan: Plan, backbone: str) -> LocalModel:
    if not (model := plan.backbone_files.find(backbone)):
        name = plan.study.backbones[backbone].model
        raise Refusal(f"{name} is no longer on disk. Run the workflow again to fetch it.")
    require_unchanged(model.folder, plan.data.models.get(backbone))
    return model


def fetched_base_models(plan: Plan, system: System) -> list[LocalModel]:
    return [fetched_base_model(plan, backbone) for backbone in system.backbones]


def job_workspace(plan: Plan, system: System, fold: int, split: Split) -> Workspace:
    """Return a job's workspace, with any quantised copy of its backbone."""
    work = workspace(plan, system, fold, split, fetched_base_models(plan, system))
    return replace(work, quantised_model=sound_copy(plan, system, work.base_commit))


def require_trained_on(plan: Plan, system: System, fold: int, commit: str | None) -> None:
    """Refuse a fold that is damaged or stale, or was trained on another commit of its backbone."""
    training = plan.train_job(system.name, fold)
    training.require_done()
    if (trained_on := storage.read_record(training.output)["model_commit"]) != commit:
        raise Refusal(
            f"Fold {fold} of {system.name} was trained on the model's commit {trained_on}, but {commit} was "
            f"fetched. Restore {plan.folder.models}, or rerun the fold."
        )
