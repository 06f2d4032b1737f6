"""The precision, recall, F1 and AUROC of each label, many of which have few positive posts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws, Estimate, as_f1
from riskfold.core.codebook import LabelledTask
from riskfold.core.metrics import UNIT, scorable
from riskfold.core.tally import auroc, label_matrix, presence


class LabelScores(NamedTuple):
    """One label against the rest."""

    precision: Estimate
    recall: Estimate
    f1: Estimate


def _by_label(
    task: LabelledTask, gold: pd.Series, answers: pd.Series
) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    """Yield each label, with whether each post has it and whether it got it."""
    posts = scorable(gold, answers)
    truth, said = (label_matrix(task, side[posts]).T for side in (gold, answers))
    for label, has, given in zip(task.labels, truth, said, strict=True):
        yield label, pd.Series(has, posts), pd.Series(given, posts)


def _f1(bootstrap: Bootstrap, has: pd.Series, given: pd.Series) -> Estimate:
    f1 = as_f1(bootstrap.share((has & given)[has | given]))
    return replace(f1, value=0.0) if math.isnan(f1.value) else f1


def label_f1(
    bootstrap: Bootstrap, task: LabelledTask, gold: pd.Series, answers: pd.Series
) -> dict[str, Estimate]:
    return {label: _f1(bootstrap, has, given) for label, has, given in _by_label(task, gold, answers)}


def label_scores(
    bootstrap: Bootstrap, task: LabelledTask, gold: pd.Series, answers: pd.Series
) -> dict[str, LabelScores]:
    return {
        label: LabelScores(
            bootstrap.share(has[given]).estimate(),
            bootstrap.share(given[has]).estimate(),
            _f1(bootstrap, has, given),
        )
        for label, has, given in _by_label(task, gold, answers)
    }


def label_auroc(bootstrap: Bootstrap, gold: pd.Series, probabilities: pd.DataFrame) -> dict[str, Draws]:
    """Return the AUROC of each label of a checklist."""
    posts = scorable(gold, probabilities)
    present, scores = presence(gold[posts].tolist(), list(probabilities)), {}
    for label, has in zip(probabilities, present.T, strict=True):
        values = auroc(partial(bootstrap.totals, posts), has, probabilities.loc[posts, label].to_numpy())
        scores[label] = bootstrap.draws(values, posts, UNIT)
    return scores
