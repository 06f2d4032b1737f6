"""The default rule of a choice task."""

import pandas as pd

from riskfold.combine.average import average_folds, best_label
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import ChoiceTask


class Likeliest(Rule):
    """Predicts the most probable label."""

    name, task_kinds = "likeliest", ("choice",)
    task: ChoiceTask

    def apply(self, table: pd.DataFrame) -> pd.Series:
        return best_label(average_folds(table, self.task.labels), self.task)

    def describe(self) -> str:
        return "The most probable label was predicted."
