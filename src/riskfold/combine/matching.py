"""Values that were fitted to single folds' probabilities are carried over to new posts.

The mean of all folds is narrower than one fold's probabilities, and a refitted model has a scale of its own.
So either one fold answers each post, or the fitted values are matched to the probabilities that answer.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.core.phrases import text_key
from riskfold.core.storage import digest

SWEEPS = 20


def one_fold(table: pd.DataFrame, texts: Mapping[str, str]) -> pd.DataFrame:
    """Keep one fold's rows for each post. Its text draws the fold, so its file and id do not matter."""
    if len(folds := sorted(table["fold"].unique())) < 2:
        return table
    drawn = {
        row_id: folds[int(digest(text_key(texts[row_id])), 16) % len(folds)]
        for row_id in table["row_id"].unique()
    }
    return table[table["fold"] == table["row_id"].map(drawn)]


@dataclass(frozen=True)
class Reference:
    """Two prediction tables of the same posts, on which fitted values are matched. It holds no labels."""

    # By the folds' models. Each fold's rows of a post have a row id of their own.
    single: pd.DataFrame
    # By what answers new posts: all folds together, or the refitted model.
    answering: pd.DataFrame

    @classmethod
    def of(cls, by_folds: pd.DataFrame, answering: pd.DataFrame) -> "Reference":
        return cls(by_folds.assign(row_id=by_folds["fold"].astype(str) + " " + by_folds["row_id"]), answering)

    def map(self, function: Callable[[pd.DataFrame], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return function(self.single), function(self.answering)

    def probabilities(self, labels: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return each of the two tables as [answered posts, labels]."""
        return self.map(lambda table: average_folds(table, labels).dropna().to_numpy())


def matched_cutoff(cutoff: float, single: np.ndarray, answering: np.ndarray) -> float:
    """Return the cutoff that has the same share of `answering` above it as `cutoff` has of `single`."""
    if math.isinf(cutoff) or not (len(single) and len(answering)):
        return cutoff
    single, answering = np.sort(single), np.sort(answering)
    below = int(np.searchsorted(single, cutoff, side="right"))
    matched_below = round(below * len(answering) / len(single))
    # Past the last score, it keeps its distance from that score.
    if matched_below == 0:
        return float(answering[0] - abs(single[0] - cutoff))
    if matched_below == len(answering):
        return float(answering[-1] + abs(cutoff - single[-1]))
    return float(
        np.interp(cutoff, single[below - 1 : below + 1], answering[matched_below - 1 : matched_below + 1])
    )


def matched_offsets(single: np.ndarray, answering: np.ndarray) -> np.ndarray:
    """Return an offset for each label's `answering` utility, so that it wins as often as in `single`.

    Both are [posts, labels].
    """

    def lead(utilities: np.ndarray, label: int) -> np.ndarray:
        return utilities[:, label] - np.delete(utilities, label, axis=1).max(axis=1)

    offsets = np.zeros(single.shape[1])
    leads = [lead(single, label) for label in range(len(offsets))]
    for _ in range(SWEEPS):
        for label, of_single in enumerate(leads):
            offsets[label] -= matched_cutoff(0, of_single, lead(answering + offsets, label))
    return offsets


def matched_weights(weights: np.ndarray, single: np.ndarray, answering: np.ndarray) -> np.ndarray:
    """Return label weights under which each label wins as often in `answering` as it does in `single`."""
    tiny = np.finfo(np.float32).tiny
    offsets = matched_offsets(np.log(weights * single + tiny), np.log(weights * answering + tiny))
    return weights * np.exp(offsets)


def matched_moments(single: np.ndarray, answering: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and shift that give `answering` the mean and spread of `single`, over axis 0."""
    spread = answering.std(axis=0)
    scale = np.divide(single.std(axis=0), spread, out=np.ones_like(spread), where=spread > 1e-9)
    return scale, single.mean(axis=0) - scale * answering.mean(axis=0)
