"""A stacked ensemble: a logistic regression on its members' out-of-fold probabilities."""

from typing import Any, Self

import numpy as np
import pandas as pd

from riskfold.combine.average import by_fold, long_form
from riskfold.combine.combiners import Combiner
from riskfold.combine.matching import Reference, matched_moments
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.tally import presence

# Probabilities are kept this far from 0 and 1, so that a hard answer has a logarithm too.
FLOOR = 1e-3
INVERSE_PENALTY = 1.0
LEAK_NOTE = (
    " Its inputs came from models trained on overlapping data, so its score may be slightly optimistic."
)


class Stack(Combiner):
    """Fits a logistic regression to the members' out-of-fold predictions.

    A choice has one regression, and a checklist has one for each label.
    A member that did not answer a post is taken to say the mean of those that did.
    """

    noun, learns, fits_probabilities = "stack", True, True
    task: ChoiceTask | ChecklistTask

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        return {"models": self._models(*self._features(table), gold)}

    def _models(self, keys: pd.MultiIndex, features: np.ndarray, gold: pd.Series) -> list[dict[str, Any]]:
        truth = gold.reindex(keys.get_level_values("row_id"))
        usable = truth.notna().to_numpy() & _is_answered(features)
        features, answers, labels = features[usable], truth[usable].tolist(), list(self.task.labels)
        if isinstance(self.task, ChoiceTask):
            return [_fit(features, pd.Index(labels).get_indexer(answers))]
        present = presence(answers, labels).astype(int)
        return [_fit(features[:, :, [label]], present[:, label]) for label in range(len(labels))]

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        keys, features = self._features(table)
        features = features * self.fitted.get("scale", 1) + self.fitted.get("shift", 0)
        stacked = self._stacked(features, self.fitted["models"])
        return long_form(pd.DataFrame(stacked, keys, list(self.task.labels)))

    def out_of_fold(self, table: pd.DataFrame, gold: pd.Series) -> pd.DataFrame:
        """Return the rows of `inner_fit`. Making the features costs more than a fit, so it is done once."""
        keys, features = self._features(table)
        folds, stacked = keys.get_level_values("fold"), np.empty((len(keys), len(self.task.labels)))
        for fold in folds.unique():
            is_heldout = folds == fold
            is_training = is_heldout if is_heldout.all() else ~is_heldout
            models = self._models(keys[is_training], features[is_training], gold)
            stacked[is_heldout] = self._stacked(features[is_heldout], models)
        return long_form(pd.DataFrame(stacked, keys, list(self.task.labels)))

    def _stacked(self, features: np.ndarray, models: list[dict[str, Any]]) -> np.ndarray:
        if isinstance(self.task, ChoiceTask):
            stacked = _predict(models[0], features, len(self.task.labels))
        else:
            per_label = (_predict(model, features[:, :, [label]], 2) for label, model in enumerate(models))
            stacked = np.column_stack([probabilities[:, 1] for probabilities in per_label])
        stacked[~_is_answered(features)] = np.nan
        return stacked

    def match(self, reference: Reference) -> Self:
        """Return the stack for refitted members, whose logits get the mean and spread of their folds'."""
        features = reference.map(lambda table: self._features(table)[1])
        scale, shift = matched_moments(*(logits[_is_answered(logits)] for logits in features))
        return self.with_fitted({**self.fitted, "scale": scale.tolist(), "shift": shift.tolist()})

    def describe(self) -> str:
        return "stacking (Wolpert, 1992), with a logistic regression on their out-of-fold probabilities"

    def notes(self, name: str, *, members_saw_folds: bool) -> list[str]:
        note = f"The stacked ensemble {name} was fitted by nested cross-validation."
        return [note + LEAK_NOTE if members_saw_folds else note]

    def _features(self, table: pd.DataFrame) -> tuple[pd.MultiIndex, np.ndarray]:
        """Return the table's keys, and logits as [keys, members, labels]: NaN if too few answered."""
        frames = [by_fold(rows, self.task.labels) for rows in self._tables(table)]
        keys = frames[0].index
        stated = np.stack([frame.reindex(keys).to_numpy() for frame in frames], axis=1).clip(FLOOR, 1 - FLOOR)
        logits = np.log(stated / (1 - stated))
        answered = ~np.isnan(logits).any(axis=2, keepdims=True)
        count = answered.sum(axis=1, keepdims=True)
        of_others = np.where(answered, logits, 0).sum(axis=1, keepdims=True) / np.maximum(count, 1)
        return keys, np.where(count < (self.quorum or 1), np.nan, np.where(answered, logits, of_others))


def _is_answered(features: np.ndarray) -> np.ndarray:
    return ~np.isnan(features).any(axis=(1, 2))


def _fit(features: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    """Fit to [posts, members, columns]. Return the classes that occur, each with its weights and bias."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    seen, (count, members, columns) = np.unique(classes), features.shape
    if len(seen) < 2:
        return {"classes": seen.tolist()}
    # Each member's columns get a variance of 1 between them, so that the penalty treats all members alike.
    spread = np.sqrt(features.var(axis=0).sum(axis=1)).round(9)
    scale, centre = np.repeat(np.where(spread > 0, spread, 1), columns), features.mean(axis=0).ravel()
    flat = (features.reshape(count, members * columns) - centre) / scale
    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000).fit(flat, classes)
    weights = model.coef_ / scale
    biases = model.intercept_ - weights @ centre
    if len(seen) == 2:
        # scikit-learn gives only the second class's.
        weights, biases = np.vstack([np.zeros_like(weights), weights]), np.append(0, biases)
    return {"classes": seen.tolist(), "weights": weights.tolist(), "biases": biases.tolist()}


def _predict(model: dict[str, Any], features: np.ndarray, class_count: int) -> np.ndarray:
    """Return [posts, classes]. An unseen class gets 0, and a model that saw no post gives NaN."""
    from scipy.special import softmax

    result = np.full((len(features), class_count), 0.0 if model["classes"] else np.nan)
    if "weights" in model:
        logits = features.reshape(len(features), -1) @ np.array(model["weights"]).T + model["biases"]
        result[:, model["classes"]] = softmax(logits, axis=1)
    else:
        result[:, model["classes"]] = 1
    return result
