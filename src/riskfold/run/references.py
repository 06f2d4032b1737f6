"""The predictions on which fitted values are matched to what answers new posts."""

from collections.abc import Callable, Sequence

import pandas as pd

from riskfold.combine.combiners import stack_members
from riskfold.combine.matching import Reference
from riskfold.core.predictions import REFERENCE, Split
from riskfold.plan.plan import Plan

# Gives the table of a system, split and task.
Reader = Callable[[Plan, str, Split, str], pd.DataFrame]


def refit_reference(plan: Plan, members: Sequence[str], task: str, read: Reader) -> Reference:
    """These systems' tables of some labelled posts, with a column `member`.

    The refitted model has learnt every such post. To compare like with like, it is held against the folds
    that have learnt the post too.
    """
    posts = plan.posts(REFERENCE).index

    def in_all_folds(member: str) -> pd.DataFrame:
        if plan.lineup.systems[member].traits.per_fold:
            return read(plan, member, REFERENCE, task)
        table = read(plan, member, "heldout", task)
        table = table[table["row_id"].isin(posts)]
        return pd.concat([table.assign(fold=fold, split=REFERENCE) for fold in plan.all_folds])

    table = stack_members({member: in_all_folds(member) for member in members})
    is_refitted = table["fold"] == plan.all_folds[-1]
    has_learnt = table["fold"] != table["row_id"].map(plan.posts("heldout")["fold"])
    return Reference.of(table[has_learnt & ~is_refitted], table[is_refitted])
