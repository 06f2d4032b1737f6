"""Prediction tables with a column for each label: the mean of the folds, or each fold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.metrics import scorable
from riskfold.core.predictions import KEY


def average_folds(table: pd.DataFrame, labels: Iterable[str]) -> pd.DataFrame:
    """Return the folds' mean as [posts, labels]. A held-out post has one fold, and a new post has all."""
    means = table.groupby(["row_id", "label"])["probability"].mean(skipna=False)
    return means.unstack()[list(labels)]


def training_set(task: LabelledTask, table: pd.DataFrame, gold: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """Return [posts, labels] of probabilities and the gold answers, for the annotated, answered posts."""
    probabilities = average_folds(table, task.labels)
    posts = scorable(gold, probabilities)
    return probabilities.loc[posts], gold.loc[posts]


def best_positions(scores: np.ndarray, task: ChoiceTask) -> np.ndarray:
    """Return each row's argmax. A tie goes to a scale's higher level, and otherwise to the first label."""
    # A mean of votes can differ in its last digit with the order of the voters.
    is_best = np.isclose(scores, scores.max(axis=1, keepdims=True), rtol=1e-12, atol=0)
    return scores.shape[1] - 1 - is_best[:, ::-1].argmax(axis=1) if task.ordered else is_best.argmax(axis=1)


def best_label(scores: pd.DataFrame, task: ChoiceTask) -> pd.Series:
    """Return the top label of each row of [posts, labels], or NaN for a post with no answer."""
    known = scores.dropna()
    return pd.Series(known.columns[best_positions(known.to_numpy(), task)], known.index).reindex(scores.index)


def by_fold(table: pd.DataFrame, labels: Iterable[str]) -> pd.DataFrame:
    """Return the probabilities as [(post, fold), labels], indexed by the table's key."""
    return table.pivot(index=KEY, columns="label", values="probability")[list(labels)]


def long_form(probabilities: pd.DataFrame) -> pd.DataFrame:
    """Turn the result of `by_fold` back into a prediction table."""
    return probabilities.melt(var_name="label", value_name="probability", ignore_index=False).reset_index()
