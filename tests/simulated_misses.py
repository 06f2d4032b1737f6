"""How often `max_missed` keeps its promise, where users differ in their number of posts and their scores.

`python tests/simulated_misses.py` prints the figures behind docs/results.md.
"""

import numpy as np
import pandas as pd

from riskfold.combine.rules.max_missed import MaxMissedOptions, allowed_misses

SHARE, CONFIDENCE = 0.1, 0.95
# Users, the spread of their log sizes, the correlation within a user, and how much lower large users score.
WORLDS = {
    "300 users with one post each": (300, 0, 0, 0),
    "150 unequal users, whose posts correlate by 0.5": (150, 0.8, 0.5, 0),
    "the same, by 1": (150, 0.8, 1, 0),
    "by 0.5, and prolific users are harder": (150, 0.8, 0.5, 0.5),
    "400 very unequal users, by 0.9; prolific ones are harder": (400, 1.2, 0.9, 0.5),
    "400 extremely unequal users, by 1; prolific ones are harder": (400, 1.5, 1, 0.5),
    "1,500 such users": (1500, 1.5, 1, 0.5),
    "1,500 still more unequal ones": (1500, 2, 1, 0.5),
}


def high_risk_posts(rng, users, spread, correlation, harder):
    """Each post's user and score."""
    log_sizes = spread * rng.normal(size=users)
    user = np.repeat(np.arange(users), np.ceil(np.exp(log_sizes)).astype(int))
    shared = np.sqrt(correlation) * rng.normal(size=users) - harder * log_sizes
    return user, shared[user] + np.sqrt(1 - correlation) * rng.normal(size=len(user))


def true_miss_rates(world, confidence, studies, by_user=True):
    """Per simulated study: the share of all the world's posts under its cutoff. NaN if it had too few."""
    rng, options = np.random.default_rng(0), MaxMissedOptions(rule="", share=SHARE, confidence=confidence)
    everyone, rates = np.sort(high_risk_posts(rng, 200_000, *world[1:])[1]), []
    for _ in range(studies):
        user, scores = high_risk_posts(rng, *world)
        allowed = allowed_misses(pd.Series(user if by_user else np.arange(len(user))), options)
        rates.append(np.nan if allowed is None else everyone.searchsorted(np.sort(scores)[allowed]))
    return np.array(rates) / len(everyone)


def held(rates):
    """The share of studies that kept the limit. One with too few posts flags all, and so misses none."""
    return 1 - (rates > SHARE).mean()


if __name__ == "__main__":
    for name, world in WORLDS.items():
        expected, bound = (true_miss_rates(world, confidence, 2000) for confidence in (None, CONFIDENCE))
        by_post = true_miss_rates(world, CONFIDENCE, 2000, by_user=False)
        too_few = np.isnan(bound)
        shares = np.nanmean(expected), held(bound), too_few.mean(), held(bound[~too_few]), held(by_post)
        print(f"| {name} |", " | ".join(f"{share:.1%}" for share in shares), "|")
