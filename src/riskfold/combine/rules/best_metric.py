"""The rule that is fitted for the task's own metric."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds, best_positions, training_set
from riskfold.combine.matching import Reference, matched_cutoff, matched_weights
from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.cutoffs import Threshold
from riskfold.core.codebook import ChoiceTask
from riskfold.core.metrics import METRICS, metric_of_answers, score_confusions

# From 1/8 to 8.
WEIGHTS = 2 ** (np.arange(-6, 7) / 2)
# Cut points are tried at these quantiles of the posts' expected levels.
QUANTILES = np.arange(1, 50) / 50
MAX_SWEEPS = 3
# Takes [posts, labels] of probabilities and the fitted values, and gives each post's label by its position.
Decide = Callable[[np.ndarray, np.ndarray], np.ndarray]


class BestMetricOnChecklists(Threshold):
    """A checklist's macro F1 is highest where each label's F1 is."""

    name = "best_metric"
    needs_probabilities, is_always_compared = True, False


class BestMetric(Rule):
    """Tunes label weights or thresholds for the main metric.

    Cut points on the expected level if the metric counts steps of a scale, and else a weight per label.
    """

    name, task_kinds, on_checklists = "best_metric", ("choice", "checklist"), BestMetricOnChecklists
    learns, needs_probabilities, is_always_compared = True, True, False
    task: ChoiceTask

    @property
    def _has_cuts(self) -> bool:
        return METRICS[self.task.metric].needs_order

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        probabilities, gold = training_set(self.task, table, gold)
        stated, truth = probabilities.to_numpy(), probabilities.columns.get_indexer(gold)
        size = len(self.task.labels)

        def scores(decide: Decide, trials: Sequence[np.ndarray]) -> np.ndarray:
            confusions = [
                np.bincount(truth * size + decide(stated, trial), minlength=size**2) for trial in trials
            ]
            return score_confusions(self.task, np.array(confusions))

        if not self._has_cuts:
            weights = _climb(np.ones(size), WEIGHTS, lambda trials: scores(self._by_weights, trials))
            return {"weights": weights.tolist()}
        steps = np.quantile(_expected_level(stated), QUANTILES) if len(gold) else np.array([])
        cuts = _climb(np.arange(size - 1) + 0.5, steps, lambda trials: scores(_by_cuts, trials))
        return {"cuts": sorted(cuts.tolist())}

    def apply(self, table: pd.DataFrame) -> pd.Series:
        probabilities = average_folds(table, self.task.labels)
        known = probabilities.dropna()
        if self._has_cuts:
            positions = _by_cuts(known.to_numpy(), np.array(self.fitted["cuts"]))
        else:
            positions = self._by_weights(known.to_numpy(), np.array(self.fitted["weights"]))
        return pd.Series(known.columns[positions], known.index).reindex(probabilities.index)

    def _by_weights(self, stated: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return best_positions(stated * weights, self.task)

    def matched_values(self, reference: Reference) -> dict[str, Any]:
        stated = reference.probabilities(self.task.labels)
        if self._has_cuts:
            return {
                "cuts": [matched_cutoff(cut, *map(_expected_level, stated)) for cut in self.fitted["cuts"]]
            }
        return {"weights": matched_weights(np.array(self.fitted["weights"]), *stated).tolist()}

    @property
    def _parameters(self) -> str:
        return "Thresholds on the expected level" if self._has_cuts else "Weights on the label probabilities"

    def describe(self) -> str:
        title = METRICS[metric_of_answers(self.task)].title
        return f"{self._parameters} were tuned for {title} by nested cross-validation."

    def describe_on_new_posts(self) -> str:
        return f"{self._parameters} were tuned on the out-of-fold predictions."


def _expected_level(stated: np.ndarray) -> np.ndarray:
    return stated @ np.arange(stated.shape[1])


def _by_cuts(stated: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(cuts), _expected_level(stated), side="right")


def _climb(
    start: np.ndarray, steps: np.ndarray, scores: Callable[[Sequence[np.ndarray]], np.ndarray]
) -> np.ndarray:
    """Run coordinate ascent: each value in turn moves to the best step. In a tie, the nearest wins."""
    values = start
    for _ in range(MAX_SWEEPS):
        before = values
        for position in range(len(values)):
            nearest_first = steps[np.argsort(np.abs(steps - values[position]), kind="stable")]
            trials = np.tile(values, (1 + len(steps), 1))
            trials[1:, position] = nearest_first
            values = trials[np.nan_to_num(scores(list(trials)).round(12), nan=-np.inf).argmax()]
        if np.array_equal(values, before):
            break
    return values
