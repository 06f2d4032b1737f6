"""The tags by which a token is outside a phrase, begins one or is inside one."""

from collections.abc import Iterable, Sequence

from riskfold.core.phrases import Span

OUTSIDE, BEGIN, INSIDE = range(3)


def token_tags(offsets: Sequence[Span], spans: Iterable[Span]) -> list[int]:
    """For the tokens that stand at these offsets."""
    tags = [OUTSIDE] * len(offsets)
    for start, end in sorted(spans):
        inside = [i for i, (first, last) in enumerate(offsets) if max(first, start) < min(last, end)]
        for index in inside:
            # Phrases that overlap become one.
            tags[index] = tags[index] or (BEGIN if index == inside[0] else INSIDE)
    return tags
