"""Phrases together with the characters that they mark in their post, as Character F1 needs them."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from riskfold.core.phrases import Span, locate_each


class Evidence(list[str]):
    """A post's phrases, which know where they stand. To all code that asks no more, it is their list.

    `spans` count in the post as a study stores it. They are in its order, and may overlap.
    A copy made by `list` or a slice has lost them, and Character F1 fails on it.
    """

    def __init__(self, phrases: Iterable[str], spans: Iterable[Sequence[int]]) -> None:
        super().__init__(phrases)
        self.spans: list[Span] = sorted({(int(start), int(end)) for start, end in spans})

    @classmethod
    def at(cls, post: str, spans: Sequence[Span]) -> "Evidence":
        """Return the evidence that these spans mark in the post."""
        return cls([post[start:end] for start, end in spans], spans)

    def __repr__(self) -> str:
        return f"Evidence({list(self)!r}, {self.spans!r})"


def characters(evidence: Sequence[str]) -> set[int]:
    """Return the index of each marked character."""
    if not isinstance(evidence, Evidence):
        raise TypeError("Character F1 needs phrases with their places: give Evidence, not a plain list")
    return {index for start, end in evidence.spans for index in range(start, end)}


def char_f1(gold: set[int], predicted: set[int]) -> float:
    """Return the F1 of one post's two sets of characters, as in SemEval-2021 Task 5."""
    if not gold and not predicted:
        return 1.0
    return 2 * len(gold & predicted) / (len(gold) + len(predicted))


def gold_spans(post: str, gold: Sequence[str] | None) -> list[Span] | None:
    """Locate a post's gold evidence, given the cells `post` and TASK of a frame of posts.

    None if there is nothing to learn: the post is not annotated, or none of its phrases is in it.
    A system that learns from these must have `FoldDigests.gold_spans` in its digest.
    """
    if gold is None:
        return None
    spans = gold.spans if isinstance(gold, Evidence) else locate_each(post, gold).spans
    return None if gold and not spans else spans


def spans_column(column: str) -> str:
    """Name the column of a stored table of posts that holds the offsets of another's phrases."""
    return f"{column} (spans)"


def split_spans(frame: pd.DataFrame) -> pd.DataFrame:
    """Split each column of `Evidence` into two of plain lists, as a frame is stored and digested."""
    plain: dict[str, pd.Series] = {}
    for name, cells in frame.items():
        if cells.dtype == object and any(isinstance(cell, Evidence) for cell in cells):
            plain[name] = cells.map(list, na_action="ignore")
            plain[spans_column(name)] = cells.map(_listed_spans, na_action="ignore")
    return frame.assign(**plain)


def _listed_spans(evidence: Evidence) -> list[list[int]]:
    return [[start, end] for start, end in evidence.spans]


def join_spans(stored: pd.DataFrame) -> pd.DataFrame:
    """Return the frame that `split_spans` was given."""
    joined: dict[str, Any] = {}
    for name in stored:
        if spans_column(name) in stored:
            pairs = zip(stored[name], stored[spans_column(name)], strict=True)
            cells = [None if phrases is None else Evidence(phrases, spans) for phrases, spans in pairs]
            joined[name] = pd.Series(cells, stored.index, dtype=object)
    return stored.assign(**joined).drop(columns=list(map(spans_column, joined)))
