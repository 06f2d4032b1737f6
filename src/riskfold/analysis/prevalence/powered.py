"""Prediction-powered inference: a label's prevalence, from a model's scores and a labelled sample.

The sample's share is corrected by how far its mean score lies from the corpus's (Angelopoulos et al.,
arXiv:2301.09633), with the weight that makes the variance least (arXiv:2311.01453). The variance is that of
the users' summed influences, so a user's posts need not be independent.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import CONFIDENCE, Estimate, effective_users, wilson

Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
# With fewer labelled posts that have the label, or that lack it, the normal interval holds too rarely.
FEW_CASES = 30
# A sample of n posts with no error in it still allows for an error rate of 3 / n.
UNSEEN_ERRORS = 3


@dataclass(frozen=True)
class CorpusScores:
    """A model's scores for one label, over some posts of a corpus. The labelled ones are among them."""

    # By user: how many posts they have, and the sum of those posts' scores.
    posts: pd.Series
    sums: pd.Series
    sum_of_squares: float

    @property
    def count(self) -> int:
        return int(self.posts.sum())

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.count)

    @property
    def variance(self) -> float:
        return float((self.sum_of_squares - self.count * self.mean**2) / max(self.count - 1, 1))


def tuned_weight(sample: pd.DataFrame, corpus: CorpusScores) -> float:
    """Return how much the scores are trusted: the slope of the label on them, and 0 if they are of no use.

    `sample` has each labelled post's `gold` (0 or 1), `score`, `user`, and `weight`, which is in proportion
    to the posts that it stands for.
    """
    if corpus.variance < 1e-12:
        return 0
    covariance = np.cov(sample["gold"], sample["score"], aweights=sample["weight"], ddof=0)[0, 1]
    # The paper's weight, from 0 to 1, is on the mean of the unlabelled posts alone.
    return float(np.clip(covariance / corpus.variance, 0, corpus.count / max(corpus.count - len(sample), 1)))


@dataclass(frozen=True)
class Powered:
    """A prevalence, or the difference of two, with what its variance is made of."""

    estimate: Estimate
    # By user: the effect of their posts on the estimate, and the part of it that no further label removes.
    influence: pd.Series
    of_corpus: pd.Series

    @classmethod
    def of(cls, sample: pd.DataFrame, corpus: CorpusScores, trust: float) -> Self:
        """Estimate the prevalence among some posts, from those of them that are in the sample."""
        users, gold, scores = sample["user"], sample["gold"], sample["score"]
        shares = sample["weight"] / sample["weight"].sum()
        value = shares @ gold + trust * (corpus.mean - shares @ scores)
        centred = scores - shares @ scores
        of_labelled = shares * (gold - shares @ gold - trust * centred) + trust * centred / corpus.count
        other_posts = corpus.posts.sub(users.value_counts(), fill_value=0)
        other_sums = corpus.sums.sub(scores.groupby(users).sum(), fill_value=0)
        of_others = (
            (other_sums - other_posts * other_sums.sum() / max(other_posts.sum(), 1)) * trust / corpus.count
        )
        influence = of_others.add(of_labelled.groupby(users).sum(), fill_value=0)
        estimate = _with_interval(float(np.clip(value, 0, 1)), _length(influence), sample, shares)
        return cls(estimate, influence, (corpus.sums - corpus.posts * corpus.mean) * trust / corpus.count)

    def minus(self, other: "Powered") -> "Powered":
        """Return the difference. Its interval is made of the two intervals, by the MOVER method."""
        ours, theirs = self.influence.align(other.influence, fill_value=0)
        correlation = ours @ theirs / (_length(ours) * _length(theirs) or 1)

        def margin(first: float, second: float) -> float:
            return math.sqrt(max(0, first**2 + second**2 - 2 * correlation * first * second))

        first, second = self.estimate, other.estimate
        value = first.value - second.value
        low = value - margin(first.value - first.low, second.high - second.value)
        high = value + margin(first.high - first.value, second.value - second.low)
        of_corpus = self.of_corpus.sub(other.of_corpus, fill_value=0)
        return Powered(Estimate(value, low, high, first.n + second.n), ours - theirs, of_corpus)

    def growth_for(self, width: float) -> float:
        """Return about how many times as large a sample makes the interval this wide. It can be infinite."""
        now, wanted = ((size / 2 / Z) ** 2 for size in (self.estimate.high - self.estimate.low, width))
        if now <= wanted:
            return 1
        fixed = _length(self.of_corpus) ** 2
        return (now - fixed) / (wanted - fixed) if wanted > fixed else math.inf


def _length(influence: pd.Series) -> float:
    return float(np.linalg.norm(influence))


def _with_interval(value: float, error: float, sample: pd.DataFrame, shares: pd.Series) -> Estimate:
    quantile, effective_posts = _quantile(sample["user"]), 1 / (shares**2).sum()
    cases = min(sample["gold"].sum(), (1 - sample["gold"]).sum())
    centre, margin = value, quantile * error
    if cases < FEW_CASES:
        # At the count of random labels that would vary as much.
        is_measured = cases and error and 0 < value < 1
        centre, margin = wilson(
            value, value * (1 - value) / error**2 if is_measured else effective_posts, quantile
        )
    if cases:
        margin = max(margin, UNSEEN_ERRORS / effective_posts)
    low, high = np.clip([min(centre - margin, value), max(centre + margin, value)], 0, 1).tolist()
    return Estimate(value, low, high, len(sample))


def _quantile(users: pd.Series) -> float:
    """Return the normal quantile, or Student's if a few users wrote much of the sample."""
    from scipy.special import stdtrit  # slow to import

    count = effective_users(users.value_counts().to_numpy())
    if count >= len(users) / 2:
        return Z
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * math.sqrt(count / max(count - 1, 1)))
