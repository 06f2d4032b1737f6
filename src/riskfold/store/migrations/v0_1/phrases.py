"""Version 0.1 placed some gold phrases inside a word, and so taught a model the wrong words."""

import unicodedata
from collections.abc import Sequence

import regex

from riskfold.core.phrases import LETTER, MARK, PhraseFinder

# Only these characters were treated otherwise.
AFFECTED_CHARACTERS = regex.compile(rf"{MARK}|[{LETTER}--[\x00-\u0dff]]", regex.V1)


class _ReleasedFinder(PhraseFinder):
    """The finder of 0.1, which took vowel signs for spaces, and knew no word beyond U+0E00."""

    def _is_mark(self, char: str) -> bool:
        return bool(unicodedata.combining(char))

    def _splits_word(self, offset: int) -> bool:
        around = self.post[offset - 1 : offset + 1] if offset > 0 else ""
        return len(around) == 2 and around.isalnum() and max(around) < "\u0e00"


def was_found_elsewhere(post: str, phrases: Sequence[str]) -> bool:
    """Return whether 0.1 found any of these gold phrases at another place."""
    if not AFFECTED_CHARACTERS.search(post + "".join(phrases)):
        return False
    now, then = PhraseFinder(post), _ReleasedFinder(post)
    return any(now.find(phrase, fuzzy=True) != then.find(phrase, fuzzy=True) for phrase in phrases)
