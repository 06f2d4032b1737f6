"""Counts that add up over posts. Metrics are functions of them, so all resamples are scored at once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# Takes [posts, counts], dense or sparse, and gives [samples, counts]. The first sample is the data as it is.
# A function `then` is applied to a few samples' totals at a time, where all would not fit in memory.
Totals = Callable[..., np.ndarray]
# A label with fewer gold posts is rare.
RARE_LABEL_POSTS = 10


class Samples(NamedTuple):
    """A metric's value in each sample, and how many posts it covers in the first."""

    values: np.ndarray
    n: float
    # What its variance has beyond that of the resamples, which cannot show what a few posts happen to lack.
    unseen_variance: float = 0
    # How many of the posts nearly all its variance comes from, such as those of a rare label.
    rests_on: float = math.inf


class LabelCounts(NamedTuple):
    """The true positives, the gold posts and the predicted posts of each label, as [samples, labels]."""

    hits: np.ndarray
    support: np.ndarray
    chosen: np.ndarray

    def f1(self) -> np.ndarray:
        """Return each label's F1. In a resample that lacks a label, it keeps its value on the data."""
        f1 = 2 * self.hits / np.maximum(self.support + self.chosen, 1)
        return np.where(self.support > 0, f1, f1[0])

    def recall(self) -> np.ndarray:
        """Return each label's recall. In a resample that lacks a label, it keeps its value on the data."""
        recall = self.hits / np.maximum(self.support, 1)
        return np.where(self.support > 0, recall, recall[0])

    def unseen_recall_variance(self) -> np.ndarray:
        """Return for each rare label how much more its recall varies than its resamples do."""
        hits, support = self.hits[0], self.support[0]
        recall = (hits + 1) / (support + 2)
        variance = recall * (1 - recall) / np.maximum(support, 1)
        return (variance - self.recall().var(axis=0)).clip(min=0) * (support < RARE_LABEL_POSTS)

    def unseen_f1_variance(self) -> np.ndarray:
        """Return for each rare label how much more its F1 varies than its resamples do.

        A label with no hit has none in any resample. So this takes the delta method's variance, with one hit
        and one error added.
        """
        hits, support, chosen = (counts[0] for counts in self)
        posts = support + chosen - hits
        jaccard = (hits + 1) / (posts + 2)
        variance = 4 * jaccard * (1 - jaccard) / np.maximum(posts, 1) / (1 + jaccard) ** 4
        return (variance - self.f1().var(axis=0)).clip(min=0) * (support < RARE_LABEL_POSTS)


class Outcomes(NamedTuple):
    """The four cells of the high-risk labels against the rest, in each sample."""

    true_negatives: np.ndarray
    false_positives: np.ndarray
    false_negatives: np.ndarray
    true_positives: np.ndarray

    @classmethod
    def of(cls, totals: Totals, is_high: np.ndarray, is_flagged: np.ndarray) -> "Outcomes":
        return cls(*totals(one_hot(2 * is_high + is_flagged, 4)).T)

    def f1(self) -> np.ndarray:
        hits = 2 * self.true_positives
        return ratio(hits, hits + self.false_positives + self.false_negatives)


def share_of(happened: np.ndarray, others: np.ndarray) -> Samples:
    """Return the first count as a share of both."""
    return Samples(ratio(happened, happened + others), happened[0] + others[0])


def plain_totals(counts: Any, then: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """Sum [posts, counts] over the posts, as a single sample with no resamples."""
    return then(np.ones((1, counts.shape[0])) @ counts)


@dataclass(frozen=True)
class Tally:
    """The input of every metric: one task's gold labels and answers, and their totals in each sample."""

    # The codebook's task, of a kind that the metric is defined for.
    task: Any
    # One item for each post that is annotated and answered.
    gold: list[Any]
    answers: list[Any]
    totals: Totals = plain_totals
    # [posts, labels], where the answers came from probabilities.
    probabilities: np.ndarray | None = None
    # The labels that must not be missed, where the study screens for some.
    high_risk: Sequence[str] = ()
    # Where users' posts are in order: how many of each user's were read at the alarm, or 0 for no alarm.
    alarms: np.ndarray | None = None

    @cached_property
    def posts(self) -> np.ndarray:
        """Return the number of posts in each sample."""
        return self.totals(np.ones((len(self.gold), 1)))[:, 0]

    @cached_property
    def confusion(self) -> np.ndarray:
        """Return the confusion matrices of a choice, as [samples, true label, given label]."""
        size = len(self.task.labels)
        position = {label: index for index, label in enumerate(self.task.labels)}
        pairs = zip(self.gold, self.answers, strict=True)
        cells = [position[truth] * size + position[said] for truth, said in pairs]
        return self.totals(one_hot(cells, size**2)).reshape(-1, size, size)

    @cached_property
    def labels(self) -> LabelCounts:
        """Return the counts of each label of a choice or a checklist."""
        if self.task.kind == "choice":
            confusion = self.confusion
            hits = confusion.diagonal(axis1=1, axis2=2)
            return LabelCounts(hits, confusion.sum(axis=2), confusion.sum(axis=1))
        truth, said = (presence(side, list(self.task.labels)) for side in (self.gold, self.answers))
        totals = self.totals(np.column_stack([truth & said, truth, said]))
        return LabelCounts(*np.split(totals, 3, axis=1))

    @cached_property
    def is_high(self) -> np.ndarray:
        """Return whether each gold label of a choice is high risk."""
        return flags(self.task, self.gold, self.high_risk)[:, 0]

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.totals, self.is_high, flags(self.task, self.answers, self.high_risk)[:, 0])

    @cached_property
    def risk(self) -> np.ndarray:
        """Return the summed probability of a choice's high-risk labels."""
        assert self.probabilities is not None
        return self.probabilities[:, [label in self.high_risk for label in self.task.labels]].sum(axis=1)

    @property
    def steps(self) -> np.ndarray:
        """Return the distance between two levels of a scale, as [true level, given level]."""
        levels = np.arange(len(self.task.labels))
        return np.abs(levels[:, None] - levels)

    def cost(self, costs: np.ndarray) -> np.ndarray:
        """Return each sample's total cost, where `costs` is [true label, given label]."""
        return (self.confusion * costs).sum(axis=(-2, -1))

    def kappa(self, costs: np.ndarray) -> np.ndarray:
        """Return Cohen's kappa in each sample, weighted by these costs of disagreement."""
        by_chance = np.einsum("sg,gp,sp->s", self.labels.support, costs, self.labels.chosen)
        return 1 - ratio(self.cost(costs) * self.posts, by_chance)

    def per_post(self, totals: np.ndarray) -> Samples:
        """Return a total in each sample, divided by the sample's posts."""
        return Samples(ratio(totals, self.posts), self.posts[0])

    def mean(self, values: Sequence[float], weights: Sequence[float] | None = None) -> Samples:
        """Divide the sum of the posts' values by that of their weights. It covers the posts with a weight."""
        weight = np.ones(len(values)) if weights is None else np.array(weights, dtype=float)
        sums, total_weight, covered = self.totals(np.column_stack([values, weight, weight > 0])).T
        return Samples(ratio(sums, total_weight), covered[0])

    def median(self, values: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
        """Return each sample's median of the values that are counted."""
        distinct = np.unique(values[is_counted])
        # The last column takes the others.
        columns = np.where(is_counted, distinct.searchsorted(values), len(distinct))
        below = self.totals(one_hot(columns, len(distinct) + 1))[:, :-1].cumsum(axis=1)
        half, padded = below[:, -1:] / 2, np.append(distinct, np.nan)
        return (padded[(below < half).sum(axis=1)] + padded[(below <= half).sum(axis=1)]) / 2


def _over_ranks(
    totals: Totals,
    present: np.ndarray,
    scores: np.ndarray,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray],
    *,
    ties_count_half: bool = False,
) -> np.ndarray:
    """Measure a ranking in each sample. A resample that leaves it undefined keeps the data's value.

    `measure` gets two arrays of [samples, the positives' distinct scores]: the positives at each score, and
    the negatives below it. The second has a last column with all negatives.
    """
    distinct = np.unique(scores[present])
    size = len(distinct)
    # A positive is counted at its own score, and a negative at the first one above it.
    at, above = distinct.searchsorted(scores, "left"), distinct.searchsorted(scores, "right")
    counts = one_hot(np.where(present, at, size + above), 2 * size + 1)
    if ties_count_half:
        # Each post counts twice, which keeps the counts whole. A tied negative is below only once.
        counts += one_hot(np.where(present, at, size + at), 2 * size + 1)
    values = totals(counts, then=lambda summed: measure(summed[:, :size], summed[:, size:].cumsum(axis=1)))
    return np.where(np.isnan(values), values[0], values)


def auroc(totals: Totals, present: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return one label's AUROC in each sample."""

    def area(positives: np.ndarray, below: np.ndarray) -> np.ndarray:
        return ratio(np.einsum("sp,sp->s", positives, below[:, :-1]), positives.sum(axis=1) * below[:, -1])

    return _over_ranks(totals, present, scores, area, ties_count_half=True)


def average_precision(totals: Totals, present: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return one label's AUPRC in each sample, without interpolation."""

    def area(positives: np.ndarray, below: np.ndarray) -> np.ndarray:
        found = positives[:, ::-1].cumsum(axis=1)[:, ::-1]
        precision = found / np.maximum(found + below[:, -1:] - below[:, :-1], 1)
        return ratio(np.einsum("sp,sp->s", positives, precision), positives.sum(axis=1))

    return _over_ranks(totals, present, scores, area)


def presence(answers: Sequence[Sequence[str]], labels: Sequence[str]) -> np.ndarray:
    """Return whether each post has each label of a checklist, as [posts, labels]."""
    position = {label: index for index, label in enumerate(labels)}
    cells = [row * len(labels) + position[label] for row, answer in enumerate(answers) for label in answer]
    present = np.zeros(len(answers) * len(labels), bool)
    present[cells] = True
    return present.reshape(len(answers), len(labels))


def label_matrix(task: Any, answers: Iterable[Any]) -> np.ndarray:
    """Return whether each post has each label of a choice or a checklist, as [posts, labels]."""
    # Looping over a series of text is many times slower than over its list.
    listed = answers.tolist() if isinstance(answers, pd.Series) else list(answers)
    if task.kind != "choice":
        return presence(listed, list(task.labels))
    position = {label: index for index, label in enumerate(task.labels)}
    return np.eye(len(position), dtype=bool)[[position[answer] for answer in listed]]


def flags(task: Any, answers: Sequence[Any], high_risk: Sequence[str]) -> np.ndarray:
    """Return [posts, flags]. A choice has one flag for all high-risk labels, and a checklist one each."""
    if task.kind == "choice":
        return np.array([answer in high_risk for answer in answers], dtype=bool)[:, None]
    labels = list(task.labels)
    return presence(answers, labels)[:, [labels.index(label) for label in high_risk]]


def one_hot(columns: Any, width: int) -> Any:
    """Return a sparse matrix with a 1 in each row, at that row's column."""
    from scipy.sparse import csr_array  # slow to import

    rows = np.arange(len(columns) + 1)
    return csr_array((np.ones(len(columns)), np.asarray(columns, dtype=int), rows), (len(columns), width))


def ratio(numerators: Any, denominators: Any) -> np.ndarray:
    """Return the quotients, with NaN where a denominator is 0."""
    return numerators / np.where(denominators == 0, np.nan, denominators)
