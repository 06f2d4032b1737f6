"""This module has the helpers that word captions and notes, and that suit them to a study's split and users.

Rules, combiners and warnings describe themselves for folds of users. A study may have neither. They and the
tables also count posts, where a task of users counts those.
"""

import re
from collections.abc import Iterable

import pandas as pd

# Whole phrases, so that a label or a system's name with one of these words in it stays as it is.
WITH_A_VALIDATION_PART = {
    r"\bnested cross-validation\b": "cross-validation within the validation set",
    r"\bout-of-fold\b": "validation",
    r"\b(each|other|all) fold(?=s?\b)": r"\1 slice",
    r"\bin fold(?=s? \d)": "in slice",
    r"\b(in \d+) fold(?=s?,)": r"\1 slice",
}
WITHOUT_USERS = {
    r"that users are independent, and that no new user is far more active": "that posts are independent",
    r"(?<=\d posts) of \d+ users": "",
    r"(?<=\d )users with such posts": "such posts",
    r", adjusted for clustering": "",
}
# These stay as they are, even in a task of users.
ALWAYS_OF_POSTS = (
    "post hoc",
    "posts read",
    "per post",
    "per million posts",
    "posts, users",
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
    return re.sub(pattern, lambda found: found[1] or nouns[found[2]], reworded(text, WITHOUT_USERS))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(words: Iterable[str], last: str = "and") -> str:
    """Join the words as in `a, b and c`."""
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def quoted(names: Iterable[str], last: str = "and") -> str:
    """List names that a study's author chose, which could otherwise be read as words of the sentence."""
    return listing((f"“{name}”" for name in names), last)


def about_task(task: str, sentence: str) -> str:
    return f"For {task}, {sentence[0].lower()}{sentence[1:]}"


def reworded(sentence: str, phrases: dict[str, str]) -> str:
    for pattern, replacement in phrases.items():
        sentence = re.sub(pattern, replacement, sentence)
    return sentence
