"""This module rewords captions and notes for a study with a validation part, or without users.

Rules, combiners and warnings describe themselves for folds of users. A study may have neither.
"""

import re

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


def has_users(users: pd.Series) -> bool:
    """Return whether some posts share a user. With no user column, each post is its own user."""
    return not users.is_unique


def unit_of(*users: pd.Series) -> str:
    """Return the unit of splitting and resampling: "users" or "posts"."""
    return "users" if any(map(has_users, users)) else "posts"


def reworded(sentence: str, phrases: dict[str, str]) -> str:
    for pattern, replacement in phrases.items():
        sentence = re.sub(pattern, replacement, sentence)
    return sentence
