"""Scores of answers against gold labels. A score that is undefined for the data is NaN.

Each score is a function of counts that add up over posts, so that all resamples are scored at once.
Totals have one row per sample, and the first row is the data as it is.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask, Task
from riskfold.core.phrase_f1 import phrase_f1


class Score(NamedTuple):
    value: float
    # The posts that it covers.
    n: int


Scores = dict[str, Score]
# Per metric: its value in each sample, and the posts that it covers in the first.
Samples = dict[str, tuple[np.ndarray, float]]


def scorable(gold: pd.Series, *answers: pd.Series | pd.DataFrame) -> pd.Index:
    """The posts that are annotated, and that all of these answered."""
    posts = gold.dropna().index
    for own in answers:
        posts = posts.intersection(own.dropna().index)
    return posts.sort_values()


def score_task(task: Task, gold: pd.Series, predicted: pd.Series) -> Scores:
    """Both are indexed by row id. Posts with no answer or no label are left out, and `n` shows it."""
    posts = scorable(gold, predicted)
    counts = count_posts(task, gold[posts].tolist(), predicted[posts].tolist())
    samples = score_totals(task, np.ones((1, len(posts))) @ counts)
    return {metric: Score(float(values[0]), int(n)) for metric, (values, n) in samples.items()}


def metric_names(task: Task) -> list[str]:
    width = len(task.labels) ** 2 if isinstance(task, ChoiceTask) else count_posts(task, [], []).shape[1]
    return list(score_totals(task, np.zeros((1, width))))


def count_posts(task: Task, gold: Sequence[Any], predicted: Sequence[Any]) -> Any:
    """[posts, counts], dense or sparse."""
    match task:
        case ChoiceTask():
            position = {label: index for index, label in enumerate(task.labels)}
            pairs = zip(gold, predicted, strict=True)
            cells = [position[truth] * len(position) + position[said] for truth, said in pairs]
            return one_hot(cells, len(position) ** 2)
        case ChecklistTask():
            truth, said = presence(gold, list(task.labels)), presence(predicted, list(task.labels))
            return np.column_stack([np.ones(len(gold)), truth & said, truth, said])
        case SpansTask():
            rows = [_span_counts(task, *pair) for pair in zip(gold, predicted, strict=True)]
            return np.array(rows, dtype=float).reshape(len(gold), 8)


def score_totals(task: Task, totals: np.ndarray) -> Samples:
    match task:
        case ChoiceTask():
            return _choice_scores(task, totals.reshape(-1, len(task.labels), len(task.labels)))
        case ChecklistTask():
            f1 = _f1(*np.split(totals[:, 1:], 3, axis=1))
            return {"macro_f1": (ratio(f1.mean(axis=1), totals[:, 0] > 0), totals[0, 0])}
        case SpansTask():
            return _span_scores(totals)


def presence(answers: Sequence[Sequence[str]], labels: Sequence[str]) -> np.ndarray:
    """[posts, labels]: whether each post has each label of a checklist."""
    position, present = (
        {label: index for index, label in enumerate(labels)},
        np.zeros(len(answers) * len(labels), bool),
    )
    present[[row * len(labels) + position[label] for row, own in enumerate(answers) for label in own]] = True
    return present.reshape(len(answers), len(labels))


def one_hot(columns: Any, width: int) -> Any:
    from scipy.sparse import csr_array  # slow to import

    rows = np.arange(len(columns) + 1)
    return csr_array((np.ones(len(columns)), np.asarray(columns, dtype=int), rows), (len(columns), width))


def ratio(numerators: Any, denominators: Any) -> np.ndarray:
    return numerators / np.where(denominators == 0, np.nan, denominators)


def _f1(hits: np.ndarray, support: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A resample that lacks a label says nothing of it, so there the label keeps its F1 on the data."""
    f1 = 2 * hits / np.maximum(support + chosen, 1)
    return np.where(support > 0, f1, f1[0])


def _choice_scores(task: ChoiceTask, confusion: np.ndarray) -> Samples:
    hits, support, chosen = confusion.diagonal(axis1=1, axis2=2), confusion.sum(axis=2), confusion.sum(axis=1)
    f1, n, seen = _f1(hits, support, chosen), support.sum(axis=1), (support + chosen)[0] > 0
    values = {
        "accuracy": ratio(hits.sum(axis=1), n),
        "weighted_f1": ratio((f1 * support).sum(axis=1), n),
        "macro_f1": ratio(f1 @ seen, seen.sum() * (n > 0)),
        "weighted_precision": ratio((hits / np.maximum(chosen, 1) * support).sum(axis=1), n),
        "weighted_recall": ratio(hits.sum(axis=1), n),
    }
    scores = {name: (own, n[0]) for name, own in values.items()}
    return scores | _ordinal_scores(confusion) if task.ordered else scores


def _ordinal_scores(confusion: np.ndarray) -> Samples:
    support, chosen, n = confusion.sum(axis=2), confusion.sum(axis=1), confusion.sum(axis=(1, 2))
    levels = np.arange(confusion.shape[1])
    steps = np.abs(levels[:, None] - levels)
    squared, absolute, adjacent, errors = (
        (confusion * weights).sum(axis=(1, 2)) for weights in (steps**2, steps, steps == 1, steps > 0)
    )
    by_chance = np.einsum("sg,gp,sp->s", support, steps**2, chosen)
    # Each level's mean rank, centred.
    gold, said = (own.cumsum(axis=1) - own / 2 - n[:, None] / 2 for own in (support, chosen))
    spread = np.sqrt((support * gold**2).sum(axis=1) * (chosen * said**2).sum(axis=1))
    return {
        "qwk": (1 - ratio(squared * n, by_chance), n[0]),
        "spearman": (ratio(np.einsum("sg,sgp,sp->s", gold, confusion, said), spread), n[0]),
        "mae": (ratio(absolute, n), n[0]),
        "mse": (ratio(squared, n), n[0]),
        "adjacent_error_share": (ratio(adjacent, errors), errors[0]),
        "false_alarm_rate": (ratio(confusion[:, 0, 1:].sum(axis=1), support[:, 0]), support[0, 0]),
    }


def _span_counts(task: SpansTask, gold: list[str], said: list[str]) -> list[float]:
    f1, floor = phrase_f1(gold, said, task.matching), phrase_f1(gold, [], task.matching)
    words = sum(len(phrase.split()) for phrase in said)
    return [1, f1, floor, bool(gold), f1 * bool(gold), bool(said), len(said), words]


def _span_scores(totals: np.ndarray) -> Samples:
    posts, f1, floor, with_evidence, f1_with_evidence, quoted, phrases, words = totals.T
    return {
        "phrase_f1": (ratio(f1, posts), posts[0]),
        "phrase_f1_floor": (ratio(floor, posts), posts[0]),
        "phrase_f1_with_evidence": (ratio(f1_with_evidence, with_evidence), with_evidence[0]),
        "words_per_phrase": (ratio(words, phrases), quoted[0]),
        "phrases_per_post": (ratio(phrases, posts), posts[0]),
    }
