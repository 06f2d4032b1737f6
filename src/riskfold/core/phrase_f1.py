"""Phrase F1, the cup's score for the evidence phrases of one post."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from riskfold.core.phrases import phrase_key, text_key, words
from riskfold.core.schema import Settings


class PhraseMatching(Settings):
    """How [Phrase F1](method.md#metrics) matches predicted phrases to annotated phrases."""

    max_length_ratio: float = Field(3.0, gt=0)
    """A predicted phrase may have at most this many times as many words."""
    containment: Literal["characters", "tokens"] = "characters"
    """Whether one phrase must contain the other's characters or whole words."""
    fold_quotes: bool = True
    """Treat curly and straight quotation marks as equal."""
    assignment: Literal["maximum", "greedy"] = "maximum"
    """Find the most matching pairs, or pair phrases in order."""
    both_empty: float = Field(1.0, ge=0, le=1)
    """The score of a post with no annotated or predicted phrase."""


def phrase_f1(gold: Sequence[str], predicted: Sequence[str], rule: PhraseMatching) -> float:
    if not gold or not predicted:
        return 0.0 if gold or predicted else rule.both_empty
    truths, guesses = ([_normalise(phrase, rule) for phrase in side] for side in (gold, predicted))
    matches = np.array([[_matches(truth, guess, rule) for truth in truths] for guess in guesses])
    paired = _maximum_pairs(matches) if rule.assignment == "maximum" else _greedy_pairs(matches)
    return 2 * paired / (len(gold) + len(predicted))


def _normalise(phrase: str, rule: PhraseMatching) -> str:
    key = text_key(phrase) if rule.fold_quotes else phrase_key(phrase)
    return f" {' '.join(words(key))} " if rule.containment == "tokens" else key


def _matches(gold: str, predicted: str, rule: PhraseMatching) -> bool:
    short_enough = 0 < len(words(predicted)) <= rule.max_length_ratio * len(words(gold))
    return short_enough and (gold in predicted or predicted in gold)


def _maximum_pairs(matches: np.ndarray) -> int:
    from scipy.optimize import linear_sum_assignment  # slow to import

    return int(matches[linear_sum_assignment(matches, maximize=True)].sum())


def _greedy_pairs(matches: np.ndarray) -> int:
    """Match each prediction in turn to the first gold phrase that is left."""
    taken = np.zeros(matches.shape[1], dtype=bool)
    for row in matches:
        taken[np.flatnonzero(row & ~taken)[:1]] = True
    return int(taken.sum())
