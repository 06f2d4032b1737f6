"""A probe on a task of users, which has two ways to pool their posts. Inner folds choose between them.

By attention, each statement's states are averaged, weighted by the reader's own answers to it. That needs few
labels, but only finds what a statement says. By auto-pool, the regression itself learns which posts to weigh.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from riskfold.core.codebook import ChoiceTask
from riskfold.core.predictions import History
from riskfold.core.timelines import Timelines
from riskfold.systems import pooling
from riskfold.systems.probe.model import SHARPNESS, LinearProbe, Readings
from riskfold.systems.probe.questions import TaskStatements
from riskfold.systems.probe.regression import Tuning
from riskfold.systems.states import States

# The factors on the reader's log-odds to choose among. The first holds with no labels, and 0 gives the mean.
ATTENTIONS = (1.0, 0.5, 0.0)
ATTENTION = "attention"


def fit_to_users(
    statements: TaskStatements, readings: Readings, targets: np.ndarray, users: np.ndarray, sizes: np.ndarray
) -> tuple[LinearProbe, Tuning]:
    """Fit it to users who have so many texts each."""
    rows = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    tried = []
    for attention in ATTENTIONS:
        pooled = [partial(_attended, reading, rows, attention, slice(-1, None)) for reading in readings]
        model, tuning = LinearProbe.fitted(statements, pooled, targets, users)
        arrays = {**model.arrays, ATTENTION: np.array([attention])}
        tried.append((replace(model, arrays=arrays), replace(tuning, attention=attention)))
    tried.append(LinearProbe.fitted(statements, readings, targets, users, sizes))
    # With too few users for inner folds, none has a loss.
    return min(tried, key=lambda fitted: fitted[1].loss or 0)


def _attended(
    reading: Callable[[str], States],
    rows: Sequence[np.ndarray],
    attention: float,
    kept: slice,
    statement: str,
) -> States:
    """Return each user's mean states after each of their posts, or after the `kept` ones."""
    states = reading(statement)
    weights = pooling.softmax_weights(states.answers, attention)

    def means(values: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                pooling.running_mean(values[of_user], weights[of_user])[kept].astype(np.float32)
                for of_user in rows
            ]
        )

    answers = means(states.answers)
    return States(answers, means(states.vectors), np.zeros(len(answers), bool))


def histories(
    model: LinearProbe, readings: Readings, row_ids: Sequence[str], timelines: Timelines
) -> Iterator[History]:
    """Answer these users. `readings` give the states of the posts with these ids."""
    is_choice, of_posts = isinstance(model.statements.task, ChoiceTask), _by_label(model, readings)
    if SHARPNESS in model.arrays:
        yield from pooling.histories(of_posts, row_ids, timelines, model.arrays[SHARPNESS], is_choice)
        return
    rows, [attention] = pooling.positions(row_ids, timelines), model.arrays.get(ATTENTION, ATTENTIONS[:1])
    logits = _by_label(
        model, [partial(_attended, reading, rows, attention, slice(None)) for reading in readings]
    )
    weights = pooling.softmax_weights(_by_label(LinearProbe(model.statements, {}), readings), attention)
    by_user = np.split(logits, np.cumsum(list(map(len, rows)))[:-1])
    for timeline, of_user, pooled in zip(timelines, rows, by_user, strict=True):
        shares = pooling.support(of_posts[of_user], weights[of_user], is_choice)
        yield History(timeline, pooling.activation(pooled, is_choice), shares)


def _by_label(model: LinearProbe, readings: Readings) -> np.ndarray:
    """Return logits of [texts, labels]."""
    return np.concatenate(list(model.logits(readings)), axis=1)
