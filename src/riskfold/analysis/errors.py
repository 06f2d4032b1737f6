"""The error analysis of a choice task: confusions, under-triage, and errors that systems share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.core.codebook import LabelledTask
from riskfold.core.metrics import SIGNED, scorable
from riskfold.core.phrases import words
from riskfold.core.tally import ratio


def confusion(task: LabelledTask, gold: pd.Series, answers: pd.Series) -> np.ndarray:
    """Count the posts as [true label, given label], with a last column for no answer."""
    labels, truth = pd.Index(task.labels), gold.dropna()
    counts = np.zeros((len(labels), len(labels) + 1), dtype=int)
    np.add.at(counts, (labels.get_indexer(truth), labels.get_indexer(answers.reindex(truth.index))), 1)
    return counts


def under_triage(
    bootstrap: Bootstrap, high: Sequence[str], gold: pd.Series, answers: pd.Series
) -> tuple[Draws, Draws]:
    """Return the share of high-risk posts given a lower level: of those answered, and of all."""
    given = answers.reindex(gold.index[gold.isin(high)])
    missed = ~given.isin(high)
    return bootstrap.share(missed[given.notna()]), bootstrap.share(missed)


def correct(gold: pd.Series, answers: pd.Series, posts: pd.Index) -> pd.Series:
    return gold[posts].astype(object) == answers[posts].astype(object)


def error_correlation(bootstrap: Bootstrap, gold: pd.Series, first: pd.Series, second: pd.Series) -> Draws:
    """Return Pearson's correlation of two systems' 0/1 vectors of errors."""
    posts = scorable(gold, first, second)
    wrong = np.column_stack([~correct(gold, answers, posts) for answers in (first, second)])
    n, x, y, both = bootstrap.totals(posts, np.column_stack([np.ones(len(posts)), wrong, wrong.all(1)])).T
    return bootstrap.draws(ratio(n * both - x * y, np.sqrt(x * (n - x) * y * (n - y))), posts, SIGNED)


def disputed(gold: pd.Series, members: Sequence[pd.Series]) -> pd.Index:
    """Return the posts that all members answered, but not alike."""
    posts = scorable(gold, *members)
    given = np.array([answers[posts].to_numpy(dtype=object) for answers in members])
    return posts[(given != given[0]).any(axis=0)]


def by_length(posts: pd.Series) -> dict[str, pd.Index]:
    """Split the posts into quartiles by their number of words. Posts of equal length stay together."""
    counts = posts.map(words).str.len()
    quarter = np.searchsorted(counts.quantile([0.25, 0.5, 0.75]), counts)
    groups = {}
    for _, lengths in counts.groupby(quarter):
        shortest, longest = lengths.min(), lengths.max()
        groups[f"{shortest} to {longest} words" if shortest < longest else f"{longest} words"] = lengths.index
    return groups
