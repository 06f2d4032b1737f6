"""Where a name may break across the lines of a page."""

import re

from markupsafe import Markup, escape

# A word of at most so many letters fits beside a column of scores on a phone.
MAX_UNBROKEN_LETTERS = 18


def whole_words(text: str) -> Markup:
    """Return a text as HTML whose words stay whole. Only a long name can break, after _, - or /."""
    return Markup().join(map(_word, re.split(r"(\s+)", text)))


def _word(word: str) -> Markup:
    is_long = len(word) > MAX_UNBROKEN_LETTERS
    if is_long and len(parts := re.split(r"(?<=[_/])(?=.)", word)) > 1:
        return Markup("<wbr>").join(map(_word, parts))
    # Browsers break after any hyphen, which suits "3-fold" but not "qwen2.5-7b_all".
    if not is_long and "-" in word and re.search(r"_|[A-Za-z].*\d", word):
        return Markup('<span class="unbroken">{}</span>').format(word)
    return escape(word)
