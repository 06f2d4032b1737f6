"""Labelled posts and a corpus with other shares of the labels, answered by one erring model.

`python tests/simulated_prevalence.py` prints the coverage that docs/results.md gives.
"""

from dataclasses import dataclass

import numpy as np

from riskfold.analysis.prevalence.correction import Correction, NoCorrection
from riskfold.study.publishing import Intervals

# [gold label, answer]
TWO = [[0.9, 0.1], [0.2, 0.8]]
SPECIFIC = [[0.995, 0.005], [0.3, 0.7]]
FOUR = [[0.85, 0.1, 0.04, 0.01], [0.1, 0.75, 0.1, 0.05], [0.03, 0.2, 0.67, 0.1], [0.02, 0.08, 0.2, 0.7]]


@dataclass(frozen=True)
class Scenario:
    rates: list
    labelled_shares: list
    corpus_shares: list
    labelled_users: int = 500
    corpus_users: int = 1000
    corpus_posts_each: int = 100
    # With more than one, a user's posts mostly repeat one label and one answer.
    posts_each: int = 1


SCENARIOS = {
    "two labels, from 40% to 10%": Scenario(TWO, [0.6, 0.4], [0.9, 0.1]),
    "the same in a month of 200 posts": Scenario(TWO, [0.6, 0.4], [0.9, 0.1], 500, 200, 1),
    "from 30% to 2%, with 200 labelled posts": Scenario(SPECIFIC, [0.7, 0.3], [0.98, 0.02], 200),
    "four labels": Scenario(FOUR, [0.35, 0.3, 0.2, 0.15], [0.7, 0.17, 0.08, 0.05], 1000),
    "users who repeat themselves": Scenario(TWO, [0.6, 0.4], [0.85, 0.15], 150, 300, 1, 8),
}


def posts(random, scenario, shares, users, each):
    """[users, answers, gold labels]"""
    cells = (np.array(scenario.rates).T * shares).ravel()
    repeats = random.binomial(scenario.posts_each - 1, 0.8, users)[:, None]
    counts = random.multinomial(each, cells, users) * (1 + repeats)
    counts += random.multinomial(scenario.posts_each - 1 - repeats[:, 0], cells)
    return counts.reshape(users, len(shares), len(shares))


def coverage(scenario, trials, resamples=2000):
    """Per label: how often the corrected and the raw interval hold the truth. No interval is a miss."""
    random, held = np.random.default_rng(0), []
    for trial in range(trials):
        labelled = posts(random, scenario, scenario.labelled_shares, scenario.labelled_users, 1)
        corpus = posts(
            random, scenario, scenario.corpus_shares, scenario.corpus_users, scenario.corpus_posts_each
        )
        found = Correction(labelled, Intervals(resamples=resamples, seed=trial)).prevalence(
            corpus.sum(axis=2)
        )
        held.append(
            [
                [
                    not isinstance(estimate, NoCorrection) and estimate.low <= truth <= estimate.high
                    for estimate in (label.corrected, label.raw)
                ]
                for label, truth in zip(found, scenario.corpus_shares, strict=True)
            ]
        )
    return np.mean(held, axis=0).T


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        corrected, raw = coverage(scenario, 1000)
        print(f"{name}: corrected {corrected.round(3)}, raw {raw.round(3)}")
