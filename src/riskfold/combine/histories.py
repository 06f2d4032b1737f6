"""A prediction table of users also holds their probabilities after each post. Combiners carry those on."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskfold.combine.combiners import Combiner
from riskfold.core.predictions import HISTORY_COLUMNS, KEY, PROBABILITY_SCHEMA


def by_post(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of users with a row for each post and label. `user` holds the users' ids."""
    sizes = table["posts"].map(len).to_numpy(int)
    repeated = table.drop(columns=list(HISTORY_COLUMNS)).iloc[np.repeat(np.arange(len(table)), sizes)]
    return repeated.assign(
        user=repeated["row_id"].to_numpy(),
        row_id=[row_id for posts in table["posts"] for row_id in posts],
        posts_read=np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes) + 1,
        probability=np.concatenate([*table["history"], []]),
        weight=np.concatenate([*table["weights"], []]),
    ).reset_index(drop=True)


def combine_with_histories(combiner: Combiner, members: pd.DataFrame) -> pd.DataFrame:
    """Apply a fitted combiner. For a task of users, it also combines their probabilities after each post."""
    table = combiner.apply(members)
    if combiner.task.unit == "post":
        return table
    posts, key = by_post(members[members["member"].isin(combiner.used_members)]), [*KEY, "label"]
    combined = combiner.apply(posts[[*PROBABILITY_SCHEMA.names, "member"]]).set_index(key)["probability"]
    shared = posts.groupby(key).agg(
        user=("user", "first"), place=("posts_read", "first"), weights=("weight", "mean")
    )
    rows = shared.assign(history=combined).reset_index().rename(columns={"row_id": "posts", "user": "row_id"})
    lists = rows.sort_values("place").groupby(key)[list(HISTORY_COLUMNS)].agg(list)
    return table[PROBABILITY_SCHEMA.names].join(lists, on=key)


def risk_histories(table: pd.DataFrame, labels: Iterable[str]) -> pd.Series:
    """Return by user the summed probability of these labels after each post. Each has one fold."""
    risks: dict[str, np.ndarray] = {}
    for row_id, history in table.loc[table["label"].isin(list(labels)), ["row_id", "history"]].to_numpy():
        risks[row_id] = risks.get(row_id, 0) + np.asarray(history, float)
    return pd.Series(list(risks.values()), list(risks), object).sort_index()
