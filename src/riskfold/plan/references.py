"""The predictions on which fitted values are matched to a refitted model."""

from collections.abc import Callable, Sequence

import pandas as pd

from riskfold.combine.combiners import stack_members
from riskfold.combine.matching import Reference
from riskfold.core.predictions import REFERENCE, Split
from riskfold.plan.plan import Plan

# Gives the table of a system, split and task.
Reader = Callable[[Plan, str, Split, str], pd.DataFrame]


def refit_reference(plan: Plan, members: Sequence[str], task: str, read: Reader) -> Reference:
    """Stack these systems' held-out tables, both as they are and as if the systems were refitted."""
    heldout = {member: read(plan, member, "heldout", task) for member in members}
    refitted = {
        member: _as_if_refitted(plan, task, table, read(plan, member, REFERENCE, task))
        if plan.lineup.systems[member].traits.per_fold
        else table
        for member, table in heldout.items()
    }
    return Reference(stack_members(heldout), stack_members(refitted))


def _as_if_refitted(plan: Plan, task: str, heldout: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    from riskfold.combine.refitting import as_if_refitted  # slow to import

    held_out_by, tables = reference["row_id"].map(plan.posts("heldout")["fold"]), []
    for fold, rows in heldout.groupby("fold"):
        learnt = reference[held_out_by != fold]
        by_fold, by_refit = (learnt[learnt["fold"] == model] for model in (fold, plan.all_folds[-1]))
        tables.append(as_if_refitted(plan.codebook.tasks[task], rows, by_fold, by_refit))
    return pd.concat(tables)
