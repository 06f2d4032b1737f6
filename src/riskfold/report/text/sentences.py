"""Sentences in which names and numbers stay apart from our own words, so that a page can set them off."""

from collections.abc import Iterable
from dataclasses import dataclass
from string import Formatter

from riskfold.analysis.bootstrap import Estimate
from riskfold.report.table import MarkedScore, cell_parts
from riskfold.study.publishing import Tables


@dataclass(frozen=True)
class Piece:
    """A stretch of a sentence. Its kind is `words`, `name`, `strong`, `marks` or `interval`."""

    text: str
    kind: str = "words"


Sentence = list[Piece]


def say(template: str, *values: Sentence | str | int) -> Sentence:
    """Return the template with each {} filled in."""
    pieces, given = [], iter(values)
    for words, field, _, _ in Formatter().parse(template):
        pieces.append(Piece(words))
        if field is not None:
            value = next(given)
            pieces += value if isinstance(value, list) else [Piece(_written(value))]
    return pieces


def _written(value: str | int) -> str:
    return f"{value:,}" if isinstance(value, int) else value


def plain(sentence: Sentence) -> str:
    return "".join(piece.text for piece in sentence)


def strong(value: str | int) -> Sentence:
    return [Piece(_written(value), "strong")]


def listed(items: Iterable[Sentence], last: str = "and") -> Sentence:
    """Join the items as in `a, b and c`."""
    *others, final = items
    pieces = [piece for item in others for piece in (*item, Piece(", "))]
    return [*pieces[:-1], Piece(f" {last} "), *final] if others else final


def named(*names: str, last: str = "and") -> Sentence:
    """List the names of systems, tasks or labels, marked as a user's own words."""
    return listed(([Piece(name, "name")] for name in names), last)


def ordinal(rank: int) -> str:
    ending = "th" if rank % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(rank % 10, "th")
    return f"{rank}{ending}"


def with_interval(score: Estimate, style: Tables, marks: str = "") -> Sentence:
    value, _, interval = cell_parts(MarkedScore.of(score), style)
    pieces = [*strong(value), Piece(marks, "marks")]
    return [*pieces, Piece(" "), Piece(interval, "interval")] if interval else pieces
