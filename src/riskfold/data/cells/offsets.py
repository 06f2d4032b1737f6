"""Parsing the phrases and offsets in a cell."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from riskfold.core.phrases import Span
from riskfold.data.faults import BadCell
from riskfold.data.files.grid import Cell

PAIR = r"[\[(]?\s*([0-9]{1,9})\s*[-–:,]\s*([0-9]{1,9})\s*[\])]?"
PAIRS = re.compile(rf"\[?\s*+(?:{PAIR}[\s;,|]*+)++\]?")
NUMBERS = re.compile(r"\[\s*-?[0-9]{1,9}(?:(?:\s*,\s*|\s+)-?[0-9]{1,9})*+\s*\]")
KEYS = (("start", "end"), ("start_offset", "end_offset"), ("begin", "end"))


class MarkedPhrase(NamedTuple):
    """One item of evidence in a cell. It has a text, offsets, or both."""

    text: str | None = None
    span: Span | None = None


def unix_lines(text: str) -> str:
    """Return the text with Unix line ends, so that a file saved on Windows retrains nothing."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def stored_text(text: str) -> str:
    """Return a post or phrase as a study stores it."""
    return unix_lines(text.strip())


def typed_offsets(cell: str) -> list[Span]:
    """Return the offsets in a cell such as `3-10; 14-22` or `[(3, 10)]`, or none for any other cell."""
    if not PAIRS.fullmatch(cell.strip()):
        return []
    return [(int(start), int(end)) for start, end in re.findall(PAIR, cell)]


def whole_numbers(cell: Cell) -> list[int]:
    """Return the numbers of a cell such as `[3, 4, 5]`, or none for any other cell."""
    if isinstance(cell, str):
        return list(map(int, re.findall("-?[0-9]+", cell))) if NUMBERS.fullmatch(cell.strip()) else []
    return list(map(int, cell)) if all(type(item) in (int, float) and item % 1 == 0 for item in cell) else []


def lists_indices(column: Iterable[Cell]) -> bool:
    """Return whether a column lists every marked character. One cell cannot tell: `[7, 8]` is a pair too.

    It does if some list is longer than a pair, and as pairs most phrases would be one character long.
    """
    lists = list(map(whole_numbers, column))
    lengths = [
        end - start for numbers in lists for start, end in zip(numbers[::2], numbers[1::2], strict=False)
    ]
    return any(len(numbers) > 2 for numbers in lists) and lengths.count(1) > len(lengths) / 2


def runs(indices: Iterable[int]) -> list[Span]:
    """Return each run of adjacent indices as a span, in order."""
    marked = set(indices)
    starts = sorted(index for index in marked if index - 1 not in marked)
    ends = sorted(index + 1 for index in marked if index + 1 not in marked)
    return list(zip(starts, ends, strict=True))


def listed_marks(items: list[Any]) -> list[MarkedPhrase]:
    """Parse a list's items. Each is a phrase, a pair of offsets, or an annotation tool's object."""
    if items and all(isinstance(item, int | float) for item in items):
        items = [items]
    return [_mark(phrase) for item in items for phrase in _typed_lines(item)]


def _typed_lines(item: Any) -> list[Any]:
    """Return the phrases that were typed into a text area of Label Studio, or else the item itself."""
    match item:
        case {"text": list(lines)}:
            return lines
    return [item]


def _mark(item: Any) -> MarkedPhrase:
    match item:
        case str(text):
            return MarkedPhrase(text)
        case {"text": str(text)} if text or not _span(item):
            return MarkedPhrase(text, _span(item))
        case {"value": dict(inner)}:
            return _mark(inner)
    if span := _span(item):
        return MarkedPhrase(span=span)
    raise BadCell("give each phrase as text, or as offsets: [start, end]")


def _span(item: Any) -> Span | None:
    match item:
        case dict():
            pairs = [[item[start], item[end]] for start, end in KEYS if start in item and end in item]
            return _span(pairs[0]) if pairs else None
        case [int() | float(), int() | float()] | [int(), int(), str()] if item[0] % 1 == item[1] % 1 == 0:
            return int(item[0]), int(item[1])
    return None
