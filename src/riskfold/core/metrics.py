"""Scores of answers against gold labels. A score that is undefined for the data is NaN."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask, Task
from riskfold.core.phrase_f1 import phrase_f1


class Score(NamedTuple):
    value: float
    # The posts that it covers.
    n: int


Scores = dict[str, Score]


def score_task(task: Task, gold: pd.Series, predicted: pd.Series) -> Scores:
    """Both are indexed by row id. Posts with no answer are left out, and `n` shows it."""
    answers = predicted.dropna()
    truth = gold.loc[answers.index].tolist()
    match task:
        case ChoiceTask():
            return _choice_scores(task, truth, answers.tolist())
        case ChecklistTask():
            return _checklist_scores(task, truth, answers.tolist())
        case SpansTask():
            return _span_scores(task, truth, answers.tolist())


def composites(codebook: Codebook, scores: Mapping[str, Scores]) -> Scores:
    """Each weighted mean whose tasks all have a score."""
    means = {}
    for name, members in codebook.composites.items():
        tasks = {member: codebook.tasks[member] for member in members if codebook.tasks[member].weight}
        if tasks.keys() <= scores.keys():
            parts = [scores[member][task.metric] for member, task in tasks.items()]
            mean = np.average(
                [part.value for part in parts], weights=[task.weight for task in tasks.values()]
            )
            means[name] = Score(float(mean), min(part.n for part in parts))
    return means


def presence(answers: Sequence[Sequence[str]], labels: Sequence[str]) -> np.ndarray:
    """[posts, labels]: whether each post has each label of a checklist."""
    rows = [[label in answer for label in labels] for answer in answers]
    return np.array(rows, dtype=bool).reshape(len(answers), len(labels))


def mean_auroc(present: np.ndarray, probabilities: np.ndarray) -> float:
    """Over the labels that some posts have and some lack."""
    positives = present.sum(axis=0)
    pairs = positives * (len(present) - positives)
    wins = (_ranks(probabilities) * present).sum(axis=0) - positives * (positives + 1) / 2
    return _mean(wins[pairs > 0] / pairs[pairs > 0])


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def _mean(values: Any) -> float:
    return _ratio(np.sum(values), len(values))


def _ratios_or_zero(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.maximum(denominators, 1)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Within each column. Equal values share their mean rank."""
    return pd.DataFrame(values).rank().to_numpy()


def _choice_scores(task: ChoiceTask, gold: Sequence[str], predicted: Sequence[str]) -> Scores:
    position = {label: index for index, label in enumerate(task.labels)}
    pairs = np.array([[position[label] for label in side] for side in (gold, predicted)], dtype=int)
    confusion = np.zeros((len(position), len(position)))
    np.add.at(confusion, tuple(pairs), 1)
    hits, support, chosen = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    f1 = _ratios_or_zero(2 * hits, support + chosen)
    n = len(gold)
    values = {
        "accuracy": _ratio(hits.sum(), n),
        "weighted_f1": _ratio(f1 @ support, n),
        "macro_f1": _mean(f1[support + chosen > 0]),
        "weighted_precision": _ratio(_ratios_or_zero(hits, chosen) @ support, n),
        "weighted_recall": _ratio(_ratios_or_zero(hits, support) @ support, n),
    }
    scores = {name: Score(value, n) for name, value in values.items()}
    return scores | _ordinal_scores(pairs, confusion) if task.ordered else scores


def _ordinal_scores(pairs: np.ndarray, confusion: np.ndarray) -> Scores:
    n = pairs.shape[1]
    levels = np.arange(len(confusion))
    steps = np.abs(levels[:, None] - levels)
    squared = (confusion * steps**2).sum()
    by_chance = (np.outer(confusion.sum(axis=1), confusion.sum(axis=0)) * steps**2).sum()
    gold, predicted = (_ranks(pairs.T) - (n + 1) / 2).T
    errors, lowest = int(confusion[steps > 0].sum()), int(confusion[0].sum())
    return {
        "qwk": Score(1 - _ratio(squared * n, by_chance), n),
        "spearman": Score(_ratio(gold @ predicted, math.sqrt((gold @ gold) * (predicted @ predicted))), n),
        "mae": Score(_ratio((confusion * steps).sum(), n), n),
        "mse": Score(_ratio(squared, n), n),
        "adjacent_error_share": Score(_ratio(confusion[steps == 1].sum(), errors), errors),
        "false_alarm_rate": Score(_ratio(confusion[0, 1:].sum(), lowest), lowest),
    }


def _checklist_scores(
    task: ChecklistTask, gold: Sequence[list[str]], predicted: Sequence[list[str]]
) -> Scores:
    truth, said = presence(gold, list(task.labels)), presence(predicted, list(task.labels))
    f1 = _ratios_or_zero(2 * (truth & said).sum(axis=0), truth.sum(axis=0) + said.sum(axis=0))
    return {"macro_f1": Score(_mean(f1) if gold else math.nan, len(gold))}


def _span_scores(task: SpansTask, gold: Sequence[list[str]], predicted: Sequence[list[str]]) -> Scores:
    f1 = [phrase_f1(truth, said, task.matching) for truth, said in zip(gold, predicted, strict=True)]
    with_evidence = [value for value, truth in zip(f1, gold, strict=True) if truth]
    lengths = [len(phrase.split()) for said in predicted for phrase in said]
    n = len(gold)
    return {
        "phrase_f1": Score(_mean(f1), n),
        "phrase_f1_floor": Score(_mean([phrase_f1(truth, [], task.matching) for truth in gold]), n),
        "phrase_f1_with_evidence": Score(_mean(with_evidence), len(with_evidence)),
        "words_per_phrase": Score(_mean(lengths), sum(map(bool, predicted))),
        "phrases_per_post": Score(_ratio(len(lengths), n), n),
    }
