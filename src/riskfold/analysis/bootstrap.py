"""95% intervals from resampling users. A study's scores share the resamples, so any two can be paired."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskfold.core.codebook import Task
from riskfold.core.metrics import METRICS, NON_NEGATIVE, UNIT, Bounds, Metric, metrics_of, scorable
from riskfold.core.tally import Tally, one_hot, ratio
from riskfold.study.publishing import Intervals

CONFIDENCE = 0.95
# However unequal they are, this many users or more never count as fewer.
FEW_USERS = 10
# Resamples that are summed at once.
BLOCK = 64
# How far rounding may carry a score past its bounds.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A score with its interval, if it has one."""

    value: float
    low: float = math.nan
    high: float = math.nan
    # The posts that it covers.
    n: int = 0


@dataclass(frozen=True)
class Draws:
    """A score on the data, followed by its value in each resample."""

    values: np.ndarray
    n: int
    users: int
    # How many users of equal weight would make the score's spread as sure.
    effective_users: float
    # The least and the most that the score can be. Its interval is cut there.
    bounds: Bounds
    # A share, which can lie near 0 or 1.
    is_share: bool = False
    # As in `Samples`. Two systems' scores share most of it, so a difference has none.
    unseen_variance: float = 0
    # An F1 of one label.
    is_f1: bool = False

    def minus(self, other: "Draws") -> "Draws":
        width = self.bounds[1] - self.bounds[0]
        values = self.values - other.values
        return replace(
            self, values=values, bounds=(-width, width), is_share=False, unseen_variance=0, is_f1=False
        )

    def estimate(self) -> Estimate:
        """Return the score with Student's interval. Percentiles would double macro F1's downward bias."""
        from scipy.special import stdtrit  # slow to import

        if self.is_f1:
            jaccard, users = self.values / (2 - self.values), round(self.effective_users)
            return as_f1(replace(self, values=jaccard, users=users, is_share=True, is_f1=False))
        value, error = float(self.values[0]), self._standard_error()
        quantile = stdtrit(self.effective_users - 1, (1 + CONFIDENCE) / 2)
        centre, margin = value, quantile * error
        # At 0 or 1, only an unseen variance gives an error, and no count of posts would vary as much.
        if self.is_share and not (error > 0 and value in (0, 1)):
            # Wilson's, at the count of independent posts that would vary as much. So 0 of 20 is not [0, 0].
            centre, margin = wilson(value, value * (1 - value) / error**2 if error else self.users, quantile)
        low, high = np.clip([centre - margin, centre + margin], *self.bounds).tolist()
        low, high = min(low, value), max(high, value)
        return Estimate(value, low, high, self.n)

    def p_value(self) -> float:
        """Return the two-sided p-value against 0. It is under 0.05 exactly when the interval excludes 0."""
        from scipy.special import stdtr

        value, error = abs(float(self.values[0])), self._standard_error()
        if error == 0:
            return math.nan if value else 1.0
        return float(2 * stdtr(self.effective_users - 1, -value / error))

    def _standard_error(self) -> float:
        defined = self.values[1:][~np.isnan(self.values[1:])]
        if self.users < 2 or len(defined) < 2:
            return math.nan
        # Rounded, so that a score that never varies has no error at all.
        spread = round(float(defined.std()), 12) * math.sqrt(
            self.effective_users / (self.effective_users - 1)
        )
        return math.hypot(spread, math.sqrt(self.unseen_variance))


def as_f1(jaccard: Draws) -> Estimate:
    """Return an F1 from J, the share of hits among the posts that have or get a label. It is 2J / (1 + J).

    A share's interval holds up far better on a handful of posts than one around F1 itself.
    """
    share = jaccard.estimate()
    value, low, high = (2 * part / (1 + part) for part in (share.value, share.low, share.high))
    return Estimate(value, low, high, share.n)


def wilson(share: float, count: float, quantile: float) -> tuple[float, float]:
    """Return the centre and the half-width of Wilson's interval, for a share of so many independent posts."""
    pull = quantile**2 / count
    return (share + pull / 2) / (1 + pull), math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)


def effective_users(sizes: np.ndarray) -> float:
    """Return how many users of equal weight would measure a variance as well as users with so many posts."""
    # A few prolific users can carry most of the variance, and then its estimate rests on those few.
    squares = sizes.astype(float) ** 2
    return float(max(squares.sum() ** 2 / max((squares**2).sum(), 1), min(len(sizes), FEW_USERS)))


def weighted_mean(parts: Sequence[Draws], weights: Sequence[float] | None = None) -> Draws:
    """Return the mean of several scores in each sample. It covers the posts of the one that covers fewest."""
    values = np.average([part.values for part in parts], axis=0, weights=weights)
    lowest, highest = np.average([part.bounds for part in parts], axis=0, weights=weights)
    smallest = min(parts, key=lambda part: part.n)
    unseen = float(np.average([part.unseen_variance**0.5 for part in parts], weights=weights)) ** 2
    return replace(
        smallest, values=values, bounds=(lowest, highest), is_share=False, unseen_variance=unseen, is_f1=False
    )


class Bootstrap:
    """One set of resamples of the users, in which any score of their posts can be computed.

    `users` is indexed by row id. Neither the order of rows nor the users' names change a result.
    """

    def __init__(self, users: pd.Series, settings: Intervals) -> None:
        by_id = users.sort_index()
        self._user = pd.Series(pd.factorize(by_id)[0], by_id.index)
        self.users = count = self._user.nunique()
        random = np.random.default_rng(settings.seed)
        # How often each sample holds each user, as blocks of [users, samples].
        self._copies = []
        for start in range(0, settings.resamples + 1, BLOCK):
            block = np.ones((min(BLOCK, settings.resamples + 1 - start), count), dtype=np.uint8)
            for row in block[0 if start else 1 :]:
                row[:] = np.bincount(random.integers(count, size=count), minlength=count)
            self._copies.append(block.T.copy())

    def _users_of(self, posts: pd.Index) -> np.ndarray:
        return self._user.to_numpy() if posts.equals(self._user.index) else self._user[posts].to_numpy()

    def totals(
        self, posts: pd.Index, counts: Any, then: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Sum [posts, counts] within each sample, to [samples, counts], and apply `then` to those."""
        from scipy.sparse import csr_array  # slow to import

        by_user = one_hot(self._users_of(posts), self.users).T.tocsr() @ csr_array(counts, dtype=float)
        counted = np.flatnonzero(np.diff(by_user.indptr))
        summed = by_user[counted].T.astype(self._narrowest_type(by_user.data))
        blocks = (block if len(counted) == self.users else block[counted] for block in self._copies)
        return np.concatenate([then((summed @ block).T.astype(float, order="C")) for block in blocks])

    def _narrowest_type(self, counts: np.ndarray) -> np.dtype:
        """Return a type that holds any sample's total of these users' counts. A narrow one adds faster."""
        most = counts.max(initial=1) * self.users
        is_whole = most < 2**32 and (counts >= 0).all() and (counts == counts.round()).all()
        return np.min_scalar_type(int(most)) if is_whole else np.dtype(float)

    def draws(self, values: np.ndarray, posts: pd.Index, bounds: Bounds) -> Draws:
        """Return a score of these posts, from its value in each sample."""
        sizes = np.bincount(self._users_of(posts))
        sizes = sizes[sizes > 0]
        return Draws(values, len(posts), len(sizes), effective_users(sizes), bounds)

    def mean(self, values: pd.Series, bounds: Bounds) -> Draws:
        """Return the mean of one number for each of some posts."""
        sums, posts = self.totals(values.index, np.column_stack([values, np.ones(len(values))])).T
        return self.draws(ratio(sums, posts), values.index, bounds)

    def share(self, happened: pd.Series) -> Draws:
        """Return the share of some posts for which something happened."""
        return replace(self.mean(happened, UNIT), is_share=True)

    def scores(
        self,
        task: Task,
        gold: pd.Series,
        answers: pd.Series,
        probabilities: pd.DataFrame | None = None,
        high_risk: Sequence[str] | None = None,
        alarms: pd.Series | None = None,
        only: Collection[str] = METRICS,
    ) -> dict[str, Draws]:
        """Compute the task's metrics in every sample: all that these inputs allow, or `only` some.

        The high-risk labels are by default those of the codebook.
        """
        posts = scorable(gold, *(given for given in (answers, probabilities, alarms) if given is not None))
        stated, delays = (
            None if given is None else given.loc[posts].to_numpy() for given in (probabilities, alarms)
        )
        high_risk = task.high_risk if high_risk is None else high_risk
        totals = partial(self.totals, posts)
        tally = Tally(task, gold[posts].tolist(), answers[posts].tolist(), totals, stated, high_risk, delays)
        of_all_posts, scores = self.draws(tally.posts, posts, NON_NEGATIVE), {}
        for metric in metrics_of(task, stated is not None, bool(high_risk), delays is not None):
            if metric.name not in only:
                continue
            values, n, unseen, rests_on = metric.compute(tally)
            _check_bounds(metric, values)
            users = min(of_all_posts.users, int(n))
            effective = min(of_all_posts.effective_users, users, max(rests_on, 2))
            scores[metric.name] = Draws(
                values, int(n), users, effective, metric.bounds, metric.is_share, unseen, metric.is_f1
            )
        return scores


def _check_bounds(metric: Metric, values: np.ndarray) -> None:
    """Fail for a metric whose definition has wrong bounds, which would cut its interval unseen."""
    lowest, highest = metric.bounds
    if (values < lowest - ROUNDING).any() or (values > highest + ROUNDING).any():
        raise ValueError(f"the metric {metric.name} has values outside its bounds, {lowest} to {highest}")
