"""Nested cross-validation of a rule that follows a fitted combiner.

The combiner's out-of-fold table will not do for that: its rows in the other folds come from combiners that
have seen this fold's labels. So for each fold, the combiner is cross-fitted again within the other folds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from riskfold.combine.combiners import Combiner
from riskfold.combine.cross_fit import CrossFitted, Method, fit_per_fold


@dataclass(frozen=True)
class NestedFold:
    """An ensemble that was fitted without one fold's labels."""

    combiner: Combiner
    # The ensemble's table for the other folds, their labels, and its table for this fold.
    training: pd.DataFrame
    gold: pd.Series
    heldout: pd.DataFrame


def nested_folds(combiner: Combiner, members: pd.DataFrame, gold: pd.Series) -> list[NestedFold]:
    return [
        NestedFold(fitted, fitted.out_of_fold(training, labels), labels, fitted.apply(fold_rows))
        for fitted, fold_rows, training, labels in fit_per_fold(combiner, members, gold)
    ]


def nested_fit(
    method_after: Callable[[Combiner], Method], folds: Sequence[NestedFold]
) -> CrossFitted[Method]:
    """Cross-fit the method that `method_after` gives for each fold's fitted combiner."""
    per_fold = [method_after(fold.combiner).fit(fold.training, fold.gold) for fold in folds]
    outputs = [fitted.apply(fold.heldout) for fitted, fold in zip(per_fold, folds, strict=True)]
    return CrossFitted(pd.concat(outputs), per_fold)
