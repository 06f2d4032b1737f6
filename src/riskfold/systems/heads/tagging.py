"""BIO tags: from a post's phrases to its tokens' tags, and back."""

from collections.abc import Iterable, Sequence

import numpy as np
import regex

from riskfold.core.phrases import UNSPACED, PhraseFinder, Span, phrase_key
from riskfold.systems.heads.windows import Tokenised

OUTSIDE, BEGIN, INSIDE = range(3)
# A phrase goes on while its tokens are this likely, relative to its likeliest one.
REACH = 0.6
# No rule quotes a phrase below this, except a post's likeliest.
LEAST_PROBABILITY = 0.05
LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+"
# "can't" is one word: half of it would say the opposite. So is an emoji, or a sign of an unspaced script.
WORD = regex.compile(rf"{LETTERS}(?:['’]{LETTERS})*|(?![\p{{P}}\p{{Z}}\p{{C}}])\X", regex.V1)


def token_tags(offsets: Sequence[Span], spans: Iterable[Span]) -> list[int]:
    """Return the tags of the tokens that stand at these offsets."""
    tags = [OUTSIDE] * len(offsets)
    for start, end in sorted(spans):
        inside = [i for i, (first, last) in enumerate(offsets) if max(first, start) < min(last, end)]
        for index in inside:
            # Phrases that overlap become one.
            tags[index] = tags[index] or (BEGIN if index == inside[0] else INSIDE)
    return tags


def tagged_text(read: Tokenised, tags: Sequence[int]) -> list[str]:
    """Return the text of each run of tagged tokens, exactly as `token_tags` marked it."""
    spans: list[Span] = []
    for (start, end), tag in zip(read.offsets, tags, strict=True):
        if tag != OUTSIDE:
            spans.append((start if tag == BEGIN else spans.pop()[0], end))
    return [read.post[start:end].strip() for start, end in spans]


def tagged_spans(read: Tokenised, tags: Sequence[int], *, repeats: bool = False) -> list[Span]:
    """Return the tagged phrases, widened to whole words: a piece of a word would match too easily.

    Only with `repeats` does a phrase come out at more than its first place.
    """
    post, finder = read.post, PhraseFinder(read.post)
    spans: list[Span] = []
    previous = OUTSIDE
    for tag, (first, last) in zip(tags, read.offsets, strict=True):
        if not (text := post[first:last]).strip():
            continue
        if tag != OUTSIDE:
            start, end = finder.whole_words(last - len(text.lstrip()), first + len(text.rstrip()))
            if spans and (start < spans[-1][1] or (tag == INSIDE and previous != OUTSIDE)):
                start = spans.pop()[0]
            spans.append((start, end))
        previous = tag
    if repeats:
        return spans
    return sorted({phrase_key(post[start:end]): (start, end) for start, end in reversed(spans)}.values())


def possible_phrases(post: Tokenised, tags: np.ndarray) -> dict[Span, float]:
    """Return spans of whole words around each peak of [tokens, 3] probabilities, with their mean one.

    They do not overlap. A post that holds any word has at least one, however unlikely.
    """
    marked, begins = 1 - tags[:, OUTSIDE], tags[:, BEGIN] > tags[:, INSIDE]
    words, is_free = [found.span() for found in WORD.finditer(post.post)], np.ones(len(marked), dtype=bool)
    phrases: dict[Span, float] = {}

    def joined(index: int) -> bool:
        """Return whether this token and the one before it can be in one phrase."""
        return 0 < index < len(marked) and not begins[index]

    for peak in np.argsort(-marked, kind="stable"):
        if phrases and marked[peak] < LEAST_PROBABILITY:
            break
        if not is_free[peak]:
            continue
        fits = is_free & (marked >= REACH * marked[peak])
        first = last = int(peak)
        while joined(first) and fits[first - 1]:
            first -= 1
        while joined(last + 1) and fits[last + 1]:
            last += 1
        # The slope of a higher peak is no phrase of its own.
        is_slope = (joined(first) and not is_free[first - 1]) or (joined(last + 1) and not is_free[last + 1])
        is_free[first : last + 1] = False
        span = _whole_words(words, (post.offsets[first][0], post.offsets[last][1]))
        if span and not (is_slope and phrases) and not any(_overlap(span, taken) for taken in phrases):
            phrases[span] = float(marked[first : last + 1].mean())
    return phrases


def _whole_words(words: Sequence[Span], characters: Span) -> Span | None:
    """Return the span from the first to the last word that these characters touch."""
    touched = [word for word in words if _overlap(word, characters)]
    return (touched[0][0], touched[-1][1]) if touched else None


def _overlap(first: Span, second: Span) -> bool:
    return max(first[0], second[0]) < min(first[1], second[1])
