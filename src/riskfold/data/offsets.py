"""Evidence that is given as character offsets into its post."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from riskfold.core.phrases import PhraseFinder, Span
from riskfold.data.faults import BadCell
from riskfold.data.grid import Cell

PAIR = r"[\[(]?\s*([0-9]{1,9})\s*[-–:,]\s*([0-9]{1,9})\s*[\])]?"
PAIRS = re.compile(rf"\[?\s*+(?:{PAIR}[\s;,|]*+)++\]?")
NUMBERS = re.compile(r"\[\s*-?[0-9]{1,9}(?:(?:\s*,\s*|\s+)-?[0-9]{1,9})*+\s*\]")
NEEDS_POST = "offsets need their post; add a post column, or give the phrases as text"
KEYS = (("start", "end"), ("start_offset", "end_offset"), ("begin", "end"))
# Beyond this, JavaScript and Java count a character twice.
LAST_SHORT_CHARACTER = "\uffff"


class Quote(NamedTuple):
    """A phrase of a cell, and its place in the stored post if the cell gives one."""

    text: str
    span: Span | None = None


def unix_lines(text: str) -> str:
    """The text with Unix line ends, so that a file saved on Windows retrains nothing."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def stored_text(text: str) -> str:
    """A post or phrase as a study stores it."""
    return unix_lines(text.strip())


def typed_offsets(cell: str) -> list[Span]:
    """The offsets in a cell such as `3-10; 14-22` or `[(3, 10)]`. Empty for any other cell."""
    if not PAIRS.fullmatch(cell.strip()):
        return []
    return [(int(start), int(end)) for start, end in re.findall(PAIR, cell)]


def whole_numbers(cell: Cell) -> list[int]:
    """The numbers of a cell such as `[3, 4, 5]`. Empty for any other cell."""
    if isinstance(cell, str):
        return list(map(int, re.findall("-?[0-9]+", cell))) if NUMBERS.fullmatch(cell.strip()) else []
    return list(map(int, cell)) if all(type(item) in (int, float) and item % 1 == 0 for item in cell) else []


def lists_indices(column: Iterable[Cell]) -> bool:
    """Whether a column lists every marked character. One cell cannot tell: `[7, 8]` is also a pair.

    It does if some list is longer than a pair, and as pairs most phrases would be one character long.
    """
    lists = list(map(whole_numbers, column))
    lengths = [
        end - start for numbers in lists for start, end in zip(numbers[::2], numbers[1::2], strict=False)
    ]
    return any(len(numbers) > 2 for numbers in lists) and lengths.count(1) > len(lengths) / 2


def runs(indices: Iterable[int]) -> list[Span]:
    """Each run of adjacent indices, in order."""
    marked = set(indices)
    starts = sorted(index for index in marked if index - 1 not in marked)
    ends = sorted(index + 1 for index in marked if index + 1 not in marked)
    return list(zip(starts, ends, strict=True))


def quote_indices(indices: Iterable[int], post: str | None) -> list[Quote]:
    """Each run of marked characters. It may cut a word, so that cannot show how an emoji was counted."""
    if post is None:
        raise BadCell(NEEDS_POST)
    spans = runs(indices)
    first, last = spans[0][0], spans[-1][1]
    if first < 0 or last > len(post):
        raise BadCell(f"an index lies outside the post's {len(post)} characters; count from 0")

    def misfits(text: str) -> int:
        return sum(
            not _is_clean(text, span) or text[slice(*span)] != text[slice(*span)].strip() for span in spans
        )

    return _quotes(min((text for text in _line_ends(post) if last <= len(text)), key=misfits), spans)


def listed_phrases(items: list[Any], post: str | None) -> list[Quote]:
    """A list's items. Each is a phrase, a pair of offsets, or an annotation tool's object."""
    if items and all(isinstance(item, int | float) for item in items):
        items = [items]
    items = [phrase for item in items for phrase in _typed_lines(item)]
    read = list(map(_phrase_or_span, items))
    quoted = iter(quote_spans([span for text, span in read if text is None and span], post))
    return [next(quoted) if text is None else _checked(text, span, post) for text, span in read]


def _typed_lines(item: Any) -> list[Any]:
    """The phrases that were typed into a text area of Label Studio, or else the item itself."""
    match item:
        case {"text": list(lines)}:
            return lines
    return [item]


def _phrase_or_span(item: Any) -> tuple[str | None, Span | None]:
    """An item's text and its offsets. It has at least one of them."""
    match item:
        case str(text):
            return text, None
        case {"text": str(text)} if text or not _span(item):
            return text, _span(item)
        case {"value": dict(inner)}:
            return _phrase_or_span(inner)
    if span := _span(item):
        return None, span
    raise BadCell("give each phrase as text, or as offsets: [start, end]")


def _span(item: Any) -> Span | None:
    match item:
        case dict():
            pairs = [[item[start], item[end]] for start, end in KEYS if start in item and end in item]
            return _span(pairs[0]) if pairs else None
        case [int() | float(), int() | float()] | [int(), int(), str()] if item[0] % 1 == item[1] % 1 == 0:
            return int(item[0]), int(item[1])
    return None


def _checked(phrase: str, span: Span | None, post: str | None) -> Quote:
    """An object's own text, with its offsets if the post has that text there."""
    if span and post is not None and 0 <= span[0] < span[1]:
        for text, counted in _countings(post, [span]):
            [quote] = _quotes(text, counted)
            if stored_text(quote.text) == stored_text(phrase):
                return Quote(phrase, quote.span)
    return Quote(phrase)


def quote_spans(spans: Sequence[Span], post: str | None) -> list[Quote]:
    """The spans' text, by the first way of counting that gives whole words and no outer spaces."""
    if not spans:
        return []
    if post is None:
        raise BadCell(NEEDS_POST)
    readings = [
        _quotes(text, counted)
        for text, counted in _countings(post, spans)
        if all(_is_clean(text, span) for span in counted)
    ]
    if not readings:
        raise BadCell(
            f"the offsets cut a word, or lie outside the post's {len(post)} characters; "
            "count from 0, and end after the phrase's last character"
        )
    return min(readings, key=lambda quotes: sum(quote.text != quote.text.strip() for quote in quotes))


def _is_clean(text: str, span: Span) -> bool:
    """Whether the span lies in the text, is not blank, and cuts no word."""
    start, end = span
    return (
        0 <= start < end <= len(text)
        and bool(text[start:end].strip())
        and PhraseFinder(text).whole_words(start, end) == span
    )


def _quotes(text: str, spans: Sequence[Span]) -> list[Quote]:
    """The spans of a post as it is written, each with its place in the post as it is stored."""
    length = len(stored_text(text))

    def stored(offset: int) -> int:
        return min(len(unix_lines(text[:offset].lstrip())), length)

    return [Quote(text[start:end], (stored(start), stored(end))) for start, end in spans]


def _line_ends(post: str) -> list[str]:
    """The post as it is written, and as it was if saving has lengthened its line ends."""
    return list(dict.fromkeys([post, post.replace("\r\n", "\n")]))


def _countings(post: str, spans: Sequence[Span]) -> Iterator[tuple[str, Sequence[Span]]]:
    """Each way to count: saving can lengthen line ends, and tools in a browser count an emoji as two."""
    for text in _line_ends(post):
        yield text, spans
        if max(text, default="") > LAST_SHORT_CHARACTER:
            units = [i for i, char in enumerate(text + " ") for _ in range(1 + (char > LAST_SHORT_CHARACTER))]
            if all(0 <= start < end < len(units) for start, end in spans):
                yield text, [(units[start], units[end]) for start, end in spans]
