"""Prediction-powered inference, against its authors' package and against simulated truths."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from riskfold.analysis.prevalence.powered import CorpusScores, Powered, tuned_weight
from riskfold.sampling.prevalence import stratified_sample


def corpus_of(random, users=3000, each=1, shift=-1.0, skill=1.5, likeness=0.0):
    """A user's posts share `likeness` of their variance. The scores are too high."""
    user = np.repeat(np.arange(users), each)
    cause = likeness**0.5 * random.normal(size=users)[user] + (1 - likeness) ** 0.5 * random.normal(
        size=len(user)
    )
    score = expit(1 + skill * cause + random.normal(size=len(user)))
    return pd.DataFrame({"user": user, "gold": (cause + shift > 0) * 1.0, "score": score})


def scores_of(posts):
    by_user = posts.groupby("user")["score"]
    return CorpusScores(by_user.size(), by_user.sum(), (posts["score"] ** 2).sum())


def powered(posts, sample):
    return Powered.of(sample, scores_of(posts), tuned_weight(sample, scores_of(posts)))


def at_random(posts, random, count=300):
    return posts.sample(count, random_state=random).assign(weight=1.0)


def stratified(posts, random, count=300):
    drawn = stratified_sample((posts["score"] * (1 - posts["score"])).to_numpy() ** 0.5, count, random)
    return posts.iloc[drawn.index].assign(weight=1 / drawn["chance"].to_numpy())


def share_above(shift):
    return math.erfc(-shift / 2**0.5) / 2


@pytest.mark.parametrize("users", [400, 5000])
@pytest.mark.parametrize(("skill", "scale"), [(3, 1), (1, 1), (0, 1), (-2, 1), (3, 0.2)])
def test_with_a_simple_random_sample_it_equals_ppi_py(users, skill, scale):
    with warnings.catch_warnings():
        # Importing it switches all warnings off.
        from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    random = np.random.default_rng(users)
    posts = corpus_of(random, users, shift=-0.5, skill=skill).eval(f"score = score * {scale}")
    sample = at_random(posts, random)
    arguments = (
        sample["gold"].to_numpy(),
        sample["score"].to_numpy(),
        posts["score"].drop(sample.index).to_numpy(),
    )
    expected = np.ravel([ppi_mean_pointestimate(*arguments), *ppi_mean_ci(*arguments, alpha=0.05)])
    found = powered(posts, sample).estimate
    assert [found.value, found.low, found.high] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"skill": -2},
        {"shift": -2.3},
        {"skill": 40},
        {"users": 25, "each": 100, "likeness": 0.5, "shift": -0.3},
    ],
    ids=["usual", "misleading scores", "a label of 1%", "nearly no errors", "few users"],
)
def test_the_interval_of_a_stratified_sample_holds_95_times_in_100(keys):
    random, truth, held = np.random.default_rng(0), share_above(keys.get("shift", -1)), []
    for _ in range(250):
        posts = corpus_of(random, **keys)
        found = powered(posts, stratified(posts, random)).estimate
        held.append(found.low <= truth <= found.high)
    # It allows for errors that the sample lacks, which a nearly perfect model does not make.
    assert 0.915 <= np.mean(held) <= (1 if keys.get("skill") == 40 else 0.99)


def test_the_interval_of_a_difference_holds_when_the_same_users_write_in_both_months():
    random, held, widths = np.random.default_rng(1), [], []
    for _ in range(200):
        posts = corpus_of(random, 100, 20, shift=0, likeness=0.9)
        sample = at_random(posts, random, 600)
        trust = tuned_weight(sample, scores_of(posts))
        first, second = (
            Powered.of(sample[sample.index % 2 == month], scores_of(posts[month::2]), trust)
            for month in (0, 1)
        )
        found = first.minus(second).estimate
        held.append(found.low <= 0 <= found.high)
        widths.append((found.high - found.low) / (first.estimate.high - first.estimate.low))
    # Independent months would give 1.41.
    assert 0.92 <= np.mean(held) <= 0.99 and np.mean(widths) < 1


def test_the_labels_that_it_asks_for_give_the_wanted_width():
    random = np.random.default_rng(2)
    posts = corpus_of(random, 20_000)
    first = powered(posts, at_random(posts, random, 500))
    larger = powered(posts, at_random(posts, random, round(500 * first.growth_for(0.025)))).estimate
    assert larger.high - larger.low == pytest.approx(0.025, rel=0.1)
    assert (first.growth_for(0.5), first.growth_for(0.001)) == (1, math.inf)


@pytest.mark.parametrize("count", [1, 7, 60, 199, 200])
def test_each_post_is_drawn_as_often_as_its_recorded_chance_says(count):
    random = np.random.default_rng(count)
    doubts = random.random(200) ** 6
    weights = np.zeros(200)
    for _ in range(300):
        drawn = stratified_sample(doubts, count, random)
        assert drawn.index.is_unique and len(drawn) == count
        assert (1 / drawn["chance"]).sum() == pytest.approx(200)
        weights[drawn.index] += 1 / drawn["chance"] / 300
    assert weights[doubts > np.median(doubts)].mean() == pytest.approx(1, abs=0.15)
    if count == 60:
        chances = drawn["chance"].groupby(doubts[drawn.index] > 0.3).mean()
        assert chances[True] > 2 * chances[False]
