"""Working out whether a column's offsets count characters, UTF-16 units or bytes."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, get_args

from riskfold.core.phrases import PhraseFinder, Span
from riskfold.core.reading import OffsetUnit
from riskfold.data.cells.offsets import MarkedPhrase, stored_text, unix_lines
from riskfold.data.faults import BadCell

# Offsets drift where a tool has counted another form of these: other letters, HTML, or white space.
CAUSES_OF_DRIFT = [re.compile(cause) for cause in (r"[^\x00-\x7f]", r"&#?\w+;|</?\w+", r"^\s|\s\s", r"\n")]
# Fewer cut words may be an annotator's slips, even if they have such a cause in common.
MIN_DRIFTED_SPANS = 3
# A slip of the mouse misses a letter or two. Beyond this share of all spans, larger misses are a shift.
MAX_SLIP_LETTERS, MAX_LARGE_MISSES = 2, 0.03


class Quote(NamedTuple):
    """A phrase of a cell, and its place in the stored post if the cell gives one."""

    text: str
    span: Span | None = None
    is_widened: bool = False


class OffsetFit(IntEnum):
    """A grade of how well offsets fit a post."""

    OUTSIDE = -1
    CUT = 0
    WITH_SPACES = 1
    EXACT = 2


# Few tools count bytes, so one span that fits by chance must not decide for them.
BYTES_PENALTY = OffsetFit.EXACT - OffsetFit.OUTSIDE


class Counting(NamedTuple):
    """One way to count. Tools in a browser count in UTF-16, where an emoji is two units."""

    unit: OffsetUnit
    # Saving a file on Windows can lengthen line ends after they were counted.
    short_line_ends: bool

    def locate(self, post: str, span: Span) -> tuple[str, Span] | None:
        """Return the text that was counted and the span's characters in it, or None if it has no such."""
        text, (start, end) = post.replace("\r\n", "\n") if self.short_line_ends else post, span
        if self.unit != "characters" and not text.isascii():
            characters = _characters_by_offset(text, self.unit)
            start, end = characters.get(start, -1), characters.get(end, -1)
        return (text, (start, end)) if 0 <= start < end <= len(text) else None

    def fit(self, post: str, mark: MarkedPhrase) -> OffsetFit:
        if not mark.span or not (located := self.locate(post, mark.span)):
            return OffsetFit.OUTSIDE
        text, span = located
        phrase = text[slice(*span)]
        if mark.text is not None:
            return OffsetFit.EXACT if phrase.split() == _unescaped(mark.text, post).split() else OffsetFit.CUT
        if not phrase.strip() or PhraseFinder(text).whole_words(*span) != span:
            return OffsetFit.CUT
        return OffsetFit.EXACT if phrase == phrase.strip() else OffsetFit.WITH_SPACES

    def is_large_miss(self, post: str, mark: MarkedPhrase) -> bool:
        """Return whether offsets that cut a word miss much of it, or are off at both ends."""
        if mark.text is not None or not mark.span or not (located := self.locate(post, mark.span)):
            return False
        text, (start, end) = located
        first, last = PhraseFinder(text).whole_words(start, end)
        are_both_off = (first < start or text[start].isspace()) and (last > end or text[end - 1].isspace())
        return are_both_off or start - first + last - end > MAX_SLIP_LETTERS


# The first of equals is taken.
COUNTINGS = [Counting(unit, short) for unit in get_args(OffsetUnit) for short in (False, True)]


@lru_cache(maxsize=8)
def _characters_by_offset(text: str, unit: OffsetUnit) -> dict[int, int]:
    codec, unit_bytes = ("utf-16-le", 2) if unit == "utf-16" else ("utf-8", 1)
    lengths = (len(char.encode(codec, "replace")) // unit_bytes for char in text)
    return {offset: index for index, offset in enumerate(accumulate(lengths, initial=0))}


def _unescaped(phrase: str, post: str) -> str:
    """Restore the line breaks that Label Studio writes as a backslash and an n."""
    return phrase if phrase in post else phrase.replace("\\n", "\n")


class Offsets:
    """The way of counting that fits all of a column's offsets best."""

    def __init__(
        self, marked: Sequence[tuple[str, MarkedPhrase]], unit: OffsetUnit | None, *, may_cut_words: bool
    ) -> None:
        """Choose the counting by `marked`, the phrases with offsets and their posts, unless `unit` is set."""
        self._may_cut_words = may_cut_words
        # Where any character can be marked, nothing shows the unit.
        unit = unit or ("characters" if may_cut_words else None)
        countings = [counting for counting in COUNTINGS if unit in (None, counting.unit)]
        telling = [(post, mark) for post, mark in marked if not post.isascii() or "\r" in post]
        scores = dict.fromkeys(countings, 0)
        for post, mark in telling:
            for counting in countings:
                scores[counting] += counting.fit(post, mark)
        scores |= {
            counting: scores[counting] - BYTES_PENALTY for counting in countings if counting.unit == "utf-8"
        }
        self._counting = best = max(countings, key=scores.__getitem__)
        in_utf16 = [
            counting
            for counting in countings
            if counting.unit == "utf-16" and scores[counting] == scores[best]
        ]
        bare = [(post, mark.span) for post, mark in telling if mark.text is None and mark.span]
        # Offsets without a text may fit two ways equally well, and mark other characters in each.
        self.is_ambiguous = bool(in_utf16) and any(
            best.locate(post, span) != best._replace(unit="utf-16").locate(post, span) for post, span in bare
        )
        fits = [(post, mark, best.fit(post, mark)) for post, mark in marked]
        self.score = sum(fit for *_, fit in fits)
        large_misses = sum(best.is_large_miss(post, mark) for post, mark, fit in fits if fit == OffsetFit.CUT)
        self._has_only_slips = large_misses <= max(1, MAX_LARGE_MISSES * len(fits)) and _has_only_slips(
            [(post[: mark.span[1]], fit) for post, mark, fit in fits if mark.text is None and mark.span]
        )

    def quote(self, mark: MarkedPhrase, post: str | None) -> Quote:
        if mark.text is not None:
            return Quote(mark.text) if post is None else self._checked(mark.text, mark, post)
        if post is None:
            raise BadCell("offsets need their post; add a post column, or give the phrases as text")
        assert mark.span
        if located := self._counting.locate(post, mark.span):
            text, span = located
            if self._may_cut_words or self._counting.fit(post, mark) > OffsetFit.CUT:
                return _quote(text, span)
            if self._has_only_slips:
                return _quote(text, PhraseFinder(text).whole_words(*span))._replace(is_widened=True)
        raise BadCell(
            f"the offsets cut a word, or lie outside the post's {len(post)} characters; "
            "count from 0, and end after the phrase's last character"
        )

    def _checked(self, phrase: str, mark: MarkedPhrase, post: str) -> Quote:
        """Return an object's own text, with its offsets if the post has that text there."""
        unescaped = _unescaped(phrase, post)
        for counting in (self._counting, *COUNTINGS):
            if mark.span and counting.fit(post, mark) == OffsetFit.EXACT:
                located = counting.locate(post, mark.span)
                assert located
                quote = _quote(*located)
                return quote._replace(text=phrase) if unescaped == phrase else quote
        return Quote(unescaped if mark.span else phrase)


def _has_only_slips(fits: Sequence[tuple[str, OffsetFit]]) -> bool:
    """Return whether the spans that cut a word are an annotator's slips, and no sign of shifted offsets.

    Each span is given by its post up to its end. Shifted offsets cut a word in most spans.
    """

    def misfits(group: Sequence[OffsetFit]) -> int:
        count = sum(fit <= OffsetFit.CUT for fit in group)
        return count if 2 * count >= len(group) else 0

    if all(fit > OffsetFit.CUT for _, fit in fits):
        return True
    groups = ([fit for before, fit in fits if cause.search(before)] for cause in CAUSES_OF_DRIFT)
    return not misfits([fit for _, fit in fits]) and all(
        misfits(group) < MIN_DRIFTED_SPANS for group in groups
    )


def _quote(text: str, span: Span) -> Quote:
    """Return a span of a post as it is written, with its place in the post as it is stored."""
    length = len(stored_text(text))
    start, end = (min(len(unix_lines(text[:offset].lstrip())), length) for offset in span)
    return Quote(text[slice(*span)], (start, end))
