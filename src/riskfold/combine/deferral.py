"""Deferral, which leaves the posts that a system is least sure of to a person."""

from fractions import Fraction

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.matching import Reference, matched_cutoff
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.thresholds import cutoff_at_rate, finite


def doubt(task: LabelledTask, table: pd.DataFrame) -> pd.Series:
    """Return each post's probability that its likeliest answer is wrong, averaged over a checklist."""
    stated = average_folds(table, task.labels).dropna()
    if isinstance(task, ChoiceTask):
        return 1 - stated.max(axis=1)
    return np.minimum(stated, 1 - stated).mean(axis=1)


def matched_doubt_cutoff(task: LabelledTask, cutoff: float, reference: Reference) -> float:
    return matched_cutoff(cutoff, *reference.map(lambda table: doubt(task, table).to_numpy()))


def doubt_cutoff(doubts: pd.Series, share: float) -> float:
    """Return the doubt that this share of the posts exceed, as nearly as ties allow."""
    return finite(cutoff_at_rate(doubts.to_numpy(), Fraction(str(share)), "nearest"))
