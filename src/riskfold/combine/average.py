"""The mean of the folds' probabilities."""

from collections.abc import Iterable

import pandas as pd


def average_folds(table: pd.DataFrame, labels: Iterable[str]) -> pd.DataFrame:
    """[posts, labels]. A held-out post has one fold, and an unlabelled one has all."""
    means = table.groupby(["row_id", "label"])["probability"].mean(skipna=False)
    return means.unstack()[list(labels)]
