"""Paired differences between two sets of answers, and Holm's correction over several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.core.codebook import Task
from riskfold.core.metrics import scorable


@dataclass(frozen=True)
class Pair:
    """One metric of two systems, on the posts that both answered."""

    first: Draws
    second: Draws

    @property
    def difference(self) -> Draws:
        return self.first.minus(self.second)


def paired_scores(
    bootstrap: Bootstrap,
    task: Task,
    gold: pd.Series,
    first: pd.Series,
    second: pd.Series,
    high_risk: Sequence[str] = (),
) -> dict[str, Pair]:
    shared = gold[scorable(gold, first, second)]
    ours, theirs = (
        bootstrap.scores(task, shared, answers, high_risk=high_risk) for answers in (first, second)
    )
    return {metric: Pair(ours[metric], theirs[metric]) for metric in ours}


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust the p-values by Holm's method. An undefined one stays so, and still counts as a test."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
