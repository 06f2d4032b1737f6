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


class MissCounts(NamedTuple):
    """The counts behind a `Screening`. The first four are of the posts that were answered."""

    high_risk: int
    missed: int
    others: int
    false_positives: int
    unanswered_high_risk: int


def has_any(task: Task, answers: pd.Series, labels: Sequence[str]) -> pd.Series:
    """Return whether each post has any of these labels."""
    return pd.Series(flags(task, answers.tolist(), labels).any(axis=1), answers.index)


def count_misses(task: Task, labels: Sequence[str], gold: pd.Series, answers: pd.Series) -> MissCounts:
    posts = scorable(gold, answers)
    is_high, is_flagged = (has_any(task, side[posts], labels) for side in (gold, answers))
    groups = is_high, is_high & ~is_flagged, ~is_high, is_flagged & ~is_high
    unanswered = has_any(task, gold.dropna().drop(posts), labels)
    return MissCounts(*(int(group.sum()) for group in (*groups, unanswered)))


def screening(
    bootstrap: Bootstrap, task: Task, labels: Sequence[str], gold: pd.Series, answers: pd.Series
) -> Screening:
    """Score the answers on the high-risk labels of a choice, or on one label of a checklist."""
    posts = scorable(gold, answers)
    is_high, is_flagged = (has_any(task, side[posts], labels) for side in (gold, answers))
    return Screening(*map(bootstrap.share, (~is_flagged[is_high], is_flagged, is_flagged[~is_high])))
