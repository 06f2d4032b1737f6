"""An estimate of a refitted model's held-out probabilities, as it has no held-out posts.

It has learnt every labelled post, and may be sure of each, so its probabilities there say little about any
cutoff. They do show how its logits lie against those of a fold's model that learnt the same posts. That scale
and shift are carried over to the posts that the fold held out.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from riskfold.combine.average import by_fold, long_form
from riskfold.combine.matching import matched_moments
from riskfold.core.codebook import ChoiceTask, LabelledTask, Task

TINY = 1e-12
SPAN_PROBABILITIES = ("probability", "evidence_probability")


def as_if_refitted(
    task: Task, heldout: pd.DataFrame, by_fold_model: pd.DataFrame, by_refit: pd.DataFrame
) -> pd.DataFrame:
    """Move one fold's held-out table to the refitted model's scale.

    `by_fold_model` and `by_refit` are the two models' tables of posts that both were trained on.
    """
    tables = heldout, by_fold_model, by_refit
    if "probability" not in heldout or heldout["probability"].dropna().isin([0, 1]).all():
        return heldout
    if not isinstance(task, LabelledTask):
        return heldout.assign(
            **{
                column: _moved(*(table[[column]] for table in tables), is_choice=False)[column]
                for column in SPAN_PROBABILITIES
            }
        )
    stated = (by_fold(table, task.labels) for table in tables)
    return long_form(_moved(*stated, is_choice=isinstance(task, ChoiceTask)))


def _moved(
    stated: pd.DataFrame, source: pd.DataFrame, target: pd.DataFrame, *, is_choice: bool
) -> pd.DataFrame:
    """Scale and shift each column's logits by the map that gives `source` the moments of `target`."""

    def logits(probabilities: pd.DataFrame) -> np.ndarray:
        clipped = probabilities.to_numpy(float).clip(TINY, 1 - TINY)
        return np.log(clipped) - np.log(clipped).mean(axis=1, keepdims=True) if is_choice else logit(clipped)

    if source.dropna().empty or target.dropna().empty:
        return stated
    scale, shift = matched_moments(logits(target.dropna()), logits(source.dropna()))
    moved = logits(stated) * scale + shift
    return pd.DataFrame(softmax(moved, axis=1) if is_choice else expit(moved), stated.index, stated.columns)
