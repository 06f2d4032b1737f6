"""Prediction tables with a column for each label: the mean of the folds, or each fold."""

from collections.abc import Iterable

import pandas as pd

from riskfold.core.predictions import KEY


def average_folds(table: pd.DataFrame, labels: Iterable[str]) -> pd.DataFrame:
    """[posts, labels]. A held-out post has one fold, and an unlabelled one has all."""
    means = table.groupby(["row_id", "label"])["probability"].mean(skipna=False)
    return means.unstack()[list(labels)]


def by_fold(table: pd.DataFrame, labels: Iterable[str]) -> pd.DataFrame:
    """[posts in each fold, labels], indexed by the table's key."""
    return table.pivot(index=KEY, columns="label", values="probability")[list(labels)]


def long_form(probabilities: pd.DataFrame) -> pd.DataFrame:
    """A prediction table again, from the form that `by_fold` gives."""
    return probabilities.melt(var_name="label", value_name="probability", ignore_index=False).reset_index()
