"""The rules of a checklist that give a label where its probability is above a cutoff."""

import math
from abc import abstractmethod
from fractions import Fraction
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds, training_set
from riskfold.combine.matching import Reference, matched_cutoff
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import ChecklistTask
from riskfold.core.tally import presence
from riskfold.core.thresholds import ALWAYS, NEVER, best_threshold, cutoff_at_rate, finite, shrunk_thresholds


class CutoffRule(Rule):
    """A rule that learns each label's threshold with the best F1, and the share of posts above it."""

    task_kinds, learns = ("checklist",), True
    task: ChecklistTask

    @abstractmethod
    def cutoff(self, label: str, probabilities: np.ndarray) -> float:
        """Return the label's cutoff for a file whose posts have these probabilities of it."""

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        known, has_labels = self._known(table, gold)
        labels = {}
        for label, column, present in zip(known, known.to_numpy().T, has_labels.T, strict=True):
            threshold, rate = best_threshold(column, present)
            labels[label] = {"threshold": finite(threshold), "rate": str(rate)}
        return {"labels": labels}

    def _known(self, table: pd.DataFrame, gold: pd.Series) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the probabilities and the truth of the annotated, answered posts, as [posts, labels]."""
        probabilities, gold = training_set(self.task, table, gold)
        return probabilities, presence(gold.tolist(), list(probabilities))

    def threshold(self, label: str) -> float:
        stored = self.fitted["labels"][label]["threshold"]
        return {ALWAYS: -math.inf, NEVER: math.inf}.get(stored, stored)

    def rate(self, label: str) -> Fraction:
        return Fraction(self.fitted["labels"][label]["rate"])

    def apply(self, table: pd.DataFrame) -> pd.Series:
        probabilities = average_folds(table, self.task.labels)
        known = probabilities.dropna()
        columns = zip(known, known.to_numpy().T, strict=True)
        cutoffs = np.array([self.cutoff(label, column) for label, column in columns])
        return _label_lists(known > cutoffs).reindex(probabilities.index)

    def matched_values(self, reference: Reference) -> dict[str, Any]:
        single, answering = reference.probabilities(self.task.labels)
        cutoffs = {
            label: finite(matched_cutoff(self.threshold(label), single[:, column], answering[:, column]))
            for column, label in enumerate(self.task.labels)
        }
        return {
            "labels": {label: self.fitted["labels"][label] | {"cutoff": cutoffs[label]} for label in cutoffs}
        }

    def label_rows(self, table: pd.DataFrame) -> list[tuple[str, float, float, float, int]]:
        rows = []
        for label, column in average_folds(table, self.task.labels).items():
            probabilities = column.dropna().to_numpy()
            cutoff = self.cutoff(label, probabilities)
            positives = int((probabilities > cutoff).sum())
            rows.append((label, self.threshold(label), float(self.rate(label)), cutoff, positives))
        return rows


class Half(CutoffRule):
    """Uses a threshold of 0.5.

    It is also the rule of a system that gives its own yes or no.
    """

    name, title = "half", "0.5"
    needs_matching, answers_unfitted = False, True

    def cutoff(self, label: str, probabilities: np.ndarray) -> float:
        return 0.5

    def describe(self) -> str:
        return "A label was predicted when its probability was above 0.5."


class UnfittedHalf(Half):
    """The rule of a study with no labels, which cannot learn even the thresholds that a table shows."""

    learns = False


class OwnThresholds(Half):
    """The rule of a system that tunes each fold's thresholds itself, and stores them as 0.5."""

    reads_one_fold = True


class Threshold(CutoffRule):
    """Tunes each label's threshold for F1."""

    name, how_chosen = "threshold", "maximises F1"

    def cutoff(self, label: str, probabilities: np.ndarray) -> float:
        return self.fitted["labels"][label].get("cutoff", self.threshold(label))

    def describe(self) -> str:
        return "Each label's threshold was tuned for F1 by nested cross-validation."

    def explain(self) -> str:
        return f"A label was predicted when its probability was above a threshold. {self.describe()}"

    def describe_on_new_posts(self) -> str:
        return "Each label's threshold was tuned on the out-of-fold predictions."


class Shrunk(Threshold):
    """Like `threshold`, but shrinks rare labels' thresholds toward a common value."""

    name, how_chosen = "shrunk", "maximises F1, and was then shrunk toward a common value"
    # The table keeps the columns that papers have taken from it.
    is_always_compared = False

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        probabilities, present = self._known(table, gold)
        return fitted_labels(probabilities, shrunk_thresholds(probabilities.to_numpy(), present))

    def describe(self) -> str:
        return (
            "Each label's threshold was tuned for F1 by nested cross-validation. The thresholds of rare "
            "labels were then shrunk toward a common value."
        )


class RateMatched(CutoffRule):
    """Gives each label to a file's top-scoring posts, at the rate that `threshold` gave out of fold."""

    name, title = "rate_matched", "rate-matched"
    # It has its own way to the folds' mean: see `freeze`.
    matches_fold_mean = reads_one_fold = False

    def cutoff(self, label: str, probabilities: np.ndarray) -> float:
        return cutoff_at_rate(probabilities, self.rate(label), self.shared.ties)

    def shared_settings(self, on_new_posts: bool) -> dict[str, Any]:
        return {"ties": self.shared.ties}

    def describe(self) -> str:
        return "The share of posts that get each label was tuned for F1 by nested cross-validation."

    def explain(self) -> str:
        return (
            "We used rate-matched decisions (Feng et al., 2026): each label was predicted for a fixed share "
            "of the posts, those with the highest probabilities. That share was tuned for F1 by nested "
            "cross-validation."
        )

    def describe_on_new_posts(self) -> str:
        return (
            "Each label was predicted for a fixed share of the posts, tuned on the out-of-fold predictions."
        )

    def freeze(self, unlabelled: pd.DataFrame) -> Self:
        probabilities, labels = average_folds(unlabelled, self.task.labels).dropna(), {}
        for label, fitted in self.fitted["labels"].items():
            cutoff = self.cutoff(label, probabilities[label].to_numpy())
            # An infinite one means that the posts were too few to hold the rate, as 100 are for 0.4%.
            labels[label] = fitted | {"cutoff": fitted.get("cutoff") if math.isinf(cutoff) else cutoff}
        return self.with_fitted({"labels": labels})

    def _frozen_cutoffs(self) -> dict[str, float | None]:
        return {label: fitted.get("cutoff") for label, fitted in self.fitted["labels"].items()}

    def apply_alone(self, table: pd.DataFrame) -> pd.Series:
        """Decide by the frozen cutoffs. For a label that has none, the folds vote, each at the threshold."""
        labels = self.task.labels
        means = average_folds(table, labels)
        thresholds = table["label"].map({label: self.threshold(label) for label in labels})
        votes = average_folds(table.assign(probability=table["probability"] > thresholds), labels)
        given = {
            label: votes[label] > 0.5 if cutoff is None else means[label] > cutoff
            for label, cutoff in self._frozen_cutoffs().items()
        }
        return _label_lists(pd.DataFrame(given)[means.notna().all(axis=1)]).reindex(means.index)

    def name_alone(self) -> str:
        voted = [label for label, cutoff in self._frozen_cutoffs().items() if cutoff is None]
        if len(voted) == len(self.task.labels):
            return "fold_votes"
        return f"frozen_cutoffs; fold_votes for {', '.join(voted)}" if voted else "frozen_cutoffs"


def _label_lists(given: pd.DataFrame) -> pd.Series:
    """Return each post's list of labels, from a boolean column for each label."""
    labels = list(given)
    return pd.Series([list(compress(labels, row)) for row in given.to_numpy()], given.index, dtype=object)


def fitted_label(probabilities: pd.Series, threshold: float) -> dict[str, Any]:
    """Return what a `CutoffRule` stores of a label with this threshold and these probabilities."""
    rate = Fraction(int((probabilities > threshold).sum()), max(len(probabilities), 1))
    return {"threshold": finite(threshold), "rate": str(rate)}


def fitted_labels(probabilities: pd.DataFrame, thresholds: np.ndarray) -> dict[str, Any]:
    pairs = zip(probabilities, thresholds, strict=True)
    return {"labels": {label: fitted_label(probabilities[label], threshold) for label, threshold in pairs}}
