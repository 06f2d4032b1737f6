"""Cutoffs on one label's scores. A post gets the label where its score is above the cutoff."""

import math
from fractions import Fraction
from typing import Literal

import numpy as np

# Where equal scores allow no cutoff at the wanted count: the nearer count, the higher, or the lower.
Ties = Literal["nearest", "positive", "negative"]
# With this many positive posts, a label's own best threshold counts as much as the common one.
EVEN_POSITIVES = 20
COMMON_THRESHOLDS = np.arange(1, 50) / 50
# JSON has no infinity. Probabilities are always above the first, and never above the second.
ALWAYS, NEVER = -1.0, 1.0


def finite(cutoff: float) -> float:
    """Return an equivalent cutoff on probabilities that JSON can hold."""
    return float(min(max(cutoff, ALWAYS), NEVER))


def best_threshold(scores: np.ndarray, present: np.ndarray) -> tuple[float, Fraction]:
    """Return the cutoff with the best F1, and the share of posts above it. In a tie, the highest wins."""
    if not present.any():
        return math.inf, Fraction(0)
    order = np.argsort(-scores)
    ranked = scores[order]
    counts = _possible_counts(ranked)[1:]
    f1 = 2 * np.cumsum(present[order])[counts - 1] / (counts + present.sum())
    best = int(counts[f1.argmax()])
    return _cutoff_after(ranked, best), Fraction(best, len(ranked))


def f1_per_label(given: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return each label's F1, from two boolean arrays of [posts, labels]."""
    return 2 * (given & present).sum(axis=0) / np.maximum(given.sum(axis=0) + present.sum(axis=0), 1)


def shrunk_thresholds(probabilities: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Shrink each label's best threshold toward the one that is best for all labels together.

    Both arguments are [posts, labels].
    """

    def summed_f1(threshold: float) -> float:
        return f1_per_label(probabilities > threshold, present).sum()

    # Of equally good ones, the nearest to a half.
    common = max(COMMON_THRESHOLDS, key=lambda threshold: (summed_f1(threshold), -abs(threshold - 0.5)))
    best = np.clip(
        [best_threshold(*label)[0] for label in zip(probabilities.T, present.T, strict=True)], 0, 1
    )
    trust = present.sum(axis=0) / (present.sum(axis=0) + EVEN_POSITIVES)
    return trust * best + (1 - trust) * common


def cutoff_at_rate(scores: np.ndarray, rate: Fraction, ties: Ties) -> float:
    """Return the cutoff that leaves this share of the posts above it, as nearly as tied scores allow."""
    ranked = -np.sort(-scores)
    wanted = math.floor(rate * len(ranked) + Fraction(1, 2))
    counts = _possible_counts(ranked)
    fewer, more = int(counts[counts <= wanted][-1]), int(counts[counts >= wanted][0])
    nearest = more if more - wanted < wanted - fewer else fewer
    return _cutoff_after(ranked, {"nearest": nearest, "positive": more, "negative": fewer}[ties])


def _possible_counts(ranked: np.ndarray) -> np.ndarray:
    """Return each number of positives, from 0 to all, that splits no tied scores."""
    return np.flatnonzero(np.diff(ranked, prepend=math.inf, append=-math.inf))


def _cutoff_after(ranked: np.ndarray, count: int) -> float:
    if count in (0, len(ranked)):
        return -math.inf if count else math.inf
    above, below = float(ranked[count - 1]), float(ranked[count])
    middle = (above + below) / 2
    # The middle of two neighbouring floats can round up to the higher one.
    return middle if middle < above else below
