"""The rule that gives the answer with the least expected cost."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat

from riskfold.combine.average import average_folds, best_label
from riskfold.combine.calibration import FLOOR, Calibrator
from riskfold.combine.matching import Reference, matched_offsets
from riskfold.combine.rules.base import Rule, RuleOptions
from riskfold.combine.rules.cutoffs import Threshold, fitted_labels
from riskfold.core.codebook import ChoiceTask


class CostsOptions(RuleOptions):
    """The keys of the rule `costs`."""

    matrix: list[list[NonNegativeFloat]]
    """Rows are true labels and columns are predictions, in codebook order. For a checklist: `[[0, false
    positive], [false negative, 0]]`.
    """


def _matrix_problems(matrix: list[list[float]], names: list[str]) -> Iterator[str]:
    size = len(names)
    if [len(row) for row in matrix] != [size] * size:
        yield (
            f"matrix: give {size} rows of {size} costs, a row for each truth and a column for each answer, "
            f"in the order {', '.join(names)}"
        )
        return
    for position, (name, row) in enumerate(zip(names, matrix, strict=True)):
        if row[position] > min(row):
            yield f"matrix: in the row of {name!r}, the right answer costs more than a wrong one"
    if all(min(row) == max(row) for row in matrix):
        yield "matrix: no answer costs more than another"


class _CostsWording:
    """What tables and methods say of the rule, which is the same for choices and checklists."""

    def describe(self) -> str:
        return "Predictions minimised the expected cost, after calibration by nested cross-validation."

    def explain(self) -> str:
        return (
            "We chose the prediction with the lowest expected cost under a given cost matrix (Elkan, 2001). "
            "The probabilities were first calibrated by nested cross-validation."
        )

    def describe_on_new_posts(self) -> str:
        return "Predictions minimised the expected cost, after calibration on the out-of-fold predictions."


class CostsOnChecklists(_CostsWording, Threshold):
    """Each label's threshold lies where a miss and a false positive are expected to cost the same."""

    name, how_chosen = "costs", "minimises the expected cost"
    needs_probabilities = True
    options: CostsOptions

    def problems(self) -> Iterator[str]:
        return _matrix_problems(self.options.matrix, ["absent", "present"])

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        (rightly_absent, false_positive), (miss, rightly_present) = self.options.matrix
        false_positive, miss = false_positive - rightly_absent, miss - rightly_present
        thresholds = (
            Calibrator(self.task).fit(table, gold).stated_at(false_positive / (false_positive + miss))
        )
        # The calibrator tells no probabilities apart beyond its floor.
        thresholds = np.select([thresholds < FLOOR, thresholds > 1 - FLOOR], [-np.inf, np.inf], thresholds)
        known, _ = self._known(table, gold)
        return fitted_labels(known, thresholds)


class Costs(_CostsWording, Rule):
    """Predicts the label with the lowest expected cost.

    An expected cost is only as true as the probabilities, so they are calibrated first.
    """

    name, task_kinds, on_checklists = "costs", ("choice", "checklist"), CostsOnChecklists
    learns, needs_probabilities = True, True
    task: ChoiceTask
    options: CostsOptions

    def problems(self) -> Iterator[str]:
        return _matrix_problems(self.options.matrix, list(self.task.labels))

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        return Calibrator(self.task).learn(table, gold)

    def apply(self, table: pd.DataFrame) -> pd.Series:
        return best_label(self._utilities(table) + self.fitted.get("offsets", 0), self.task)

    def matched_values(self, reference: Reference) -> dict[str, Any]:
        utilities = reference.map(lambda table: self._utilities(table).dropna().to_numpy())
        return {"offsets": matched_offsets(*utilities).tolist()}

    def _utilities(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the negated expected cost, as [posts, answers]."""
        calibrated = average_folds(Calibrator(self.task, self.fitted).apply(table), self.task.labels)
        return -calibrated @ pd.DataFrame(self.options.matrix, calibrated.columns, calibrated.columns)
