"""The sentences of a post, which are what a probe can quote."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

import regex

from riskfold.core.phrases import Span

# Only these first sentences of a post can be quoted.
MOST_SENTENCES = 200
ABBREVIATIONS = r"\b(?i:dr|mr|mrs|ms|st|vs|e\.g|i\.e|a\.m|p\.m)\."
# Not within 2.5, and not at a line break that only wraps a sentence.
BOUNDARY = regex.compile(
    rf"""(?<=[.!?])(?<!{ABBREVIATIONS})["”’')\]]?(?=\s)|[。！？]+|\n(?![ \t]*\p{{Ll}})"""
)


def _spans(post: str) -> Iterator[Span]:
    ends = (found.end() for found in BOUNDARY.finditer(post))
    for start, end in pairwise(chain([0], ends, [len(post)])):
        if any(map(str.isalnum, text := post[start:end])):
            yield start + len(text) - len(text.lstrip()), start + len(text.rstrip())


def sentences(post: str) -> list[Span]:
    """Return where each stands, without the spaces around it. Each holds a letter or a digit."""
    return list(islice(_spans(post), MOST_SENTENCES))


def sentence_texts(posts: Sequence[str]) -> list[str]:
    return [post[start:end] for post in posts for start, end in sentences(post)]
