"""Equal-weight means of probabilities, across systems and across folds."""

from collections.abc import Iterable, Sequence

import pandas as pd

from riskfold.core.predictions import KEY


def average_systems(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Fold by fold, so that the result is a prediction table like any other."""
    members = pd.concat([table.set_index([*KEY, "label"])["probability"] for table in tables], axis=1)
    return members.mean(axis=1, skipna=False).rename("probability").reset_index()


def average_folds(table: pd.DataFrame, labels: Iterable[str]) -> pd.DataFrame:
    """[posts, labels]. A held-out post has one fold, and an unlabelled one has all."""
    means = table.groupby(["row_id", "label"])["probability"].mean(skipna=False)
    return means.unstack()[list(labels)]
