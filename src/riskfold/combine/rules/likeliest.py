"""The usual rule of a choice task."""

import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import ChoiceTask


class Likeliest(Rule):
    """The label with the highest mean probability; of equally likely ones, the first."""

    name, task_kinds = "likeliest", ("choice",)
    task: ChoiceTask

    def apply(self, table: pd.DataFrame) -> pd.Series:
        probabilities = average_folds(table, self.task.labels)
        return probabilities.dropna().idxmax(axis=1).reindex(probabilities.index)

    def describe(self) -> str:
        return "A post gets its likeliest label."
