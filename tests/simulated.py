"""Simulated writers of the cup's shape, whose true scores are known.

`python tests/simulated.py` measures how often the intervals hold those scores.
"""

from collections import defaultdict

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap
from riskfold.analysis.errors import under_triage
from riskfold.analysis.labels import label_f1
from riskfold.analysis.scores import with_composites
from riskfold.core.codebook import load_codebook
from riskfold.study.publishing import Intervals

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
        of_post = rng.normal(size=(len(user), *shape))
        return share**0.5 * rng.normal(size=(users, *shape))[user] + (1 - share) ** 0.5 * of_post

    def levels(scores):
        return LEVELS[np.searchsorted(np.quantile(scores, LEVEL_POSTS.cumsum()[:-1] / 1635), scores)]

    def factors(scores):
        cutoffs = [
            np.quantile(column, 1 - n / 1635) for column, n in zip(scores.T, FACTOR_POSTS, strict=True)
        ]
        return [FACTORS[row].tolist() for row in scores > cutoffs]

    def phrases(scores):
        return [np.array(PHRASES)[row].tolist() for row in scores > 0.5]

    def answers(noise):
        # Some writers are hard for a system, in every post.
        noise = noise * rng.lognormal(-0.3, 0.8, users)[user, None]
        frame = {
            "risk": levels(truth[0] + noise[:, 0] * 0.25 * trait()),
            "evidence": phrases(truth[1] + noise * 0.3 * trait(len(PHRASES))),
            "factors": factors(truth[2] + noise * 0.4 * trait(len(FACTORS))),
        }
        return pd.DataFrame(frame).assign(user=user)

    truth = trait(), trait(len(PHRASES)), trait(len(FACTORS))
    return answers(0), answers(1), answers(1)


def measures(bootstrap, gold, first, second):
    scores, rival = (
        {name: bootstrap.scores(task, gold[name], said[name]) for name, task in CUP.tasks.items()}
        for said in (first, second)
    )
    found = {"composite": with_composites(CUP, scores)["overall"]["composite"], "qwk": scores["risk"]["qwk"]}
    for name, task in CUP.tasks.items():
        found[task.metric] = scores[name][task.metric]
        found[f"difference in {task.metric}"] = found[task.metric].minus(rival[name][task.metric])
    found["under-triage"] = under_triage(bootstrap, LEVELS[2:], gold["risk"], first["risk"])[0]
    rare = label_f1(bootstrap, CUP.tasks["factors"], gold["factors"], first["factors"])[FACTORS[RARE]]
    return {name: draws.estimate() for name, draws in found.items()} | {"F1 of the rarest factor": rare}


def coverage(trials, users=153, everyone=20_000, resamples=2000, unit="user"):
    """Per score: the share of studies whose interval holds the value of the whole population."""
    frames, rng = population(everyone), np.random.default_rng(2)
    whole = Bootstrap(frames[0]["user"] * 0, Intervals(resamples=100))
    truth = {name: estimate.value for name, estimate in measures(whole, *frames).items()}
    posts_of, held = frames[0].groupby("user").indices, defaultdict(list)
    for trial in range(trials):
        chosen = [posts_of[user] for user in rng.integers(everyone, size=users)]
        study = [frame.iloc[np.concatenate(chosen)].reset_index(drop=True) for frame in frames]
        groups = np.repeat(np.arange(users), list(map(len, chosen))) if unit == "user" else study[0].index
        bootstrap = Bootstrap(pd.Series(groups), Intervals(resamples=resamples, seed=trial))
        for name, estimate in measures(bootstrap, *study).items():
            # No interval is given where fewer than two users bear on a score.
            held[name].append(
                np.nan if np.isnan(estimate.low) else estimate.low <= truth[name] <= estimate.high
            )
    return pd.DataFrame(held, dtype=float).mean()


if __name__ == "__main__":
    print(pd.DataFrame({f"{users} users": coverage(1000, users) for users in (153, 36)}).round(3))
