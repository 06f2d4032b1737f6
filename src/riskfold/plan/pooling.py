"""A system's folds, or an ensemble's members, as one prediction table."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from riskfold.combine.combiners import Combiner, stack_members
from riskfold.combine.cross_fit import fit_per_fold
from riskfold.combine.histories import combine_with_histories
from riskfold.combine.matching import Reference
from riskfold.core import storage
from riskfold.core.predictions import KEY, Split
from riskfold.plan.plan import Plan
from riskfold.plan.references import Reader, refit_reference
from riskfold.predict.final_system import join_folds


def read_pooled(plan: Plan, name: str, split: Split, task: str) -> pd.DataFrame:
    return storage.read_table(plan.folder.pooled(name, split, task), plan.pool_job(name, split, task).digest)


def read_folds(plan: Plan, system: str, split: Split, task: str) -> pd.DataFrame:
    jobs = plan.prediction_jobs(system, split)
    for job in jobs:
        job.require_done()
    tables = [storage.read_table(job.table(task), job.digest) for job in jobs]
    if split != "heldout":
        return join_folds(tables, plan.answering_folds(split))
    return join_heldout(plan, system, tables)


def join_heldout(plan: Plan, system: str, tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True)
    # One model answers all of a validation part, whose folds serve only to cross-fit rules.
    if plan.study.validation or not plan.lineup.systems[system].traits.per_fold:
        return table.assign(fold=table["row_id"].map(plan.posts("heldout")["fold"]))
    return table


def _members(plan: Plan, name: str, split: Split, task: str, read: Reader) -> pd.DataFrame:
    return stack_members({member: read(plan, member, split, task) for member in plan.lineup.members(name)})


def _fit_to_folds(plan: Plan, name: str, task: str, read: Reader) -> Combiner:
    combiner = plan.lineup.combiner(name, task)
    assert combiner
    if not combiner.learns:
        return combiner
    return combiner.fit_for_new_posts(
        _members(plan, name, "heldout", task, read), plan.posts("heldout")[task]
    )


def fit_combiner(plan: Plan, name: str, task: str, read: Reader) -> Combiner:
    """Fit an ensemble's combiner to all labelled posts, and match it to any refitted members."""
    combiner = _fit_to_folds(plan, name, task, read)
    if not (combiner.learns and plan.reference_tables(name, task)):
        return combiner
    return combiner.match(refit_reference(plan, combiner.members, task, read))


def pooled_reference(plan: Plan, name: str, task: str) -> Reference | None:
    """Return the predictions on which a rule is matched to a refitted system or ensemble."""
    if not plan.reference_tables(name, task):
        return None
    members = refit_reference(plan, plan.lineup.members(name), task, read_pooled)
    if name in plan.lineup.systems:
        return members
    combiner = _fit_to_folds(plan, name, task, read_pooled)
    return Reference(combiner.apply(members.single), combiner.match(members).apply(members.answering))


def pool(plan: Plan, name: str, split: Split, task: str, read: Reader) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the pooled table and the details for its record. `read` gives a member's table."""
    if not (combiner := plan.lineup.combiner(name, task)):
        return read_folds(plan, name, split, task), {}
    members = _members(plan, name, split, task, read)
    if split == "heldout" and combiner.learns and plan.study.ensembles[name].is_held_out:
        folds = list(fit_per_fold(combiner, members, plan.posts(split)[task]))
        table = pd.concat([combine_with_histories(fitted, rows) for fitted, rows, _, _ in folds])
        per_fold = [fitted for fitted, _, _, _ in folds]
    else:
        if split == "heldout":
            fitted = _fit_to_folds(plan, name, task, read)
        else:
            fitted = fit_combiner(plan, name, task, read).with_texts(plan.posts(split)["post"].to_dict())
        table, per_fold = combine_with_histories(fitted, members), [fitted] * len(plan.folds)
    if not combiner.learns:
        return table, {}
    return table.sort_values(KEY, kind="stable", ignore_index=True), {
        "selected": [of_fold.fitted for of_fold in per_fold]
    }
