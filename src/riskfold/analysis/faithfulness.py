"""The faithfulness of evidence: how a decided label's probability falls when words are taken out."""

import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import pandas as pd
import regex

from riskfold.analysis.bootstrap import Draws
from riskfold.analysis.heldout import HeldOut
from riskfold.core.metrics import SIGNED
from riskfold.core.phrases import UNSPACED, Span
from riskfold.core.storage import digest

# The signs of Chinese and Japanese, which Unicode gives to no script, count as their characters do.
ONE_CHARACTER = rf"{UNSPACED}\u3001-\u30ff"
WORD = regex.compile(rf"[{ONE_CHARACTER}]|[^\s{ONE_CHARACTER}]+")


def without(post: str, spans: Sequence[Span]) -> str:
    """Return the post with a space in place of each span. They are in order, and do not overlap."""
    edges = [0, *chain.from_iterable(spans), len(post)]
    pieces = (post[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True))
    return " ".join(filter(None, pieces))


def alone(post: str, spans: Sequence[Span]) -> str:
    """Return only the spans, with a space between them."""
    return " ".join(post[start:end] for start, end in spans)


# Each measure is the fall in probability from the whole post to this text.
MEASURES = {"comprehensiveness": without, "sufficiency": alone}


@dataclass(frozen=True)
class Fall:
    """One measure: the mean fall in the decided label's probability, by the evidence and by random spans."""

    evidence: Draws
    random: Draws


def evidence_words(words: Sequence[Span], phrases: Iterable[tuple[int, str]]) -> list[range]:
    """Return the runs of words that the phrases touch, in order. Phrases that share a word make one run."""
    runs: list[range] = []
    for start, text in sorted(phrases):
        touched = [
            index for index, (left, right) in enumerate(words) if left < start + len(text) and right > start
        ]
        if not touched:
            continue
        if runs and touched[0] < runs[-1].stop:
            runs[-1] = range(runs[-1].start, max(runs[-1].stop, touched[-1] + 1))
        else:
            runs.append(range(touched[0], touched[-1] + 1))
    return runs


def random_words(word_count: int, like: Sequence[range], seed: str) -> list[range]:
    """Draw as many runs of the same lengths, in order, uniformly among placements with no overlap."""
    draw = random.Random(seed)
    lengths = draw.sample([len(run) for run in like], len(like))
    # Each run takes one place in a row with the other words, and then grows to its length.
    places = sorted(draw.sample(range(word_count - sum(lengths) + len(lengths)), len(lengths)))
    shifts = accumulate((length - 1 for length in lengths[:-1]), initial=0)
    return [
        range(place + shift, place + shift + length)
        for place, shift, length in zip(places, shifts, lengths, strict=True)
    ]


def altered_posts(posts: pd.DataFrame, phrases: pd.Series, word: re.Pattern[str] = WORD) -> pd.DataFrame:
    """Make a text for each post with phrases, each measure, and each kind of `spans`: evidence or random.

    A text's `key` follows from its content, so the probabilities of another text can never pass for its.
    """
    rows = []
    for row_id, of_post in phrases.dropna().sort_index().items():
        post, fold = posts.at[row_id, "post"], posts.at[row_id, "fold"]
        words = [match.span() for match in word.finditer(post)]
        if not (evidence := evidence_words(words, of_post)):
            continue
        for kind, runs in (("evidence", evidence), ("random", random_words(len(words), evidence, row_id))):
            spans = [(words[run[0]][0], words[run[-1]][1]) for run in runs]
            for measure, alter in MEASURES.items():
                text = alter(post, spans)
                rows.append((digest([row_id, text]), row_id, fold, measure, kind, text))
    return pd.DataFrame(rows, columns=["key", "row_id", "fold", "measure", "spans", "text"])


def falls(
    heldout: HeldOut, name: str, choice: str, altered: pd.DataFrame, rescored: pd.DataFrame
) -> dict[str, Fall]:
    """Compute each measure for a system's answers to a choice. `rescored` is [keys of `altered`, labels]."""
    labels = heldout.answers(name, choice)[altered["row_id"]]
    whole = heldout.probabilities(name, choice)
    fall = altered.assign(
        fall=[
            whole.at[row_id, label] - rescored.at[key, label]
            for row_id, key, label in zip(altered["row_id"], altered["key"], labels, strict=True)
        ]
    ).pivot(index="row_id", columns=["measure", "spans"], values="fall")
    return {
        measure: Fall(
            evidence=heldout.bootstrap.mean(fall[measure, "evidence"], SIGNED),
            random=heldout.bootstrap.mean(fall[measure, "random"], SIGNED),
        )
        for measure in MEASURES
    }
