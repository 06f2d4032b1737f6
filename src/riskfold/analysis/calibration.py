"""Calibration: the Brier score, the expected calibration error, and the reliability curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.metrics import UNIT, scorable
from riskfold.core.tally import label_matrix, ratio

BINS = 10


@dataclass(frozen=True)
class Calibration:
    """A system's Brier score and expected calibration error, with its reliability curve."""

    brier: Draws
    error: Draws
    # Per bin that holds anything: the mean stated probability, how often it came true, and its size.
    stated: np.ndarray
    observed: np.ndarray
    counts: np.ndarray


def measure_calibration(
    bootstrap: Bootstrap, task: LabelledTask, gold: pd.Series, probabilities: pd.DataFrame
) -> Calibration:
    """Return the calibration of a choice's likeliest label, or of every label of a checklist."""
    posts, choice = scorable(gold, probabilities), isinstance(task, ChoiceTask)
    stated = probabilities.loc[posts].to_numpy()
    true = label_matrix(task, gold[posts])
    squares = pd.Series(((stated - true) ** 2).sum(axis=1) / (1 if choice else len(task.labels)), posts)
    if choice:
        likeliest = stated.argmax(axis=1)[:, None]
        stated, true = np.take_along_axis(stated, likeliest, 1), np.take_along_axis(true, likeliest, 1)
    in_bin = np.minimum((stated * BINS).astype(int), BINS - 1)[..., None] == np.arange(BINS)
    counts, said, came_true = (
        bootstrap.totals(posts, (in_bin * summed[..., None]).sum(axis=1))
        for summed in (np.ones_like(stated), stated, true)
    )
    error = ratio(np.abs(said - came_true).sum(axis=1), counts.sum(axis=1))
    used = counts[0] > 0
    return Calibration(
        bootstrap.mean(squares, (0, 2 if choice else 1)),
        bootstrap.draws(error, posts, UNIT),
        said[0, used] / counts[0, used],
        came_true[0, used] / counts[0, used],
        counts[0, used],
    )
