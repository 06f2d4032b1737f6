"""A system's folds, or an ensemble's members, as one prediction table."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from riskfold.combine.average import average_systems
from riskfold.combine.consensus import system_consensus
from riskfold.combine.select import best_members, take_labels
from riskfold.core import storage
from riskfold.core.codebook import SpansTask
from riskfold.core.predictions import Split, write_predictions
from riskfold.plan.plan import Plan

Reader = Callable[[Plan, str, Split, str], pd.DataFrame]


def read_pooled(plan: Plan, name: str, split: Split, task: str) -> pd.DataFrame:
    return storage.read_table(plan.folder.pooled(name, split, task), plan.pool_job(name, split, task).digest)


def read_folds(plan: Plan, system: str, split: Split, task: str) -> pd.DataFrame:
    tables = [storage.read_table(job.table(task), job.digest) for job in plan.prediction_jobs(system, split)]
    if not plan.lineup.systems[system].entry.per_fold:
        # As if every fold had given these answers, so that the system can join any ensemble.
        (table,) = tables
        if split == "heldout":
            tables = [table.assign(fold=table["row_id"].map(plan.posts(split)["fold"]))]
        else:
            tables = [table.assign(fold=fold) for fold in plan.folds]
    return pd.concat(tables, ignore_index=True)


def pool(
    plan: Plan, name: str, split: Split, task: str, read_member: Reader
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, and what its record says of it."""
    if not (ensemble := plan.study.ensembles.get(name)):
        return read_folds(plan, name, split, task), {}
    members = [read_member(plan, member, split, task) for member in ensemble.members]
    if isinstance(asked := plan.codebook.tasks[task], SpansTask):
        return system_consensus(members, ensemble.min_votes), {}
    if not ensemble.select:
        return average_systems(members), {}

    heldout = [read_member(plan, member, "heldout", task) for member in ensemble.members]
    posts, nested = plan.posts("heldout"), ensemble.select == "nested" and split == "heldout"
    choices = {
        fold: best_members(
            heldout, (plan.training_posts(fold) if nested else posts)[task], list(asked.labels)
        )
        for fold in plan.folds
    }
    selected = [{label: ensemble.members[index] for label, index in own.items()} for own in choices.values()]
    return take_labels(members, choices), {"selected": selected}


def run_pool(plan: Plan, name: str, split: Split, task: str) -> None:
    job = plan.pool_job(name, split, task)
    table, details = pool(plan, name, split, task, read_pooled)
    write_predictions(job.output, table, plan.codebook.tasks[task], job.digest, **details)
