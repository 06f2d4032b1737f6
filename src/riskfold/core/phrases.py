"""Finding a phrase in its post, however loosely it was copied."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import regex
from rapidfuzz import fuzz

Span = tuple[int, int]

APOSTROPHES = "'’‘`´"
STRAIGHT_QUOTES = str.maketrans("‘’‚‛“”„‟", "''''\"\"\"\"")
GAP = re.compile(r"\[?(?:\.\s?){3,}\]?|\[?…\]?")
# Shorter phrases turn up inside unrelated words, or near them, by chance.
MIN_PIECE_LETTERS = 4
MIN_UNSPACED_LETTERS = 6
MIN_FUZZY_LETTERS = 12
MIN_FUZZY_SCORE = 88
# The scripts that put no spaces between words, and the sign that lengthens a Japanese vowel.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
UNSPACED += r"\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Tai_Viet}\p{Javanese}\p{Balinese}\u30fc"
# A vowel sign, tone or accent. Not what turns a symbol into an emoji.
MARK = r"[[\p{Mn}\p{Mc}]--\p{Variation_Selector}]"
# Of a word that a phrase may not cut. Korean has spaces, but joins a word's particles to it.
LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}\u2000-\u2bff]]"
IS_MARK = regex.compile(MARK, regex.V1)
INSIDE_WORD = regex.compile(rf"(?<={LETTER}{MARK}*){LETTER}|(?<=\p{{L}}{MARK}*){MARK}", regex.V1)
UNSPACED_WORD = regex.compile(rf"([{UNSPACED}]{MARK}*)", regex.V1)


def words(text: str) -> list[str]:
    """Split a text into words. In a script without spaces, each character with its marks is one."""
    if text.isascii():
        return text.split()
    found: list[str] = []
    for token in text.split():
        pieces = UNSPACED_WORD.split(token)
        # Punctuation between such characters is no word.
        with_letters = [piece for piece in pieces if any(map(str.isalnum, piece))]
        found += with_letters if len(pieces) > 1 and with_letters else [token]
    return found


class PhraseFinder:
    """A post, prepared for looking up phrases in it."""

    def __init__(self, post: str) -> None:
        self.post = post

    def find(self, phrase: str, *, fuzzy: bool) -> list[Span]:
        """Return one span, several for a phrase with '...' gaps, or none.

        `fuzzy` also allows a few changed letters or a lost piece, as in an annotator's retyping.
        """
        if span := self._find_whole(phrase):
            return [span]
        pieces = [piece for piece in GAP.split(phrase) if piece.strip()]
        if len(pieces) > 1:
            pieces = [piece for piece in pieces if sum(map(str.isalnum, piece)) >= MIN_PIECE_LETTERS]
        spans = [self._find_whole(piece) or (self._find_fuzzy(piece) if fuzzy else None) for piece in pieces]
        if not fuzzy and not all(spans):
            return []
        return [span for span in spans if span]

    @cached_property
    def _folded(self) -> tuple[str, list[int]]:
        return self._fold(self.post)

    def _fold(self, text: str) -> tuple[str, list[int]]:
        """Return lower-case words with single spaces between, and each character's offset in the text."""
        chars: list[str] = []
        offsets: list[int] = []
        for offset, char in enumerate(text):
            if char.isalnum() or self._is_mark(char):
                folded = unicodedata.normalize("NFD", char.casefold())
            elif char in APOSTROPHES or not chars or chars[-1] == " ":
                continue
            else:
                folded = " "
            chars.extend(folded)
            offsets.extend([offset] * len(folded))
        return "".join(chars).rstrip(), offsets

    def _is_mark(self, char: str) -> bool:
        return not char.isascii() and bool(IS_MARK.match(char))

    def _find_whole(self, phrase: str) -> Span | None:
        phrase = phrase.strip()
        start = self.post.find(phrase) if phrase else -1
        while start >= 0:
            if not self._splits_word(start) and not self._splits_word(start + len(phrase)):
                return start, start + len(phrase)
            start = self.post.find(phrase, start + 1)

        needle, _ = self._fold(phrase)
        text, offsets = self._folded
        if needle and (start := f" {text} ".find(f" {needle} ")) >= 0:
            return offsets[start], offsets[start + len(needle) - 1] + 1

        return self._find_unspaced(needle.replace(" ", ""))

    def _find_unspaced(self, needle: str) -> Span | None:
        if len(needle) < MIN_UNSPACED_LETTERS:
            return None
        text, offsets = self._folded
        letters = [offset for char, offset in zip(text, offsets, strict=False) if char != " "]
        for match in re.finditer(re.escape(needle), text.replace(" ", "")):
            start, end = letters[match.start()], letters[match.end() - 1] + 1
            if not self._splits_word(start) and not self._splits_word(end):
                return start, end
        return None

    def _find_fuzzy(self, phrase: str) -> Span | None:
        needle, _ = self._fold(phrase)
        text, offsets = self._folded
        if min(len(needle), len(text)) < MIN_FUZZY_LETTERS:
            return None
        match = fuzz.partial_ratio_alignment(needle, text, score_cutoff=MIN_FUZZY_SCORE)
        if match is None:
            return None
        found = text[match.dest_start : match.dest_end]
        first = match.dest_start + found.startswith(" ")
        last = match.dest_end - 1 - found.endswith(" ")
        return self.whole_words(offsets[first], offsets[last] + 1)

    def _splits_word(self, offset: int) -> bool:
        return 0 < offset < len(self.post) and bool(INSIDE_WORD.match(self.post, offset))

    def whole_words(self, start: int, end: int) -> Span:
        while self._splits_word(start):
            start -= 1
        while self._splits_word(end):
            end += 1
        return start, end


def phrase_key(phrase: str) -> str:
    """Return a key that ignores case, white space and the way that an accent is stored."""
    return " ".join(unicodedata.normalize("NFC", phrase.casefold()).split())


def text_key(text: str) -> str:
    """Return a `phrase_key` that also takes curly quotes for straight ones."""
    return phrase_key(text if text.isascii() else text.translate(STRAIGHT_QUOTES))


def locate_all(post: str, phrases: list[str], *, fuzzy: bool) -> list[Span]:
    """Return the distinct spans of the phrases that can be found, in the order of the post."""
    finder = PhraseFinder(post)
    spans = sorted(span for phrase in phrases for span in finder.find(phrase, fuzzy=fuzzy))
    distinct: dict[str, Span] = {}
    for start, end in spans:
        distinct.setdefault(phrase_key(post[start:end]), (start, end))
    return list(distinct.values())


class Located(NamedTuple):
    """Where some phrases stand, in the order of the post, and how many of them are not in it."""

    spans: list[Span]
    unlocated: int


def locate_each(post: str, phrases: Iterable[str]) -> Located:
    """Locate each phrase at its first place. One that is listed again takes its next place, if any."""
    spans: set[Span] = set()
    unlocated = 0
    finder = PhraseFinder(post)
    # By phrase: where it was last found to end.
    ends: dict[str, int] = {}
    for phrase in phrases:
        if after := ends.get(key := phrase_key(phrase), 0):
            # Not fuzzy: with no further place, that would take text which is only alike.
            later = PhraseFinder(post[after:]).find(phrase, fuzzy=False)
            found = [(after + start, after + end) for start, end in later]
        else:
            found = finder.find(phrase, fuzzy=True)
            unlocated += not found
        spans.update(found)
        ends[key] = max((end for _, end in found), default=after)
    return Located(sorted(spans), unlocated)
