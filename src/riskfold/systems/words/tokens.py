"""TF-IDF's tokens. A stored vocabulary holds them, so changing them changes what a bundle answers.

The usual patterns take a whole clause of Chinese for one word, and cut a Hindi word at each vowel sign. So a
study with such scripts has patterns of its own.
"""

import re
from collections.abc import Collection
from itertools import pairwise

import regex

from riskfold.core.phrases import MARK, UNSPACED, UNSPACED_WORD

# The usual patterns.
spaced_words_and_symbols = re.compile(r"\w+|\S").findall
long_words = re.compile(r"\b\w\w+\b").findall
# Words as a reader sees them: the same tokens, but "can't" stays whole. No vocabulary holds these.
spaced_whole_words = re.compile(r"\w+(?:['’]\w+)*|\S").findall

# Fewer such posts are strays, such as a quoted name, and must not change an English study's results.
FEWEST_POSTS, SMALLEST_SHARE = 5, 0.01

# One character alone can be part of an emoticon.
MISREAD = regex.compile(rf"[{UNSPACED}]{{2}}|\p{{L}}{MARK}", regex.V1)
SPACED_LETTER = rf"[[\p{{L}}\p{{N}}_]--[{UNSPACED}]]"
# Indic scripts also put zero-width joiners inside words.
WORD_PART = rf"(?:\p{{Join_Control}}*{SPACED_LETTER}|\p{{Join_Control}}*{MARK})"
SPACED_WORD = rf"{SPACED_LETTER}{WORD_PART}*"
TOKEN = regex.compile(rf"{SPACED_WORD}|[{UNSPACED}]{MARK}*|\S", regex.V1)
whole_words = regex.compile(rf"{SPACED_WORD}(?:['’]{SPACED_WORD})+|{TOKEN.pattern}", regex.V1).findall
LONG_WORD = regex.compile(rf"{SPACED_LETTER}{WORD_PART}+", regex.V1)
UNSPACED_RUN = regex.compile(rf"(?:[{UNSPACED}]{MARK}*)+", regex.V1)


def needs_script_tokens(posts: Collection[str]) -> bool:
    """Return whether enough of these posts have text without spaces, or letters with combining marks."""
    misread = sum(not post.isascii() and bool(MISREAD.search(post)) for post in posts)
    return misread >= max(FEWEST_POSTS, SMALLEST_SHARE * len(posts))


def words_and_symbols(text: str) -> list[str]:
    """Split text into words and symbols. In a script without spaces, a character with its marks is a word."""
    return TOKEN.findall(text)


def words_and_character_pairs(text: str) -> list[str]:
    """Return words of two characters or more, and the character 1-2-grams of scripts without spaces."""
    tokens = LONG_WORD.findall(text)
    for run in UNSPACED_RUN.findall(text):
        characters = UNSPACED_WORD.findall(run)
        tokens += [*characters, *map("".join, pairwise(characters))]
    return tokens
