"""Inter-annotator agreement, with intervals from resampling users."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, permutations
from typing import Any

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask, Task
from riskfold.core.metrics import METRICS, SIGNED
from riskfold.core.tally import Tally, one_hot, ratio
from riskfold.data.corpus.ratings import ANNOTATOR, characters_column

# Kappa is computed for each pair. With a larger crowd, pairs are many and share too few posts.
MAX_PAIRED = 20
# Per statistic: its value in each sample, as [samples], or as [samples, labels] for a checklist.
Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Agreement:
    """Some annotators' agreement on one task."""

    # Those that two of them or more annotated.
    posts: int
    statistics: dict[str, Draws]
    # Of a checklist, per label: its statistics, and the posts that any annotator gave it.
    labels: dict[str, dict[str, Draws]] = field(default_factory=dict)
    support: dict[str, int] = field(default_factory=dict)


def users_of(ratings: pd.DataFrame) -> pd.Series:
    """Return each post's user, from the frame of `Ratings`."""
    return ratings.groupby("post")["user"].first()


def annotator_pairs(ratings: pd.DataFrame) -> Iterator[tuple[tuple[int, int], pd.DataFrame]]:
    """Yield each pair of annotators with its rows. There is none among more than `MAX_PAIRED`."""
    annotators = sorted(set(ratings[ANNOTATOR]))
    if len(annotators) <= MAX_PAIRED:
        for pair in combinations(annotators, 2):
            yield pair, ratings[ratings[ANNOTATOR].isin(pair)]


def agreement(bootstrap: Bootstrap, name: str, task: Task, ratings: pd.DataFrame) -> Agreement | None:
    """Measure the agreement on a task in the frame of `Ratings`. Return None if no post has two answers."""
    if name not in ratings or (rated := _rated_twice(ratings, name)).empty:
        return None
    tally, posts = _coincidences(bootstrap, task, rated, name)
    if isinstance(task, SpansTask):
        statistics = _metrics(bootstrap, tally, posts, ["phrase_f1"])
        column = characters_column(name)
        if not (placed := _rated_twice(ratings, column)).empty:
            statistics |= _metrics(bootstrap, *_coincidences(bootstrap, task, placed, column), ["char_f1"])
        return Agreement(len(posts), statistics)

    def draws(values: np.ndarray) -> Draws:
        return bootstrap.draws(values, posts, SIGNED)

    values = _kappas_over_pairs(bootstrap, task, rated, name) | _alphas(tally)
    if isinstance(task, ChoiceTask):
        statistics = {key: draws(samples) for key, samples in values.items()}
        plain = _metrics(bootstrap, tally, posts, ["accuracy", "weighted_f1", "macro_f1"])
        return Agreement(len(posts), statistics | plain)
    statistics = {key: draws(_mean_of_defined(samples.T)) for key, samples in values.items()}
    labels = {
        label: {key: draws(samples[:, index]) for key, samples in values.items()}
        for index, label in enumerate(task.labels)
    }
    given = rated[["post", name]].explode(name).drop_duplicates()[name].value_counts()
    support = {label: int(given.get(label, 0)) for label in task.labels}
    return Agreement(
        len(posts), statistics | _metrics(bootstrap, tally, posts, ["macro_f1"]), labels, support
    )


def _rated_twice(ratings: pd.DataFrame, column: str) -> pd.DataFrame:
    answered = ratings.dropna(subset=column)
    return answered[answered["post"].duplicated(keep=False)]


def _coincidences(
    bootstrap: Bootstrap, task: Task, rated: pd.DataFrame, column: str
) -> tuple[Tally, pd.Index]:
    """Tally each answer as the gold for every other answer to its post, and return those posts too.

    Every answer counts once in all, so the tally's confusion matrix is Krippendorff's of coincidences.
    """
    answers, by_post = rated[column].tolist(), rated.groupby("post").indices
    pairs = [
        (place, first, second, 1 / (len(rows) - 1))
        for place, rows in enumerate(by_post.values())
        for first, second in permutations(rows, 2)
    ]
    places, firsts, seconds, weights = zip(*pairs, strict=True)
    posts = pd.Index(list(by_post))
    into_posts = one_hot(places, len(posts)).T * np.array(weights)

    def totals(counts: Any) -> np.ndarray:
        return bootstrap.totals(posts, into_posts @ counts)

    return Tally(task, [answers[row] for row in firsts], [answers[row] for row in seconds], totals), posts


def _metrics(bootstrap: Bootstrap, tally: Tally, posts: pd.Index, names: Sequence[str]) -> dict[str, Draws]:
    """Compute the systems' metrics between annotators."""
    scores = {}
    for metric in map(METRICS.__getitem__, names):
        draws = bootstrap.draws(metric.compute(tally).values, posts, metric.bounds)
        scores[metric.name] = replace(draws, is_share=metric.is_share)
    return scores


def _alphas(tally: Tally) -> Values:
    """Compute Krippendorff's alpha: 1 minus the observed over the expected disagreement."""
    hits, counts, _ = tally.labels
    total = tally.posts
    if isinstance(tally.task, ChecklistTask):
        total = total[:, None]
        return {"alpha": 1 - (total - 1) * ratio(counts - hits, counts * _rest(total, counts))}
    between = (counts * _rest(total[:, None], counts)).sum(axis=1)
    alphas = {"alpha": 1 - (total - 1) * ratio(total - hits.sum(axis=1), between)}
    if tally.task.ordered:
        mean_ranks = counts.cumsum(axis=1) - counts / 2
        steps = np.arange(counts.shape[1])[None]
        for name, places in {"ordinal_alpha": mean_ranks, "interval_alpha": steps}.items():
            distances = (places[:, :, None] - places[:, None, :]) ** 2
            between = (counts[:, :, None] * counts[:, None, :] * distances).sum(axis=(1, 2))
            alphas[name] = 1 - (total - 1) * ratio(tally.cost(distances), between)
    return alphas


def _rest(total: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Count the answers outside `counts`. Both are whole numbers summed from shares, so it rounds."""
    return np.round(total - counts)


def _kappas_over_pairs(bootstrap: Bootstrap, task: Task, rated: pd.DataFrame, name: str) -> Values:
    """Return the mean over the pairs of annotators, weighted by the posts that each pair shares."""
    kappas, weights = [], []
    for pair, rows in annotator_pairs(rated):
        shared = _rated_twice(rows, name).set_index("post").sort_index()
        if len(shared):
            first, second = (shared[name][shared[ANNOTATOR] == annotator] for annotator in pair)
            tally = Tally(task, first.tolist(), second.tolist(), partial(bootstrap.totals, first.index))
            kappas.append(_kappas(tally))
            weights.append(len(first))
    keys = kappas[0] if kappas else ()
    return {key: _mean_of_defined(np.array([pair[key] for pair in kappas]), weights) for key in keys}


def _kappas(tally: Tally) -> Values:
    """Compute Cohen's kappa of two annotators, and on a scale its weighted forms and Spearman's rho."""
    hits, first, second = tally.labels
    if isinstance(tally.task, ChecklistTask):
        posts = tally.posts[:, None]
        by_chance = first * (posts - second) + second * (posts - first)
        return {"kappa": 1 - ratio((first + second - 2 * hits) * posts, by_chance)}
    kappas = {"kappa": tally.kappa(tally.steps > 0)}
    if tally.task.ordered:
        kappas["linear_kappa"] = tally.kappa(tally.steps)
        kappas |= {name: METRICS[name].compute(tally).values for name in ("qwk", "spearman")}
    return kappas


def _mean_of_defined(values: np.ndarray, weights: Sequence[int] | None = None) -> np.ndarray:
    """Return the mean over the parts of [parts, samples, ...] that are defined on the data.

    Of several parts, one that a resample leaves undefined keeps its value on the data there.
    """
    if len(values) == 1:
        return values[0]
    on_data = values[:, :1]
    weight = np.reshape(weights or [1] * len(values), (-1, *[1] * (values.ndim - 1))) * ~np.isnan(on_data)
    filled = np.nan_to_num(np.where(np.isnan(values), on_data, values))
    return ratio((filled * weight).sum(axis=0), weight.sum(axis=0))
