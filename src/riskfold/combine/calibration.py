"""Calibration, which makes stated probabilities match how often they come true."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from riskfold.combine.average import by_fold, long_form, training_set
from riskfold.combine.cross_fit import Fittable
from riskfold.combine.matching import Reference, matched_moments
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.tally import label_matrix

# Probabilities are kept this far from 0 and 1, so that each has a logarithm.
FLOOR = 1e-9


@dataclass(frozen=True)
class Calibrator(Fittable):
    """Temperature scaling with a bias for each label of a choice, or Platt scaling for each of a checklist.

    Both are softmax(slope * log p + bias): a choice is one question with an option for each label, and a
    checklist has a question with two options for each.
    """

    learns = True

    task: LabelledTask
    # A slope for each question, and a bias for each of its options.
    fitted: dict[str, Any] = field(default_factory=dict)

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        stated, gold = training_set(self.task, table, gold)
        truth = label_matrix(self.task, gold).astype(float)
        slopes, biases = _fit(self._logarithms(stated.to_numpy()), self._questions(truth))
        return {"slopes": slopes.tolist(), "biases": biases.tolist()}

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with calibrated probabilities. Each fold's rows are calibrated separately."""
        from scipy.special import softmax  # slow to import

        stated = by_fold(table, self.task.labels)
        slopes, biases = np.array(self.fitted["slopes"]), np.array(self.fitted["biases"])
        options = softmax(slopes[:, None] * self._logarithms(stated.to_numpy()) + biases, axis=2)
        calibrated = options[:, 0] if isinstance(self.task, ChoiceTask) else options[:, :, 1]
        return long_form(pd.DataFrame(calibrated, stated.index, stated.columns))

    def match(self, reference: Reference) -> Self:
        """Return the calibrator for a refitted model, whose logits get the folds' mean and spread."""
        logarithms = map(self._logarithms, reference.probabilities(self.task.labels))
        single, answering = (logs - logs.mean(axis=2, keepdims=True) for logs in logarithms)
        # A question has one slope, so its options share a scale.
        scale = matched_moments(single, answering)[0].mean(axis=1)
        shift = single.mean(axis=0) - scale[:, None] * answering.mean(axis=0)
        slopes = np.array(self.fitted["slopes"])
        biases = self.fitted["biases"] + slopes[:, None] * shift
        return self.with_fitted({"slopes": (slopes * scale).tolist(), "biases": biases.tolist()})

    def stated_at(self, calibrated: float) -> np.ndarray:
        """Return, for each label of a checklist, the raw probability that calibrates to this one."""
        from scipy.special import expit, logit

        absent, present = np.array(self.fitted["biases"]).T
        return expit((logit(calibrated) - present + absent) / np.array(self.fitted["slopes"]))

    def _questions(self, values: np.ndarray) -> np.ndarray:
        """Reshape [posts, labels] to [posts, questions, options]."""
        if isinstance(self.task, ChoiceTask):
            return values[:, None, :]
        return np.stack([1 - values, values], axis=2)

    def _logarithms(self, stated: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(self._questions(stated), FLOOR))


def _fit(logarithms: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the MAP slopes and biases. A normal prior around no change keeps a rare label's finite."""
    from scipy.optimize import minimize

    _, questions, options = logarithms.shape
    # As [questions, options, posts]. Numpy is many times slower along a last axis of two options.
    logarithms, truth = (np.moveaxis(values, 0, 2).copy() for values in (logarithms, truth))
    # The labels enter the loss only through these two sums.
    true_logarithms, true_counts = (truth * logarithms).sum(axis=(1, 2)), truth.sum(axis=2)

    def split(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A slope stays positive, so the order of a label's probabilities is never reversed.
        return np.exp(weights[:questions]), weights[questions:].reshape(questions, options)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, biases = split(weights)
        loss = weights @ weights / 2 - slopes @ true_logarithms - (biases * true_counts).sum()
        by_slope, by_bias = -true_logarithms, -true_counts
        # One question at a time fits in the processor's cache.
        for question, stated in enumerate(logarithms):
            logits = slopes[question] * stated + biases[question, :, None]
            highest = logits.max(axis=0)
            predicted = np.exp(logits - highest)
            total = predicted.sum(axis=0)
            predicted /= total
            loss += (highest + np.log(total)).sum()
            by_slope[question] += np.vdot(predicted, stated)
            by_bias[question] += predicted.sum(axis=1)
        return loss, np.append(slopes * by_slope, by_bias) + weights

    unchanged = np.zeros(questions + questions * options)
    return split(minimize(loss_and_gradient, unchanged, jac=True, method="L-BFGS-B").x)
