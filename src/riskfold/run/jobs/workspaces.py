"""A system's workspace within a results folder."""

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
from riskfold.study.backbone_files import LocalModel
from riskfold.systems.base import System
from riskfold.systems.workspace import Workspace


def workspace(plan: Plan, system: System, fold: int, split: Split, base: LocalModel | None) -> Workspace:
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
        base_model=base.folder if base else None,
        base_commit=base.commit if base else None,
    )


def fetched_base_model(plan: Plan, system: System) -> LocalModel | None:
    """Return the files of the system's backbone, if it has one."""
    if system.backbone is None:
        return None
    settings = plan.study.backbones[system.backbone]
    if not (model := plan.backbone_files.find(system.backbone)):
        raise Refusal(f"{settings.model} is no longer on disk. Run the workflow again to fetch it.")
    require_unchanged(model.folder, plan.data.models.get(system.backbone))
    return model


def job_workspace(plan: Plan, system: System, fold: int, split: Split, base: LocalModel | None) -> Workspace:
    """Return a job's workspace, with any quantised copy of its backbone."""
    work = workspace(plan, system, fold, split, base)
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
