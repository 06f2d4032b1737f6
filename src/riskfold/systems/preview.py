"""What a model reads and is taught for one post, as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from riskfold.core.phrases import Span
from riskfold.systems.heads.tagging import BEGIN, OUTSIDE


@dataclass(frozen=True)
class Preview:
    """One training example, decoded from its tokens."""

    text: str
    # Empty for a system that is not trained.
    taught: str


def spelt(tokenizer: Any, tokens: Sequence[int]) -> str:
    """The text of these tokens, control tokens included."""
    return tokenizer.decode(list(tokens), skip_special_tokens=False, clean_up_tokenization_spaces=False)


def taught_labels(gold: str | list[str]) -> str:
    return gold if isinstance(gold, str) else "\n".join(gold)


def taught_phrases(post: str, offsets: Sequence[Span], tags: Sequence[int]) -> str:
    """One run of tagged tokens a line."""
    spans: list[Span] = []
    for (start, end), tag in zip(offsets, tags, strict=True):
        if tag != OUTSIDE:
            spans.append((start if tag == BEGIN else spans.pop()[0], end))
    return "\n".join(post[start:end].strip() for start, end in spans)
