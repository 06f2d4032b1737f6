"""Paired differences between two sets of answers, and Holm's correction over several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfold.analysis.bootstrap import Draws


@dataclass(frozen=True)
class Pair:
    """One metric of two systems, on the posts that both answered."""

    first: Draws
    second: Draws

    @property
    def difference(self) -> Draws:
        return self.first.minus(self.second)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust the p-values by Holm's method. An undefined one stays so, and still counts as a test."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
