"""The F1 and AUROC of each label, many of which have few positive posts."""

import math
from dataclasses import replace
from functools import partial

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws, Estimate
from riskfold.core.codebook import LabelledTask
from riskfold.core.metrics import UNIT, scorable
from riskfold.core.tally import auroc, label_matrix, presence


def label_f1(
    bootstrap: Bootstrap, task: LabelledTask, gold: pd.Series, answers: pd.Series
) -> dict[str, Estimate]:
    """Return each label's F1, with its interval.

    F1 is 2J / (1 + J), where J is the share of hits among the posts that have or get the label.
    A share's interval holds up far better on a handful of posts than one around F1 itself.
    """
    posts = scorable(gold, answers)
    truth, said = (label_matrix(task, side[posts]).T for side in (gold, answers))
    scores = {}
    for label, has, given in zip(task.labels, truth, said, strict=True):
        share = bootstrap.share(pd.Series(has & given, posts)[has | given]).estimate()
        value, low, high = (2 * jaccard / (1 + jaccard) for jaccard in (share.value, share.low, share.high))
        scores[label] = replace(share, value=0.0 if math.isnan(value) else value, low=low, high=high)
    return scores


def label_auroc(bootstrap: Bootstrap, gold: pd.Series, probabilities: pd.DataFrame) -> dict[str, Draws]:
    """Return the AUROC of each label of a checklist."""
    posts = scorable(gold, probabilities)
    present, scores = presence(gold[posts].tolist(), list(probabilities)), {}
    for label, has in zip(probabilities, present.T, strict=True):
        values = auroc(partial(bootstrap.totals, posts), has, probabilities.loc[posts, label].to_numpy())
        scores[label] = bootstrap.draws(values, posts, UNIT)
    return scores
