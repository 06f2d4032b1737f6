"""Each label of a checklist from the member that is best at it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.core.metrics import presence
from riskfold.core.predictions import KEY


def best_members(heldout: Sequence[pd.DataFrame], gold: pd.Series, labels: Sequence[str]) -> dict[str, int]:
    """Per label, the first member with the best F1 on those posts of `gold` that all answered."""
    gold = gold.dropna()
    said = np.stack([average_folds(table, labels).loc[gold.index].to_numpy() for table in heldout])
    shared = ~np.isnan(said).any(axis=(0, 2))
    given, present = said[:, shared] > 0.5, presence(gold[shared].tolist(), labels)
    f1 = 2 * (given & present).sum(axis=1) / np.maximum(given.sum(axis=1) + present.sum(axis=0), 1)
    return dict(zip(labels, f1.argmax(axis=0).tolist(), strict=True))


def take_labels(tables: Sequence[pd.DataFrame], choices: dict[int, dict[str, int]]) -> pd.DataFrame:
    """`choices` gives, for each fold, each label's member."""
    parts = [
        table[
            np.array([choices[fold][label] == member for fold, label in table[["fold", "label"]].to_numpy()])
        ]
        for member, table in enumerate(tables)
    ]
    taken = pd.concat(parts).sort_values(KEY, kind="stable", ignore_index=True)
    unanswered = pd.concat(table.loc[table["probability"].isna(), "row_id"] for table in tables)
    return taken.assign(probability=taken["probability"].mask(taken["row_id"].isin(unanswered)))
