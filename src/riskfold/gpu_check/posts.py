"""Invented posts and answers, with the lengths and rates of the cup's."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import pandas as pd

from riskfold.core.codebook import SHIPPED, Codebook, LabelledTask

MEDIAN_WORDS, MEAN_WORDS, MOST_WORDS = 38, 69, 2066
# The cup's 1,635 posts have 4,772 factors. 588 have no evidence, and the others share 1,833 phrases.
WITHOUT_EVIDENCE, PHRASES_IF_ANY, FACTOR_RATE = 588 / 1635, 1833 / 1047, 4772 / 1635 / 24
# Assumed: no source gives the length of a phrase.
PHRASE_WORDS = range(2, 11)
# The share of the cup's phrases that are no exact copy of their post.
INEXACT = 0.11
CODEBOOK = "cup2026"


@dataclass(frozen=True)
class InventedPost:
    """A text, with an answer to each of the cup's tasks."""

    text: str
    gold: dict[str, Any]


def cup_lengths(count: int) -> list[int]:
    """Return evenly spaced quantiles of a log-normal, so that a small sample has its share of the tail."""
    spread = math.sqrt(2 * math.log(MEAN_WORDS / MEDIAN_WORDS))
    logarithm = NormalDist(math.log(MEDIAN_WORDS), spread)
    lengths = [math.ceil(math.exp(logarithm.inv_cdf((rank + 0.5) / count))) for rank in range(count)]
    return random.Random(0).sample([min(MOST_WORDS, length) for length in lengths], count)


def codebook_text() -> str:
    return (SHIPPED / f"{CODEBOOK}.yaml").read_text()


def invent_posts(
    lengths: list[int], codebook: Codebook, seed: int = 0, sentences: Sequence[str] = ()
) -> list[InventedPost]:
    """Return posts of so many words, from these sentences or else from the lines of the cup's codebook."""
    rng, sentences = random.Random(seed), sentences or codebook_text().splitlines()
    levels, factors = codebook.tasks["risk"], codebook.tasks["factors"]
    assert isinstance(levels, LabelledTask) and isinstance(factors, LabelledTask)
    posts = []
    for length in lengths:
        words: list[str] = []
        while len(words) < length:
            words += rng.choice(sentences).split()
        words = words[:length]
        gold = {
            "risk": rng.choice(list(levels.labels)),
            "evidence": _phrases(words, rng),
            "factors": [label for label in factors.labels if rng.random() < FACTOR_RATE],
        }
        posts.append(InventedPost(" ".join(words), gold))
    return posts


def as_table(posts: Sequence[InventedPost]) -> pd.DataFrame:
    return pd.DataFrame([{"user": user, "post": post.text, **post.gold} for user, post in enumerate(posts)])


def by_row_id(posts: Sequence[InventedPost]) -> dict[str, str]:
    return {str(number): post.text for number, post in enumerate(posts)}


def _phrases(words: list[str], rng: random.Random) -> list[str]:
    phrases: list[str] = []
    while rng.random() >= (1 / PHRASES_IF_ANY if phrases else WITHOUT_EVIDENCE):
        # Early enough to survive the cut of a long post.
        size = min(len(words), rng.choice(PHRASE_WORDS))
        start = rng.randrange(min(len(words), 500) - size + 1)
        phrase = " ".join(words[start : start + size])
        # With other capitals, next to none of its tokens can be drafted.
        phrases.append(phrase.title() if rng.random() < INEXACT else phrase)
    return phrases
