"""The rule for early alarms, which reads a user's probabilities post by post."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from riskfold.combine.cross_fit import Fittable
from riskfold.combine.histories import risk_histories
from riskfold.core.metrics import latency_penalty, scorable

# A score that rests on one or two posts is noisy, so the rule may wait for this many.
WAITS = (1, 2, 3, 5, 10, 20)
# Thresholds are tried between these quantiles of the users' highest scores.
QUANTILES = np.linspace(0, 1, 51)
# Above every probability.
NEVER = 2.0


class Alarm(Fittable):
    """An alarm is raised at the first post after which the probability of high risk is above a threshold.

    The threshold, and how many posts it waits for, are those with the best latency-weighted F1.
    """

    learns = True

    def __init__(self, high_risk: Sequence[str]) -> None:
        self.high_risk = high_risk
        self.fitted: dict[str, Any] = {}

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        risks = risk_histories(table, self.high_risk)
        users = scorable(gold, risks)
        is_high = gold[users].isin(self.high_risk).to_numpy()
        best = 0.0
        fitted = {"threshold": NEVER, "wait": 1}
        for wait in WAITS if len(users) else ():
            highest = [_highest_so_far(risk, wait) for risk in risks[users]]
            peaks = np.unique(
                np.quantile([0, *(max(of_user[-1], 0) for of_user in highest)], QUANTILES, method="nearest")
            )
            thresholds = (peaks[:-1] + peaks[1:]) / 2
            alarms = np.array([_posts_read(of_user, thresholds) for of_user in highest])
            for threshold, of_threshold in zip(thresholds, alarms.T, strict=True):
                if (score := _latency_f1(is_high, of_threshold)) > best:
                    best, fitted = score, {"threshold": float(threshold), "wait": wait}
        return fitted

    def apply(self, table: pd.DataFrame) -> pd.Series:
        """Return by user how many posts were read at the alarm, or 0 if none was raised."""
        wait, threshold = self.fitted["wait"], self.fitted["threshold"]
        risks = risk_histories(table, self.high_risk)
        return risks.map(lambda risk: int(_posts_read(_highest_so_far(risk, wait), threshold))).astype(int)


def _highest_so_far(risk: np.ndarray, wait: int) -> np.ndarray:
    return np.maximum.accumulate(np.where(np.arange(1, len(risk) + 1) < wait, -np.inf, risk))


def _posts_read(highest: np.ndarray, thresholds: Any) -> np.ndarray:
    quiet = np.searchsorted(highest, thresholds, side="right")
    return np.where(quiet < len(highest), quiet + 1, 0)


def _latency_f1(is_high: np.ndarray, alarms: np.ndarray) -> float:
    if not len(right := alarms[is_high & (alarms > 0)]):
        return 0
    return 2 * len(right) / (is_high.sum() + (alarms > 0).sum()) * (1 - np.median(latency_penalty(right)))
