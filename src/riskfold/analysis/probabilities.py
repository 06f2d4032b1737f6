"""Scores of probabilities themselves: how they rank posts, and whether they can be believed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.metrics import one_hot, presence, ratio, scorable

BINS = 10


def label_auroc(bootstrap: Bootstrap, gold: pd.Series, probabilities: pd.DataFrame) -> dict[str, Draws]:
    """Per label of a checklist. In a resample that leaves it undefined, it keeps its value on the data."""
    posts = scorable(gold, probabilities)
    present, scores = presence(gold[posts].tolist(), list(probabilities)), {}
    for label, has in zip(probabilities, present.T, strict=True):
        own = probabilities.loc[posts, label].to_numpy()
        # Posts are counted per step: below, at, or between the positives' distinct probabilities.
        distinct = np.unique(own[has])
        step = np.searchsorted(distinct, own, "left") + np.searchsorted(distinct, own, "right")
        steps = 2 * len(distinct) + 1
        totals = bootstrap.totals(
            posts, one_hot(np.where(has, steps + step // 2, step), steps + len(distinct))
        )
        negatives, positives = totals[:, :steps], totals[:, steps:]
        beaten = (negatives[:, :-1:2] + negatives[:, 1::2]).cumsum(axis=1) - negatives[:, 1::2] / 2
        wins = np.einsum("sp,sp->s", positives, beaten)
        values = ratio(wins, positives.sum(axis=1) * negatives.sum(axis=1))
        scores[label] = bootstrap.draws(np.where(np.isnan(values), values[0], values), posts)
    return scores


def mean_auroc(bootstrap: Bootstrap, gold: pd.Series, probabilities: pd.DataFrame) -> Draws:
    """Over the labels that some posts have and some lack."""
    values = np.array([draws.values for draws in label_auroc(bootstrap, gold, probabilities).values()])
    defined = values[~np.isnan(values[:, 0])]
    return bootstrap.draws(ratio(defined.sum(axis=0), len(defined)), scorable(gold, probabilities))


@dataclass(frozen=True)
class Calibration:
    brier: Draws
    error: Draws
    # Per bin that holds anything: the mean stated probability, how often it came true, and its size.
    stated: np.ndarray
    observed: np.ndarray
    counts: np.ndarray


def calibration(
    bootstrap: Bootstrap, task: LabelledTask, gold: pd.Series, probabilities: pd.DataFrame
) -> Calibration:
    """A choice is judged by its likeliest label; a checklist by every label of every post."""
    posts, choice = scorable(gold, probabilities), isinstance(task, ChoiceTask)
    stated = probabilities.loc[posts].to_numpy()
    true = presence([[own] if choice else own for own in gold[posts]], list(task.labels))
    squares = pd.Series(((stated - true) ** 2).sum(axis=1) / (1 if choice else len(task.labels)), posts)
    if choice:
        likeliest = stated.argmax(axis=1)[:, None]
        stated, true = np.take_along_axis(stated, likeliest, 1), np.take_along_axis(true, likeliest, 1)
    in_bin = np.minimum((stated * BINS).astype(int), BINS - 1)[..., None] == np.arange(BINS)
    counts, said, came_true = (
        bootstrap.totals(posts, (in_bin * own[..., None]).sum(axis=1))
        for own in (np.ones_like(stated), stated, true)
    )
    error = ratio(np.abs(said - came_true).sum(axis=1), counts.sum(axis=1))
    used = counts[0] > 0
    return Calibration(
        bootstrap.mean(squares, (0, 2 if choice else 1)),
        bootstrap.draws(error, posts),
        said[0, used] / counts[0, used],
        came_true[0, used] / counts[0, used],
        counts[0, used],
    )
