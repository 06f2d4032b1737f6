"""Adding posts to folds that exist already."""

import numpy as np
import pandas as pd

from riskfold.data.settings import Folds
from riskfold.data.splits.folds import drawn_order, fold_groups
from riskfold.data.splits.unscored import is_chosen


def extend_folds(posts: pd.DataFrame, earlier: pd.Series, settings: Folds, stratify: str | None) -> pd.Series:
    """Return each post's fold. Those in `earlier` keep theirs, unless that would split a user.

    A new post joins its user, or else the users who have a copy of it. The others go where they even out the
    folds' sizes and labels most.
    """
    posts = posts.sort_index()
    folds = _shared_by(earlier.reindex(posts.index), posts["user"])
    if folds.isna().any():
        groups = fold_groups(posts, settings.count)
        folds = folds.fillna(_shared_by(folds, groups))
        folds = folds.fillna(_balancing(folds, groups, _counts(posts, stratify), settings))
    return folds.astype(int).rename("fold")


def _shared_by(folds: pd.Series, groups: pd.Series) -> pd.Series:
    """Give each post the fold that most posts of its group have, or NaN if none has one."""
    counts = folds.groupby(groups).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    commonest = counts.index.to_frame(name=["group", "fold"]).drop_duplicates("group")
    return groups.map(pd.Series(commonest["fold"].to_numpy(), commonest["group"].to_numpy())).astype(float)


def _counts(posts: pd.DataFrame, stratify: str | None) -> pd.DataFrame:
    """Return [posts, kinds] of 0 and 1, for each kind of post that the folds should have equally many of."""
    kinds = pd.get_dummies(posts[stratify].fillna("")) if stratify else pd.DataFrame(index=posts.index)
    return pd.concat([kinds, ~is_chosen(posts), pd.Series(True, posts.index)], axis=1).astype(float)


def _balancing(folds: pd.Series, groups: pd.Series, counts: pd.DataFrame, settings: Folds) -> pd.Series:
    """Place each group that has no fold, the largest first, so that the folds' chi-square grows least."""
    is_new, totals = folds.isna(), counts.sum().clip(lower=1).to_numpy()
    filled = counts.groupby(folds).sum().reindex(range(settings.count), fill_value=0).to_numpy(copy=True)
    order = drawn_order(groups[is_new], settings.seed)
    of_groups, places = counts[is_new].groupby(order).sum().to_numpy(), {}
    for group in np.argsort(-of_groups[:, -1], kind="stable"):
        places[group] = fold = (filled @ (of_groups[group] / totals)).argmin()
        filled[fold] += of_groups[group]
    return order.map(places)
