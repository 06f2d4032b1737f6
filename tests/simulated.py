"""Simulated writers of the cup's shape, whose true scores are known.

`python tests/simulated.py` measures how often the intervals hold those scores.
"""

from collections import defaultdict

import numpy as np
import pandas as pd

from riskfold.core.codebook import load_codebook

CUP = load_codebook("cup2026")
LEVELS, FACTORS = (np.array(list(CUP.tasks[task].labels)) for task in ("risk", "factors"))
# The cup's published counts, of 1,635 posts.
LEVEL_POSTS = np.array([611, 519, 391, 114])
FACTOR_POSTS = np.array(
    [
        228,
        78,
        33,
        745,
        542,
        475,
        16,
        54,
        83,
        215,
        501,
        195,
        118,
        14,
        182,
        64,
        33,
        292,
        8,
        112,
        443,
        238,
        58,
        45,
    ]
)
RARE = int(FACTOR_POSTS.argmin())
PHRASES = ["red kite", "blue lamp", "green door"]


def population(users, seed=0):
    """Gold labels, and the answers of two equally good systems. Writers differ in both."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), np.ceil(rng.lognormal(2.0, 0.8, users)).astype(int))

    def trait(*shape, share=0.3):
        """Standard normal; `share` of its variance lies between writers."""
        own = rng.normal(size=(len(user), *shape))
        return share**0.5 * rng.normal(size=(users, *shape))[user] + (1 - share) ** 0.5 * own

    def levels(scores):
        return LEVELS[np.searchsorted(np.quantile(scores, LEVEL_POSTS.cumsum()[:-1] / 1635), scores)]

    def factors(scores):
        cutoffs = [np.quantile(own, 1 - n / 1635) for own, n in zip(scores.T, FACTOR_POSTS, strict=True)]
        return [FACTORS[row].tolist() for row in scores > cutoffs]

    def phrases(scores):
        return [np.array(PHRASES)[row].tolist() for row in scores > 0.5]

    def answers(noise):
        frame = {
            "risk": levels(truth[0] + noise * 0.25 * trait()),
            "evidence": phrases(truth[1] + noise * 0.3 * trait(len(PHRASES))),
            "factors": factors(truth[2] + noise * 0.4 * trait(len(FACTORS))),
        }
        return pd.DataFrame(frame).assign(user=user)

    truth = trait(), trait(len(PHRASES)), trait(len(FACTORS))
    return answers(0), answers(1), answers(1)
