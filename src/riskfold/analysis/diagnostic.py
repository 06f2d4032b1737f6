"""The curves of a diagnostic study, and predictive values at another prevalence."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskfold.analysis.answered import AnsweredPosts
from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.misses import has_any
from riskfold.core.metrics import scorable
from riskfold.core.tally import ratio


class Cutoffs(NamedTuple):
    """The counts at each cutoff on a score, from flagging nothing to flagging all."""

    # The lowest score that is flagged.
    scores: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def of(cls, is_high: pd.Series, scores: pd.Series) -> "Cutoffs":
        steps = is_high.groupby(-scores).agg(["size", "sum"]).cumsum()
        flagged, found = (np.append(0, steps[column]) for column in ("size", "sum"))
        return cls(np.append(np.inf, -steps.index), found, flagged - found)

    @property
    def cases(self) -> int:
        return self.true_positives[-1] + self.false_positives[-1]

    @property
    def prevalence(self) -> float:
        return float(ratio(self.true_positives[-1], self.cases))

    @property
    def sensitivity(self) -> np.ndarray:
        return ratio(self.true_positives, self.true_positives[-1])

    @property
    def false_positive_rate(self) -> np.ndarray:
        return ratio(self.false_positives, self.false_positives[-1])

    @property
    def ppv(self) -> np.ndarray:
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def flagged(self) -> np.ndarray:
        return ratio(self.true_positives + self.false_positives, self.cases)

    def net_benefit(self, thresholds: np.ndarray) -> np.ndarray:
        """Return Vickers and Elkin's decision curve, which flags the scores from each threshold up."""
        steps = np.searchsorted(-self.scores, -thresholds, side="right") - 1
        harm = self.false_positives[steps] * thresholds / (1 - thresholds)
        return ratio(self.true_positives[steps] - harm, self.cases)


def cutoffs(answered: AnsweredPosts, name: str, task: str, labels: list[str]) -> Cutoffs:
    """Return the counts at each cutoff on a system's summed probability of these labels."""
    gold, probabilities = answered.posts[task], answered.probabilities(name, task)
    posts = scorable(gold, probabilities)
    is_high = has_any(answered.codebook.tasks[task], gold[posts], labels)
    return Cutoffs.of(is_high, probabilities.loc[posts, labels].sum(axis=1))


def predictive_values(
    sensitivity: Estimate, specificity: Estimate, prevalence: float
) -> tuple[Estimate, Estimate]:
    """Return the PPV and the NPV by Bayes' rule, if both shares stay the same at this prevalence."""
    return (
        _posterior(sensitivity, _complement(specificity), prevalence),
        _posterior(specificity, _complement(sensitivity), 1 - prevalence),
    )


def _complement(share: Estimate) -> Estimate:
    return Estimate(1 - share.value, 1 - share.high, 1 - share.low, share.n)


def _posterior(if_true: Estimate, if_false: Estimate, prior: float) -> Estimate:
    """Return the probability after an answer that true and false cases get at these rates."""

    def bayes(true_rate: float, false_rate: float) -> float:
        return float(ratio(prior * true_rate, prior * true_rate + (1 - prior) * false_rate))

    value = bayes(if_true.value, if_false.value)
    low, high = bayes(_lowest_ratio(if_true, if_false), 1), bayes(1, _lowest_ratio(if_false, if_true))
    return Estimate(value) if math.isnan(value) else Estimate(value, low, high, if_true.n + if_false.n)


def _lowest_ratio(above: Estimate, below: Estimate) -> float:
    """Return the lower limit of one share over another, by the MOVER of Donner and Zou (2012).

    Resamples will not do: with no false positive among the cases, each would give a PPV of 1.
    """
    product, least = above.value * below.value, above.low * (2 * above.value - above.low)
    most = below.high * (2 * below.value - below.high)
    return float(least and ratio(least, product + np.sqrt(max(product**2 - least * most, 0))))
