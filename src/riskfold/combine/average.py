"""Prediction tables with a column for each label: the mean of the folds, or each fold."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.metrics import scorable
from riskfold.core.predictions import KEY


def average_folds(table: pd.DataFrame, labels: Iterable[str]) -> pd.DataFrame:
    """Return the folds' mean as [posts, labels]. A held-out post has one fold, and a new post has all."""
    rows, posts = pd.factorize(table["row_id"], sort=True)
    return _pivot(table, rows, posts.rename("row_id"), may_repeat=True)[list(labels)]


def _pivot(table: pd.DataFrame, rows: np.ndarray, index: pd.Index, *, may_repeat: bool) -> pd.DataFrame:
    """Return each label's mean probability, given each row's position in `index`.

    It groups by one integer, which is three times as fast as `DataFrame.pivot` is on text.
    """
    columns, labels = pd.factorize(table["label"], sort=True)
    cells, shape = rows * len(labels) + columns, (len(index), len(labels))
    if not may_repeat and (np.bincount(cells) > 1).any():
        raise ValueError("a prediction table has two rows for one post, fold and label")
    groups = pd.Categorical.from_codes(cells, range(math.prod(shape)))
    means = table["probability"].groupby(groups, observed=False).mean(skipna=False).to_numpy(copy=True)
    return pd.DataFrame(means.reshape(shape), index, labels.rename("label"), copy=False)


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
    codes, levels = zip(*(pd.factorize(table[name], sort=True) for name in KEY), strict=True)
    shape = list(map(len, levels))
    rows, keys = pd.factorize(np.ravel_multi_index(codes, shape), sort=True)
    index = pd.MultiIndex(levels, np.unravel_index(keys, shape), names=KEY)
    return _pivot(table, rows, index, may_repeat=False)[list(labels)]


def long_form(probabilities: pd.DataFrame) -> pd.DataFrame:
    """Turn the result of `by_fold` back into a prediction table."""
    return probabilities.melt(var_name="label", value_name="probability", ignore_index=False).reset_index()
