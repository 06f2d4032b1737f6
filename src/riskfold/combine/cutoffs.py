"""When a checklist label counts as present: always where its probability is above a cutoff."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from riskfold.combine.settings import Decisions


@dataclass(frozen=True)
class LabelRule:
    """The decision rule of one label."""

    settings: Decisions
    # The cutoff with the best F1 on the fitted posts, and the share of them above it.
    threshold: float
    rate: Fraction

    @classmethod
    def fit(cls, probabilities: np.ndarray, present: np.ndarray, settings: Decisions) -> Self:
        if not present.any():
            return cls(settings, math.inf, Fraction(0))
        order = np.argsort(-probabilities)
        ranked = probabilities[order]
        counts = _possible_counts(ranked)[1:]
        f1 = 2 * np.cumsum(present[order])[counts - 1] / (counts + present.sum())
        # Of equally good thresholds, the highest.
        best = int(counts[f1.argmax()])
        return cls(settings, _cutoff_after(ranked, best), Fraction(best, len(ranked)))

    def cutoff(self, probabilities: np.ndarray) -> float:
        if self.settings.rule != "rate_matched":
            return self.threshold if self.settings.rule == "threshold" else 0.5
        ranked = -np.sort(-probabilities)
        wanted = math.floor(self.rate * len(ranked) + Fraction(1, 2))
        counts = _possible_counts(ranked)
        fewer, more = int(counts[counts <= wanted][-1]), int(counts[counts >= wanted][0])
        nearest = more if more - wanted < wanted - fewer else fewer
        count = {"nearest": nearest, "positive": more, "negative": fewer}[self.settings.ties]
        return _cutoff_after(ranked, count)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities > self.cutoff(probabilities)


def _possible_counts(ranked: np.ndarray) -> np.ndarray:
    """Each number of positives, from 0 to all, that treats equal scores alike."""
    return np.flatnonzero(np.diff(ranked, prepend=math.inf, append=-math.inf))


def _cutoff_after(ranked: np.ndarray, count: int) -> float:
    if count in (0, len(ranked)):
        return -math.inf if count else math.inf
    above, below = float(ranked[count - 1]), float(ranked[count])
    middle = (above + below) / 2
    # The middle of two neighbouring floats can round up to the higher one.
    return middle if middle < above else below
