"""Evidence that is given as character offsets into its post."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from riskfold.core.phrases import PhraseFinder, Span
from riskfold.data.faults import BadCell

PAIR = r"[\[(]?\s*([0-9]{1,9})\s*[-–:,]\s*([0-9]{1,9})\s*[\])]?"
PAIRS = re.compile(rf"\[?\s*+(?:{PAIR}[\s;,|]*+)++\]?")
KEYS = (("start", "end"), ("start_offset", "end_offset"), ("begin", "end"))
# Beyond this, JavaScript and Java count a character twice.
LAST_SHORT_CHARACTER = "\uffff"


def typed_offsets(cell: str) -> list[Span]:
    """The offsets in a cell such as `3-10; 14-22` or `[(3, 10)]`. Empty for any other cell."""
    if not PAIRS.fullmatch(cell.strip()):
        return []
    return [(int(start), int(end)) for start, end in re.findall(PAIR, cell)]


def listed_phrases(items: list[Any], post: str | None) -> list[str]:
    """A list's items as text. Each is a phrase, a pair of offsets, or an annotation tool's object."""
    if items and all(isinstance(item, int | float) for item in items):
        items = [items]
    read = list(map(_phrase_or_span, items))
    quoted = iter(quote_spans([item for item in read if isinstance(item, tuple)], post))
    return [item if isinstance(item, str) else next(quoted) for item in read]


def _phrase_or_span(item: Any) -> str | Span:
    match item:
        case str(text) | {"text": str(text)}:
            return text
        case {"value": dict(inner)}:
            return _phrase_or_span(inner)
        case dict():
            pairs = [[item[start], item[end]] for start, end in KEYS if start in item and end in item]
            return _phrase_or_span(pairs[0] if pairs else None)
        case [int() | float(), int() | float()] | [int(), int(), str()] if item[0] % 1 == item[1] % 1 == 0:
            return int(item[0]), int(item[1])
    raise BadCell("give each phrase as text, or as offsets: [start, end]")


def quote_spans(spans: Sequence[Span], post: str | None) -> list[str]:
    """The spans' text, by the first way of counting that gives whole words and no outer spaces."""
    if not spans:
        return []
    if post is None:
        raise BadCell("offsets need their post; add a post column, or give the phrases as text")
    readings = [
        [text[start:end] for start, end in counted]
        for text, counted in _countings(post, spans)
        if all(
            0 <= start < end <= len(text)
            and text[start:end].strip()
            and PhraseFinder(text).whole_words(start, end) == (start, end)
            for start, end in counted
        )
    ]
    if not readings:
        raise BadCell(
            f"the offsets cut a word, or lie outside the post's {len(post)} characters; "
            "count from 0, and end after the phrase's last character"
        )
    return min(readings, key=lambda phrases: sum(phrase != phrase.strip() for phrase in phrases))


def _countings(post: str, spans: Sequence[Span]) -> Iterator[tuple[str, Sequence[Span]]]:
    """Each way to count: saving can lengthen line ends, and tools in a browser count an emoji as two."""
    for text in dict.fromkeys([post, post.replace("\r\n", "\n")]):
        yield text, spans
        if max(text, default="") > LAST_SHORT_CHARACTER:
            units = [i for i, char in enumerate(text + " ") for _ in range(1 + (char > LAST_SHORT_CHARACTER))]
            if all(0 <= start < end < len(units) for start, end in spans):
                yield text, [(units[start], units[end]) for start, end in spans]
