"""The misses of a screening, against the posts that it flags."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.core.codebook import Task
from riskfold.core.metrics import scorable
from riskfold.core.tally import flags


class Screening(NamedTuple):
    """Three shares: of the high-risk posts, of all posts, and of those that are not high risk."""

    missed: Draws
    flagged: Draws
    false_positives: Draws


def has_any(task: Task, answers: pd.Series, labels: Sequence[str]) -> pd.Series:
    """Return whether each post has any of these labels."""
    return pd.Series(flags(task, answers.tolist(), labels).any(axis=1), answers.index)


def screening(
    bootstrap: Bootstrap, task: Task, labels: Sequence[str], gold: pd.Series, answers: pd.Series
) -> Screening:
    """Score the answers on the high-risk labels of a choice, or on one label of a checklist."""
    posts = scorable(gold, answers)
    is_high, is_flagged = (has_any(task, side[posts], labels) for side in (gold, answers))
    return Screening(*map(bootstrap.share, (~is_flagged[is_high], is_flagged, is_flagged[~is_high])))
