"""This module rewords captions and notes for a study's split, and for its users.

Rules, combiners and warnings describe themselves for folds of users. A study may have neither. They and the
tables also count posts, where a task of users counts those.
"""

import re
from collections.abc import Iterable

import pandas as pd

# Whole phrases, so that a label or a system's name with one of these words in it stays as it is.
WITH_A_VALIDATION_PART = {
    r"\bout-of-fold\b": "validation",
    r"\bout of fold\b": "on the validation part",
    r"\bof the fold that held it out\b": "that its model gave",
    r"\bthe training folds\b": "the other slices",
    r"\b(each|other|all) fold(?=s?\b)": r"\1 slice",
    r"\bin fold(?=s? \d)": "in slice",
    r"(?<=\d )fold\(s\)": "slice(s)",
}
WITHOUT_USERS = {
    r"if users are independent and none posts far more than these": "if posts are independent",
    r"(?<=\d posts) of \d+ users": "",
    r"(?<=\d )users, and more if some have many such posts": "such posts",
}
PRONOUNS = {
    r"(?<=post gets )its\b": "their",
    r"(?<=post is high risk if )it has(.*) its answer": r"they have\1 their answer",
}
# These are about posts even in a task of users.
ALWAYS_OF_POSTS = (
    "posts read",
    "per post",
    "per million posts",
    "posts, users",
    "ignores the post",
    "ignore the post",
)


def has_users(users: pd.Series) -> bool:
    """Return whether some posts share a user. With no user column, each post is its own user."""
    return not users.is_unique


def unit_of(*users: pd.Series) -> str:
    """Return the unit of splitting and resampling: "users" or "posts"."""
    return "users" if any(map(has_users, users)) else "posts"


def of_users(text: str, kept: Iterable[str]) -> str:
    """Reword a text that counts posts for a task of users. The `kept` names and notes stay as they are."""
    pieces = sorted((piece for piece in (*kept, *ALWAYS_OF_POSTS) if "post" in piece), key=len, reverse=True)
    pattern = rf"({'|'.join(map(re.escape, pieces))})|\b([Pp])ost(?=s?\b)"
    nouns = {"P": "User", "p": "user"}
    return re.sub(
        pattern, lambda found: found[1] or nouns[found[2]], reworded(text, WITHOUT_USERS | PRONOUNS)
    )


def reworded(sentence: str, phrases: dict[str, str]) -> str:
    for pattern, replacement in phrases.items():
        sentence = re.sub(pattern, replacement, sentence)
    return sentence
