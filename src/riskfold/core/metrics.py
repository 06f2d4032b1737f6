"""This module defines every metric. A new metric is one more function under `@metric`.

Scores, intervals, tables and the choices in a codebook all follow from these definitions, in this order.
A function's docstring is the explanation that the report shows, and its first sentence defines the metric in
a paper's methods. A score that is undefined is NaN.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd

from riskfold.core.evidence import char_f1, characters
from riskfold.core.phrase_f1 import phrase_f1
from riskfold.core.phrases import words
from riskfold.core.tally import (
    Outcomes,
    Samples,
    Tally,
    auroc,
    average_precision,
    flags,
    label_matrix,
    ratio,
    share_of,
)

Bounds = tuple[float, float]
UNIT: Bounds = (0, 1)
SIGNED: Bounds = (-1, 1)
NON_NEGATIVE: Bounds = (0, math.inf)
Compute = Callable[[Tally], Samples]
# In eRisk's latency-weighted F1. An alarm after 142 posts then counts half.
LATENCY_RATE = 0.0078


class ScoredTask(Protocol):
    """A codebook's task, as this module needs it. The codebook imports this module to check a metric."""

    @property
    def kind(self) -> str: ...
    @property
    def metric(self) -> str: ...
    @property
    def high_risk(self) -> list[str]: ...


@dataclass(frozen=True)
class Metric:
    """One way to score a task's answers."""

    # In `metrics.parquet` and in configs.
    name: str
    # In tables and figures.
    title: str
    # A sentence or two for the report's reader.
    explanation: str
    # The least and the most that it can be. Its interval is cut there, so this has no default.
    bounds: Bounds
    task_kinds: tuple[str, ...]
    compute: Compute
    # A share, or a mean of shares, which gets Wilson's interval.
    is_share: bool = False
    # A codebook may name it as a task's `metric`. Higher must then be better.
    can_be_main: bool = False
    # Only for a choice whose labels are a scale.
    needs_order: bool = False
    # Only where there is a prediction table, and so not for a file of answers.
    needs_probabilities: bool = False
    # Only where some labels are high risk.
    needs_high_risk: bool = False
    # Only for a task of users whose posts are in order.
    needs_alarms: bool = False
    # An F1 of one label, whose interval comes from that of a share.
    is_f1: bool = False
    # What it compares of evidence. A task has only the metrics of its main metric's unit.
    unit: Literal["phrases", "characters"] | None = None
    # What a paper's methods cite for it, as in `report/text/references.py`.
    source: str = ""


METRICS: dict[str, Metric] = {}


def metric(name: str, title: str, bounds: Bounds, *kinds: str, **traits: Any) -> Callable[[Compute], Compute]:
    """Return a decorator that adds its function to `METRICS`. `traits` are optional fields of `Metric`."""
    if name in METRICS:
        raise ValueError(f"the metric {name} is defined twice")

    def define(compute: Compute) -> Compute:
        explanation = " ".join((compute.__doc__ or "").split())
        METRICS[name] = Metric(name, title, explanation, bounds, kinds, compute, **traits)
        return compute

    return define


def by_characters(task: ScoredTask) -> bool:
    """Return whether the task's main metric compares characters. Its answers are then `Evidence`."""
    return METRICS[task.metric].unit == "characters"


def floor_metric(task: ScoredTask) -> str:
    """Return the name of the metric that says what predicting nothing scores on a spans task."""
    return "char_f1_floor" if by_characters(task) else "phrase_f1_floor"


def metric_of_answers(task: ScoredTask) -> str:
    """Return the task's main metric, or one that stands in for it where only answers are scored."""
    return "balanced_accuracy" if METRICS[task.metric].needs_probabilities else task.metric


def metrics_of(
    task: ScoredTask,
    with_probabilities: bool = False,
    with_high_risk: bool = False,
    with_alarms: bool = False,
) -> list[Metric]:
    """Return the metrics that this task is scored by."""
    is_scale = getattr(task, "ordered", False)
    unit = "characters" if by_characters(task) else "phrases"
    return [
        defined
        for defined in METRICS.values()
        if task.kind in defined.task_kinds
        and defined.unit in (None, unit)
        and (is_scale or not defined.needs_order)
        and (with_probabilities or not defined.needs_probabilities)
        and (with_high_risk or not defined.needs_high_risk)
        and (with_alarms or not defined.needs_alarms)
    ]


class Score(NamedTuple):
    """A metric's value, and how many posts it covers."""

    value: float
    n: int


def scorable(gold: pd.Series, *answers: pd.Series | pd.DataFrame) -> pd.Index:
    """Return the posts that are annotated, and that all of these answered."""
    # Sorted first as well, because equal indexes intersect at once.
    posts = gold.dropna().index.sort_values()
    for given in answers:
        posts = posts.intersection(given.dropna().index)
    return posts.sort_values()


def score_task(
    task: ScoredTask, gold: pd.Series, predicted: pd.Series, probabilities: pd.DataFrame | None = None
) -> dict[str, Score]:
    """Compute each metric from series by row id. Posts with no answer or no label are left out."""
    posts = scorable(gold, predicted)
    stated = None if probabilities is None else probabilities.loc[posts].to_numpy()
    tally = Tally(
        task, gold[posts].tolist(), predicted[posts].tolist(), probabilities=stated, high_risk=task.high_risk
    )
    defined = metrics_of(task, stated is not None, bool(task.high_risk))
    samples = {metric.name: metric.compute(tally) for metric in defined}
    return {name: Score(float(values[0]), int(n)) for name, (values, n, *_) in samples.items()}


def score_each_post(task: ScoredTask, gold: Iterable[Any], predicted: Iterable[Any]) -> np.ndarray:
    """Return the main metric of a spans task, which is a mean over posts, for each of them."""
    tally = Tally(task, list(gold), list(predicted), lambda counts: counts)
    return METRICS[task.metric].compute(tally).values


def score_confusions(task: Any, confusions: np.ndarray) -> np.ndarray:
    """Return the metric of answers for each row, a flattened matrix of [true label, given label]."""
    gold, answers = zip(*product(task.labels, repeat=2), strict=True)
    tally = Tally(
        task, list(gold), list(answers), lambda counts: confusions @ counts, high_risk=task.high_risk
    )
    return METRICS[metric_of_answers(task)].compute(tally).values


# Choices and checklists.


@metric("accuracy", "accuracy", UNIT, "choice", is_share=True, can_be_main=True)
def _accuracy(tally: Tally) -> Samples:
    """The proportion of posts whose label was predicted correctly."""
    return tally.per_post(tally.labels.hits.sum(axis=1))


@metric("weighted_f1", "weighted F1", UNIT, "choice", can_be_main=True)
def _weighted_f1(tally: Tally) -> Samples:
    """The mean of the labels' F1 scores, weighted by how common each label is. 1 is perfect."""
    return tally.per_post((tally.labels.f1() * tally.labels.support).sum(axis=1))


@metric("macro_f1", "macro F1", UNIT, "choice", "checklist", can_be_main=True)
def _macro_f1(tally: Tally) -> Samples:
    """The unweighted mean of the labels' F1 scores. Rare labels count like common ones. 1 is perfect."""
    # Over all labels of a checklist, or over those of a choice that a post has or gets.
    f1, has_posts = tally.labels.f1(), tally.posts > 0
    if tally.task.kind == "checklist":
        return Samples(ratio(f1.mean(axis=1), has_posts), tally.posts[0])
    seen = (tally.labels.support + tally.labels.chosen)[0] > 0
    unseen_variance = float(tally.labels.unseen_f1_variance() @ seen) / max(seen.sum(), 1) ** 2
    return Samples(ratio(f1 @ seen, seen.sum() * has_posts), tally.posts[0], unseen_variance)


@metric("weighted_precision", "weighted precision", UNIT, "choice")
def _weighted_precision(tally: Tally) -> Samples:
    """The mean of the labels' precision, weighted by how common each label is."""
    hits, support, chosen = tally.labels
    return tally.per_post((hits / np.maximum(chosen, 1) * support).sum(axis=1))


@metric("weighted_recall", "weighted recall", UNIT, "choice", is_share=True)
def _weighted_recall(tally: Tally) -> Samples:
    """The mean of the labels' recall, weighted by how common each label is. It equals accuracy."""
    return _accuracy(tally)


@metric("mean_auroc", "mean AUROC", UNIT, "checklist", needs_probabilities=True)
def _mean_auroc(tally: Tally) -> Samples:
    """The mean of each label's AUROC. It needs no threshold: 0.5 is chance, and 1 is perfect."""
    # Over the labels that some posts have and some lack.
    assert tally.probabilities is not None
    labels = zip(label_matrix(tally.task, tally.gold).T, tally.probabilities.T, strict=True)
    values = np.array([auroc(tally.totals, present, stated) for present, stated in labels])
    defined = values[~np.isnan(values[:, 0])]
    return Samples(ratio(defined.sum(axis=0), len(defined)), tally.posts[0])


@metric("missed_share", "missed share", UNIT, "choice", "checklist", is_share=True, needs_high_risk=True)
def _missed_share(tally: Tally) -> Samples:
    """The false negative rate: the proportion of high-risk posts that were not flagged. Lower is better."""
    # On a checklist, a post counts once for each of its high-risk labels.
    truth, flagged = (flags(tally.task, side, tally.high_risk) for side in (tally.gold, tally.answers))
    return tally.mean((truth & ~flagged).sum(axis=1).tolist(), weights=truth.sum(axis=1).tolist())


# Choices on a scale.


@metric("qwk", "QWK", SIGNED, "choice", can_be_main=True, needs_order=True, source="Cohen, 1968")
def _qwk(tally: Tally) -> Samples:
    """Quadratic weighted kappa, a measure of agreement that penalises large errors most.

    0 is chance, and 1 is perfect.
    """
    return Samples(tally.kappa(tally.steps**2), tally.posts[0])


@metric("spearman", "Spearman", SIGNED, "choice", can_be_main=True, needs_order=True)
def _spearman(tally: Tally) -> Samples:
    """The rank correlation between the true and the predicted levels. 0 is chance, and 1 is perfect."""
    _, support, chosen = tally.labels
    # Each level's mean rank, centred.
    gold, said = (sizes.cumsum(axis=1) - sizes / 2 - tally.posts[:, None] / 2 for sizes in (support, chosen))
    spread = np.sqrt((support * gold**2).sum(axis=1) * (chosen * said**2).sum(axis=1))
    return Samples(ratio(np.einsum("sg,sgp,sp->s", gold, tally.confusion, said), spread), tally.posts[0])


@metric("mae", "MAE", NON_NEGATIVE, "choice", needs_order=True)
def _mae(tally: Tally) -> Samples:
    """Mean absolute error: how many levels a prediction is from the truth, on average. Lower is better."""
    return tally.per_post(tally.cost(tally.steps))


@metric("mse", "MSE", NON_NEGATIVE, "choice", needs_order=True)
def _mse(tally: Tally) -> Samples:
    """Mean squared error, in levels. Lower is better."""
    return tally.per_post(tally.cost(tally.steps**2))


@metric("adjacent_error_share", "adjacent error share", UNIT, "choice", is_share=True, needs_order=True)
def _adjacent_error_share(tally: Tally) -> Samples:
    """The proportion of errors that are only one level from the truth."""
    errors = tally.cost(tally.steps > 0)
    return Samples(ratio(tally.cost(tally.steps == 1), errors), errors[0])


@metric("false_alarm_rate", "over-triage", UNIT, "choice", is_share=True, needs_order=True)
def _false_alarm_rate(tally: Tally) -> Samples:
    """The proportion of posts at the lowest level that were predicted to be at a higher one."""
    at_lowest = tally.labels.support[:, 0]
    return Samples(ratio(tally.confusion[:, 0, 1:].sum(axis=1), at_lowest), at_lowest[0])


# The figures of a diagnostic study. Apart from the first, they set the high-risk labels against the rest.

OF_A_RANKING = {"is_share": True, "can_be_main": True, "needs_probabilities": True, "needs_high_risk": True}


@metric("balanced_accuracy", "balanced accuracy", UNIT, "choice", is_share=True, can_be_main=True)
def _balanced_accuracy(tally: Tally) -> Samples:
    """The unweighted mean of the labels' recall.

    Rare labels count as much as common ones. Chance is 1 divided by the number of labels.
    """
    seen = tally.labels.support[0] > 0
    unseen_variance = float(tally.labels.unseen_recall_variance() @ seen) / max(seen.sum(), 1) ** 2
    values = ratio(tally.labels.recall() @ seen, seen.sum() * (tally.posts > 0))
    return Samples(values, tally.posts[0], unseen_variance)


@metric("sensitivity", "sensitivity", UNIT, "choice", is_share=True, needs_high_risk=True)
def _sensitivity(tally: Tally) -> Samples:
    """The proportion of high-risk cases that were flagged, that is, predicted to be high risk."""
    return share_of(tally.outcomes.true_positives, tally.outcomes.false_negatives)


@metric("specificity", "specificity", UNIT, "choice", is_share=True, needs_high_risk=True)
def _specificity(tally: Tally) -> Samples:
    """The proportion of cases without high risk that were correctly left unflagged."""
    return share_of(tally.outcomes.true_negatives, tally.outcomes.false_positives)


@metric("ppv", "PPV", UNIT, "choice", is_share=True, needs_high_risk=True)
def _ppv(tally: Tally) -> Samples:
    """Positive predictive value: the proportion of flagged cases that truly are high risk.

    It is lower where high risk is rarer.
    """
    return share_of(tally.outcomes.true_positives, tally.outcomes.false_positives)


@metric("npv", "NPV", UNIT, "choice", is_share=True, needs_high_risk=True)
def _npv(tally: Tally) -> Samples:
    """Negative predictive value: the proportion of unflagged cases that truly are not high risk."""
    return share_of(tally.outcomes.true_negatives, tally.outcomes.false_negatives)


@metric("positive_f1", "positive F1", UNIT, "choice", can_be_main=True, needs_high_risk=True, is_f1=True)
def _positive_f1(tally: Tally) -> Samples:
    """The F1 of the positive or high-risk labels, the harmonic mean of sensitivity and PPV. 1 is perfect."""
    posts = tally.posts[0]
    return Samples(tally.outcomes.f1(), posts, rests_on=posts - tally.outcomes.true_negatives[0])


@metric("auroc", "AUROC", UNIT, "choice", **OF_A_RANKING)
def _auroc(tally: Tally) -> Samples:
    """The area under the ROC curve.

    It is how often a positive case gets a higher probability than a negative one.
    0.5 is chance, and 1 is perfect.
    """
    rarer = min(tally.is_high.sum(), (~tally.is_high).sum())
    return Samples(auroc(tally.totals, tally.is_high, tally.risk), tally.posts[0], rests_on=rarer)


@metric("auprc", "AUPRC", UNIT, "choice", **OF_A_RANKING)
def _auprc(tally: Tally) -> Samples:
    """The area under the precision-recall curve, computed as average precision.

    Chance is the share of high-risk cases, and 1 is perfect.
    """
    values = average_precision(tally.totals, tally.is_high, tally.risk)
    return Samples(values, tally.posts[0], rests_on=tally.is_high.sum())


# Early alarms, as the eRisk tasks define them: Losada and Crestani (2016), and Sadeque et al. (2018).


def _erde(tally: Tally, deadline: int) -> Samples:
    assert tally.alarms is not None
    outcomes = Outcomes.of(tally.totals, tally.is_high, tally.alarms > 0)
    # A sigmoid that cannot overflow.
    lateness = (1 + np.tanh((tally.alarms - deadline) / 2)) / 2
    of_late = tally.totals((lateness * tally.is_high * (tally.alarms > 0))[:, None])[:, 0]
    prevalence = ratio(outcomes.true_positives + outcomes.false_negatives, tally.posts)
    return tally.per_post(of_late + outcomes.false_negatives + prevalence * outcomes.false_positives)


@metric("erde_5", "ERDE-5", UNIT, "choice", needs_high_risk=True, needs_alarms=True)
def _erde_5(tally: Tally) -> Samples:
    """Early risk detection error. A correct alarm after 5 posts costs half a miss. Lower is better."""
    return _erde(tally, 5)


@metric("erde_50", "ERDE-50", UNIT, "choice", needs_high_risk=True, needs_alarms=True)
def _erde_50(tally: Tally) -> Samples:
    """Early risk detection error. A correct alarm after 50 posts costs half a miss. Lower is better."""
    return _erde(tally, 50)


def latency_penalty(posts_read: np.ndarray) -> np.ndarray:
    return -1 + 2 / (1 + np.exp(-LATENCY_RATE * (posts_read - 1)))


@metric("latency_f1", "latency-weighted F1", UNIT, "choice", needs_high_risk=True, needs_alarms=True)
def _latency_f1(tally: Tally) -> Samples:
    """The F1 of the alarms, with a penalty for the median delay of the correct ones. 1 is perfect."""
    assert tally.alarms is not None
    speed = 1 - tally.median(latency_penalty(tally.alarms), tally.is_high & (tally.alarms > 0))
    f1 = Outcomes.of(tally.totals, tally.is_high, tally.alarms > 0).f1()
    # With no right alarm there is no speed, and the F1 is 0.
    return Samples(f1 * np.nan_to_num(speed), tally.posts[0])


# Spans.


@metric("phrase_f1", "Phrase F1", UNIT, "spans", can_be_main=True, unit="phrases", source="Feng et al., 2026")
def _phrase_f1(tally: Tally) -> Samples:
    """The F1 of the extracted phrases against the annotated ones, averaged over posts. 1 is perfect."""
    pairs = zip(tally.gold, tally.answers, strict=True)
    return tally.mean([phrase_f1(gold, said, tally.task.matching) for gold, said in pairs])


@metric("phrase_f1_floor", "trivial baseline", UNIT, "spans", unit="phrases")
def _phrase_f1_floor(tally: Tally) -> Samples:
    """The score from ignoring the text: always predicting the most common label, or extracting no phrase."""
    return tally.mean([phrase_f1(gold, [], tally.task.matching) for gold in tally.gold])


@metric("phrase_f1_with_evidence", "on posts with evidence", UNIT, "spans", unit="phrases")
def _phrase_f1_with_evidence(tally: Tally) -> Samples:
    """Phrase F1 on only those posts in which the annotators marked a phrase."""
    pairs = zip(tally.gold, tally.answers, strict=True)
    scores = [phrase_f1(gold, said, tally.task.matching) if gold else 0 for gold, said in pairs]
    return tally.mean(scores, weights=[bool(gold) for gold in tally.gold])


@metric(
    "char_f1",
    "Character F1",
    UNIT,
    "spans",
    can_be_main=True,
    unit="characters",
    source="Pavlopoulos et al., 2021",
)
def _char_f1(tally: Tally) -> Samples:
    """The F1 of the extracted characters against the annotated ones, averaged over posts. 1 is perfect."""
    pairs = zip(tally.gold, tally.answers, strict=True)
    return tally.mean([char_f1(characters(gold), characters(said)) for gold, said in pairs])


@metric("char_f1_floor", "trivial baseline", UNIT, "spans", unit="characters")
def _char_f1_floor(tally: Tally) -> Samples:
    """The score from ignoring the text: always predicting the most common label, or extracting no phrase."""
    return tally.mean([char_f1(characters(gold), set()) for gold in tally.gold])


@metric("words_per_phrase", "words per phrase", NON_NEGATIVE, "spans")
def _words_per_phrase(tally: Tally) -> Samples:
    """The mean length of an extracted phrase, in words."""
    counts = [sum(len(words(phrase)) for phrase in said) for said in tally.answers]
    return tally.mean(counts, weights=[len(said) for said in tally.answers])


@metric("phrases_per_post", "phrases per post", NON_NEGATIVE, "spans")
def _phrases_per_post(tally: Tally) -> Samples:
    """The mean number of phrases that were extracted from a post."""
    return tally.mean([len(said) for said in tally.answers])
