"""Every metric, each defined once. A new metric is one more function under `@metric`.

Scores, intervals, tables and the choices in a codebook all follow from these definitions, in this order.
A score that is undefined for the data is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from riskfold.core.evidence import char_f1, characters
from riskfold.core.phrase_f1 import phrase_f1
from riskfold.core.phrases import words
from riskfold.core.tally import Samples, Tally, auroc, flags, presence, ratio

if TYPE_CHECKING:
    import pandas as pd

    # The codebook imports this module, to check a task's metric.
    from riskfold.core.codebook import ChoiceTask, Task

Bounds = tuple[float, float]
UNIT: Bounds = (0, 1)
SIGNED: Bounds = (-1, 1)
NON_NEGATIVE: Bounds = (0, math.inf)
Compute = Callable[[Tally], Samples]
Unit = Literal["phrases", "characters"]


@dataclass(frozen=True)
class Metric:
    """One way to score a task's answers."""

    # In `metrics.parquet` and in configs.
    name: str
    # In tables and figures.
    title: str
    # The least and the most that it can be. Its interval is cut there, so this has no default.
    bounds: Bounds
    task_kinds: tuple[str, ...]
    compute: Compute
    # A plain share of posts, which gets Wilson's interval.
    is_share: bool
    # A codebook may name it as a task's `metric`. Higher must then be better.
    can_be_main: bool
    # Only for a choice whose labels are a scale.
    needs_order: bool
    # Only where there is a prediction table, and so not for a file of answers.
    needs_probabilities: bool
    # Only where the study says which labels must not be missed.
    needs_high_risk: bool
    # What it compares of evidence. A task has only the metrics of its main metric's unit.
    unit: Unit | None


METRICS: dict[str, Metric] = {}


def metric(
    name: str,
    title: str,
    bounds: Bounds,
    *task_kinds: str,
    is_share: bool = False,
    can_be_main: bool = False,
    needs_order: bool = False,
    needs_probabilities: bool = False,
    needs_high_risk: bool = False,
    unit: Unit | None = None,
) -> Callable[[Compute], Compute]:
    """A decorator that adds its function to `METRICS`. `Metric` explains the arguments."""
    if name in METRICS:
        raise ValueError(f"the metric {name} is defined twice")

    def define(compute: Compute) -> Compute:
        METRICS[name] = Metric(
            name,
            title,
            bounds,
            task_kinds,
            compute,
            is_share,
            can_be_main,
            needs_order,
            needs_probabilities,
            needs_high_risk,
            unit,
        )
        return compute

    return define


def by_characters(task: Task) -> bool:
    """Whether the task's main metric compares characters. Its gold and its answers are then `Evidence`."""
    return METRICS[task.metric].unit == "characters"


def floor_metric(task: Task) -> str:
    """The name of the metric that says what predicting nothing scores on a spans task."""
    return "char_f1_floor" if by_characters(task) else "phrase_f1_floor"


def metrics_of(task: Task, with_probabilities: bool = False, with_high_risk: bool = False) -> list[Metric]:
    """The metrics that this task is scored by."""
    is_scale = task.kind == "choice" and task.ordered
    unit = "characters" if by_characters(task) else "phrases"
    return [
        defined
        for defined in METRICS.values()
        if task.kind in defined.task_kinds
        and defined.unit in (None, unit)
        and (is_scale or not defined.needs_order)
        and (with_probabilities or not defined.needs_probabilities)
        and (with_high_risk or not defined.needs_high_risk)
    ]


def metric_names(task: Task, with_high_risk: bool = False) -> list[str]:
    """The names of the task's metrics that need only answers."""
    return [defined.name for defined in metrics_of(task, with_high_risk=with_high_risk)]


class Score(NamedTuple):
    """A metric's value, and how many posts it covers."""

    value: float
    n: int


def scorable(gold: pd.Series, *answers: pd.Series | pd.DataFrame) -> pd.Index:
    """The posts that are annotated, and that all of these answered."""
    posts = gold.dropna().index
    for given in answers:
        posts = posts.intersection(given.dropna().index)
    return posts.sort_values()


def score_task(task: Task, gold: pd.Series, predicted: pd.Series) -> dict[str, Score]:
    """Each metric's score, from two series by row id. Posts with no answer or no label are left out."""
    posts = scorable(gold, predicted)
    each_once = np.ones((1, len(posts)))
    tally = Tally(task, gold[posts].tolist(), predicted[posts].tolist(), lambda counts: each_once @ counts)
    samples = {defined.name: defined.compute(tally) for defined in metrics_of(task)}
    return {name: Score(float(values[0]), int(n)) for name, (values, n) in samples.items()}


def score_each_post(task: Task, gold: Iterable[Any], predicted: Iterable[Any]) -> np.ndarray:
    """The main metric of a spans task, which is a mean over posts, for each of them."""
    return (
        METRICS[task.metric].compute(Tally(task, list(gold), list(predicted), lambda counts: counts)).values
    )


def score_confusions(task: ChoiceTask, confusions: np.ndarray) -> np.ndarray:
    """The main metric of each row, which is a flattened matrix of [true label, given label]."""
    gold, answers = zip(*product(task.labels, repeat=2), strict=True)
    tally = Tally(task, list(gold), list(answers), lambda counts: confusions @ counts)
    return METRICS[task.metric].compute(tally).values


# Choices and checklists.


@metric("accuracy", "accuracy", UNIT, "choice", is_share=True, can_be_main=True)
def _accuracy(tally: Tally) -> Samples:
    return tally.per_post(tally.labels.hits.sum(axis=1))


@metric("weighted_f1", "weighted F1", UNIT, "choice", can_be_main=True)
def _weighted_f1(tally: Tally) -> Samples:
    return tally.per_post((tally.labels.f1() * tally.labels.support).sum(axis=1))


@metric("macro_f1", "macro F1", UNIT, "choice", "checklist", can_be_main=True)
def _macro_f1(tally: Tally) -> Samples:
    """The mean F1 over all labels of a checklist, or over those of a choice that a post has or gets."""
    f1, has_posts = tally.labels.f1(), tally.posts > 0
    if tally.task.kind == "checklist":
        return Samples(ratio(f1.mean(axis=1), has_posts), tally.posts[0])
    seen = (tally.labels.support + tally.labels.chosen)[0] > 0
    return Samples(ratio(f1 @ seen, seen.sum() * has_posts), tally.posts[0])


@metric("weighted_precision", "weighted precision", UNIT, "choice")
def _weighted_precision(tally: Tally) -> Samples:
    hits, support, chosen = tally.labels
    return tally.per_post((hits / np.maximum(chosen, 1) * support).sum(axis=1))


@metric("weighted_recall", "weighted recall", UNIT, "choice", is_share=True)
def _weighted_recall(tally: Tally) -> Samples:
    return _accuracy(tally)


@metric("mean_auroc", "mean AUROC", UNIT, "checklist", needs_probabilities=True)
def _mean_auroc(tally: Tally) -> Samples:
    """The mean over the labels that some posts have and some lack."""
    assert tally.probabilities is not None
    labels = zip(presence(tally.gold, list(tally.task.labels)).T, tally.probabilities.T, strict=True)
    values = np.array([auroc(tally.totals, present, stated) for present, stated in labels])
    defined = values[~np.isnan(values[:, 0])]
    return Samples(ratio(defined.sum(axis=0), len(defined)), tally.posts[0])


@metric("missed_share", "missed share", UNIT, "choice", "checklist", is_share=True, needs_high_risk=True)
def _missed_share(tally: Tally) -> Samples:
    """Of the high-risk posts, those not flagged. On a checklist, a post counts for each such label."""
    truth, flagged = (flags(tally.task, side, tally.high_risk) for side in (tally.gold, tally.answers))
    return tally.mean((truth & ~flagged).sum(axis=1).tolist(), weights=truth.sum(axis=1).tolist())


# Choices on a scale.


def _steps(tally: Tally) -> np.ndarray:
    """[true level, given level]: how far apart they are."""
    levels = np.arange(len(tally.task.labels))
    return np.abs(levels[:, None] - levels)


def _cost(tally: Tally, costs: np.ndarray) -> np.ndarray:
    """Each sample's total, where `costs` is [true level, given level]."""
    return (tally.confusion * costs).sum(axis=(1, 2))


@metric("qwk", "QWK", SIGNED, "choice", can_be_main=True, needs_order=True)
def _qwk(tally: Tally) -> Samples:
    squares = _steps(tally) ** 2
    by_chance = np.einsum("sg,gp,sp->s", tally.labels.support, squares, tally.labels.chosen)
    return Samples(1 - ratio(_cost(tally, squares) * tally.posts, by_chance), tally.posts[0])


@metric("spearman", "Spearman", SIGNED, "choice", can_be_main=True, needs_order=True)
def _spearman(tally: Tally) -> Samples:
    _, support, chosen = tally.labels
    # Each level's mean rank, centred.
    gold, said = (sizes.cumsum(axis=1) - sizes / 2 - tally.posts[:, None] / 2 for sizes in (support, chosen))
    spread = np.sqrt((support * gold**2).sum(axis=1) * (chosen * said**2).sum(axis=1))
    return Samples(ratio(np.einsum("sg,sgp,sp->s", gold, tally.confusion, said), spread), tally.posts[0])


@metric("mae", "MAE", NON_NEGATIVE, "choice", needs_order=True)
def _mae(tally: Tally) -> Samples:
    return tally.per_post(_cost(tally, _steps(tally)))


@metric("mse", "MSE", NON_NEGATIVE, "choice", needs_order=True)
def _mse(tally: Tally) -> Samples:
    return tally.per_post(_cost(tally, _steps(tally) ** 2))


@metric("adjacent_error_share", "adjacent error share", UNIT, "choice", is_share=True, needs_order=True)
def _adjacent_error_share(tally: Tally) -> Samples:
    errors = _cost(tally, _steps(tally) > 0)
    return Samples(ratio(_cost(tally, _steps(tally) == 1), errors), errors[0])


@metric("false_alarm_rate", "false alarm rate", UNIT, "choice", is_share=True, needs_order=True)
def _false_alarm_rate(tally: Tally) -> Samples:
    at_lowest = tally.labels.support[:, 0]
    return Samples(ratio(tally.confusion[:, 0, 1:].sum(axis=1), at_lowest), at_lowest[0])


# Spans.


@metric("phrase_f1", "Phrase F1", UNIT, "spans", can_be_main=True, unit="phrases")
def _phrase_f1(tally: Tally) -> Samples:
    pairs = zip(tally.gold, tally.answers, strict=True)
    return tally.mean([phrase_f1(gold, said, tally.task.matching) for gold, said in pairs])


@metric("phrase_f1_floor", "floor", UNIT, "spans", unit="phrases")
def _phrase_f1_floor(tally: Tally) -> Samples:
    return tally.mean([phrase_f1(gold, [], tally.task.matching) for gold in tally.gold])


@metric("phrase_f1_with_evidence", "on posts with evidence", UNIT, "spans", unit="phrases")
def _phrase_f1_with_evidence(tally: Tally) -> Samples:
    pairs = zip(tally.gold, tally.answers, strict=True)
    scores = [phrase_f1(gold, said, tally.task.matching) if gold else 0 for gold, said in pairs]
    return tally.mean(scores, weights=[bool(gold) for gold in tally.gold])


@metric("char_f1", "Character F1", UNIT, "spans", can_be_main=True, unit="characters")
def _char_f1(tally: Tally) -> Samples:
    pairs = zip(tally.gold, tally.answers, strict=True)
    return tally.mean([char_f1(characters(gold), characters(said)) for gold, said in pairs])


@metric("char_f1_floor", "floor", UNIT, "spans", unit="characters")
def _char_f1_floor(tally: Tally) -> Samples:
    return tally.mean([char_f1(characters(gold), set()) for gold in tally.gold])


@metric("words_per_phrase", "words per phrase", NON_NEGATIVE, "spans")
def _words_per_phrase(tally: Tally) -> Samples:
    counts = [sum(len(words(phrase)) for phrase in said) for said in tally.answers]
    return tally.mean(counts, weights=[len(said) for said in tally.answers])


@metric("phrases_per_post", "phrases per post", NON_NEGATIVE, "spans")
def _phrases_per_post(tally: Tally) -> Samples:
    return tally.mean([len(said) for said in tally.answers])
