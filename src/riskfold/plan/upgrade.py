"""In a folder of an earlier release, a new plan keeps the learning rates and folds that made its results."""

from collections.abc import Collection

import pandas as pd

from riskfold.core import storage
from riskfold.data.settings import Folds
from riskfold.data.splits.folds import is_very_uneven
from riskfold.plan.plan import Plan
from riskfold.plan.stored_plans import stored_plans
from riskfold.store.folder import ResultsFolder
from riskfold.store.folds import fold_job
from riskfold.study.releases import EARLIER_RELEASES


def keep_unscaled_rates(plan: Plan) -> Plan:
    """Return the plan, with `scale_rate: false` for each backbone on which 0.1 or 0.2 has trained heads.

    Their results stay current that way, and a fold that is run again gets the rate of the others.
    """
    scaled = [
        system
        for system in plan.lineup.pretrained.values()
        if system.scales_rate and "scale_rate" not in system.backbone_settings.model_fields_set
    ]
    if not scaled:
        return plan
    earlier = _with_unscaled_rates(plan, {system.backbone for system in scaled})
    trained = {
        system.backbone
        for system in scaled
        for job in earlier.train_jobs(system.name)
        if job.result.kept.home.exists() or job.result.record.get("digest") == job.digest
    }
    return _with_unscaled_rates(plan, trained) if trained else plan


def _with_unscaled_rates(plan: Plan, names: Collection[str]) -> Plan:
    backbones = {
        name: settings.model_copy(update={"scale_rate": False}) if name in names else settings
        for name, settings in plan.study.backbones.items()
    }
    study = plan.study.model_copy(update={"backbones": backbones})
    return Plan(study=study, codebook=plan.codebook, data=plan.data)


def folds_of_earlier_release(
    folder: ResultsFolder, made_from: str, users: pd.Series, settings: Folds
) -> pd.Series | None:
    """Return the folder's folds, if they are even and 0.1 or 0.2 drew them for these posts.

    Those releases could join users who shared a text, and took each spelling of a name for a user. So their
    folds can have another digest than `made_from`. A user whom they split moves to the fold with most of that
    user's posts, which leaves the other folds' jobs as they are.
    """
    last = storage.read_record(folder.fold_table).get("digest")
    if last in (None, made_from) or not any(_drew(plan, folder, settings) for plan in stored_plans(folder)):
        return None
    folds = storage.read_table(folder.fold_table, str(last)).set_index("row_id")["fold"]
    if sorted(folds.index) != sorted(users.index):
        return None
    split = folds[folds.groupby(users).transform("nunique") > 1]
    folds.update(split.groupby(users).transform(lambda of_user: of_user.mode()[0]))
    return None if folds.nunique() != settings.count or is_very_uneven(folds) else folds


def _drew(plan: Plan, folder: ResultsFolder, settings: Folds) -> bool:
    """Return whether this plan of 0.1 or 0.2 drew the folder's present folds, with these settings."""
    return (
        plan.release in EARLIER_RELEASES
        and not plan.study.validation
        and plan.study.folds.model_dump() == settings.model_dump()
        and any(fold_job(folder, fold, plan.data.folds[fold].rows).is_done() for fold in plan.folds)
    )
