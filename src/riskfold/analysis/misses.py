"""The misses of a screening, against the posts that it flags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.core.codebook import Task
from riskfold.core.metrics import scorable
from riskfold.core.tally import flags, ratio


class Screening(NamedTuple):
    """Three shares: of the high-risk posts, of all posts, and of those that are not high risk."""

    missed: Draws
    flagged: Draws
    false_alarms: Draws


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


def miss_curve(
    task: Task, labels: Sequence[str], gold: pd.Series, probabilities: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares flagged and missed, at each cutoff on the summed probability of these labels."""
    posts = scorable(gold, probabilities)
    scores = probabilities.loc[posts, list(labels)].sum(axis=1)
    steps = has_any(task, gold[posts], labels).groupby(-scores).agg(["size", "sum"]).cumsum()
    flagged, found = (np.append(0, steps[column]) for column in ("size", "sum"))
    return ratio(flagged, flagged[-1]), 1 - ratio(found, found[-1])
