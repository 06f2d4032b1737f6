"""The F1 of each label of a checklist, many of which have few positive posts."""

import math
from dataclasses import replace

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Estimate
from riskfold.core.codebook import LabelledTask
from riskfold.core.metrics import scorable
from riskfold.core.tally import presence


def label_f1(
    bootstrap: Bootstrap, task: LabelledTask, gold: pd.Series, answers: pd.Series
) -> dict[str, Estimate]:
    """Each label's F1, with its interval.

    F1 is 2J / (1 + J), where J is the share of hits among the posts that have or get the label.
    A share's interval holds up far better on a handful of posts than one around F1 itself.
    """
    posts, labels = scorable(gold, answers), list(task.labels)
    truth, said = (presence(side[posts].tolist(), labels).T for side in (gold, answers))
    scores = {}
    for label, has, given in zip(labels, truth, said, strict=True):
        share = bootstrap.share(pd.Series(has & given, posts)[has | given]).estimate()
        value, low, high = (2 * jaccard / (1 + jaccard) for jaccard in (share.value, share.low, share.high))
        scores[label] = replace(share, value=0.0 if math.isnan(value) else value, low=low, high=high)
    return scores
