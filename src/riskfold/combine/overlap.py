"""Consensus on evidence among voters whose phrases overlap, though they need not be equal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from riskfold.core.predictions import SCORED_SPAN_SCHEMA, phrase_status, with_scores

# Two phrases are votes for each other if this share of the shorter one lies in the longer.
LEAST_OVERLAP = 0.5


@dataclass(frozen=True)
class _Phrase:
    voter: object
    start: int
    end: int
    text: str
    probability: float

    def shared(self, other: "_Phrase") -> int:
        """Count the characters that both phrases cover."""
        return max(0, min(self.end, other.end) - max(self.start, other.start))

    def agrees(self, other: "_Phrase") -> bool:
        return self.shared(other) >= LEAST_OVERLAP * min(len(self.text), len(other.text))

    def iou(self, other: "_Phrase") -> float:
        return self.shared(other) / (len(self.text) + len(other.text) - self.shared(other))


def merge_overlapping(table: pd.DataFrame, voter: str, min_votes: int = 1) -> pd.DataFrame:
    """Merge the phrases of each post's voters, named in the column `voter`, into one scored table.

    A phrase's probability is the mean over all voters of their likeliest phrase that overlaps it. So among
    voters that give no probabilities, it is the share that quoted it. Folds that vote lose their column.
    """
    key = ["row_id", "split"] if voter == "fold" else ["row_id", "fold", "split"]
    by_post: dict[tuple, list] = {}
    for row in with_scores(table).itertuples(index=False):
        by_post.setdefault(tuple(getattr(row, name) for name in key), []).append(row)
    merged = [
        (*post, *cells) for post, rows in by_post.items() for cells in _merge_post(rows, voter, min_votes)
    ]
    return pd.DataFrame(merged, columns=[*key, *SCORED_SPAN_SCHEMA.names[3:]])


def _merge_post(rows: list, voter: str, min_votes: int) -> list[tuple]:
    # A voter that did not answer has not voted for "no evidence".
    if any(row.status == "missing" for row in rows):
        return [("missing", None, None, None, None, None)]
    has_evidence = {getattr(row, voter): row.evidence_probability for row in rows}
    of_post = sum(has_evidence.values()) / len(has_evidence)
    phrases = [
        _Phrase(getattr(row, voter), int(row.start), int(row.end), row.text, row.probability)
        for row in rows
        if isinstance(row.text, str)
    ]
    agreed = sorted(_agreed(phrases, len(has_evidence), min_votes), key=lambda pair: pair[0].start)
    return [
        (phrase_status(probability), phrase.start, phrase.end, phrase.text, probability, of_post)
        for phrase, probability in agreed
    ] or [("none", None, None, None, None, of_post)]


def _agreed(phrases: Sequence[_Phrase], voters: int, min_votes: int) -> Iterator[tuple[_Phrase, float]]:
    """Yield distinct phrases with their probabilities. Of overlapping ones, the most typical wins."""
    ranked = []
    for phrase in phrases:
        support: dict[object, float] = {}
        fit: dict[object, float] = {}
        for other in filter(phrase.agrees, phrases):
            support[other.voter] = max(support.get(other.voter, 0), other.probability)
            fit[other.voter] = max(fit.get(other.voter, 0), other.probability * phrase.iou(other))
        if len(support) >= min_votes:
            # Rounded, so that the order in which voters are added cannot break a tie.
            rank = round(sum(fit.values()), 9), -len(phrase.text), -phrase.start
            ranked.append((rank, phrase, round(sum(support.values()) / voters, 12)))
    taken: list[_Phrase] = []
    for _, phrase, probability in sorted(ranked, key=lambda entry: entry[0], reverse=True):
        if not any(map(phrase.agrees, taken)):
            taken.append(phrase)
            yield phrase, probability
