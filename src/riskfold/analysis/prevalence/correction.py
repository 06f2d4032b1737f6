"""This module estimates each label's prevalence among posts that only a model has read.

The shares of the model's answers are the true shares, mixed by its error rates. Solving for the true shares
is Rogan and Gladen's correction, for any number of labels. Its interval comes from a Bayesian bootstrap of
the users, both of the corpus and of the labelled posts.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from riskfold.analysis.bootstrap import CONFIDENCE, Estimate
from riskfold.study.publishing import Intervals

# Jeffreys's prior, added to each count. It allows for errors that the labelled posts happen to lack.
PRIOR_COUNT = 0.5
TAIL = (1 - CONFIDENCE) / 2


class NoCorrection(Enum):
    """The reason why a label has no corrected share."""

    # The labelled posts leave open whether the answers tell the labels apart.
    UNINFORMATIVE = auto()
    # The whole interval lies under 0 or over 1: the error rates cannot be those of these posts.
    OUT_OF_RANGE = auto()
    # The posts differ from the labelled ones in more than how common the labels are.
    SHIFTED = auto()
    # The model learnt from all labelled posts, so none is left to measure its errors.
    REFITTED = auto()


@dataclass(frozen=True)
class Prevalence:
    """The share of posts that were given a label, and the share that is estimated to have it."""

    raw: Estimate
    corrected: Estimate | NoCorrection


class Correction:
    """A model's error rates on labels that exclude each other: those of a choice, or absent and present."""

    def __init__(self, confusion: np.ndarray, settings: Intervals) -> None:
        """Take the counts of the labelled posts, as [users, answers, gold labels]."""
        self._settings = settings
        totals = confusion.sum(axis=0)
        # A label that no labelled post has or was given is left out, or no other could be corrected.
        self._seen = (totals.sum(axis=0) + totals.sum(axis=1)) > 0
        confusion = confusion[:, self._seen][:, :, self._seen]
        self._unmixing = _unmixing(confusion, settings)

    def prevalence(self, counts: np.ndarray) -> list[Prevalence]:
        """Estimate each label's share, from the counts of new posts' answers as [users, labels]."""
        posts = int(counts.sum())
        # Another stream than that of the labelled posts: the two errors are independent.
        random = np.random.default_rng([self._settings.seed, 1])
        samples = _with_resamples(counts, PRIOR_COUNT, self._settings.resamples, random)
        shares = samples / samples.sum(axis=1, keepdims=True)
        corrected: list[Estimate | NoCorrection] = [NoCorrection.UNINFORMATIVE] * counts.shape[1]
        if self._unmixing is not None:
            solved = np.einsum("sga,sa->sg", self._unmixing, shares[:, self._seen])
            for label, values in zip(np.flatnonzero(self._seen), solved.T, strict=True):
                corrected[label] = _estimate(values, posts) or NoCorrection.OUT_OF_RANGE
        return [
            Prevalence(_estimate(values, posts) or Estimate(math.nan), estimate)
            for values, estimate in zip(shares.T, corrected, strict=True)
        ]


def _with_resamples(
    counts: np.ndarray, prior: float | np.ndarray, resamples: int, random: np.random.Generator
) -> np.ndarray:
    """Return the totals of [users, ...], followed by those under each random weighting of the users."""
    weights = random.standard_exponential((resamples, len(counts)), dtype=np.float32)
    drawn = np.tensordot(weights, counts.astype(np.float32), axes=1).astype(float)
    return np.concatenate([counts.sum(axis=0, keepdims=True), drawn + random.gamma(prior, size=drawn.shape)])


def _unmixing(confusion: np.ndarray, settings: Intervals) -> np.ndarray | None:
    """Invert the error rates, to [samples, gold labels, answers], if they surely have an inverse."""
    totals = confusion.sum(axis=0)
    if len(totals) < 2 or np.linalg.matrix_rank(totals) < len(totals):
        return None
    # A label's wrong answers share one prior count, so that many labels do not add up to many errors.
    prior = np.where(np.eye(len(totals)), PRIOR_COUNT, PRIOR_COUNT / (len(totals) - 1))
    samples = _with_resamples(confusion, prior, settings.resamples, np.random.default_rng([settings.seed, 0]))
    rates = samples / samples.sum(axis=1, keepdims=True)
    # With two labels, the determinant is sensitivity plus specificity minus 1.
    signs = np.sign(np.linalg.det(rates))
    return np.linalg.inv(rates) if np.mean(signs != signs[0]) <= TAIL and signs.all() else None


def _estimate(values: np.ndarray, posts: int) -> Estimate | None:
    """Estimate a share from its value on the data and in each resample, unless it is out of range."""
    low, high = np.quantile(values[1:], [TAIL, 1 - TAIL])
    low, high = min(low, values[0]), max(high, values[0])
    if high < 0 or low > 1:
        return None
    value, low, high = np.clip([values[0], low, high], 0, 1).tolist()
    return Estimate(value, low, high, posts)
