"""Recognising posts that riskfold has seen before, although their ids or their texts may have changed."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd

from riskfold.core.phrases import text_key
from riskfold.core.storage import digest

NO_MATCH = -1


def text_key_digest(post: str) -> str:
    """Return a digest that ignores letter case and white space, and does not show the post."""
    return digest(text_key(post))


def text_key_digests(posts: Iterable[str]) -> list[str]:
    return list(_text_key_digests(tuple(posts)))


# Planning asks several times for the labelled posts.
@lru_cache(maxsize=1)
def _text_key_digests(posts: tuple[str, ...]) -> list[str]:
    return list(map(text_key_digest, posts))


def identities(posts: pd.Series) -> pd.DataFrame:
    """Return each post's `row_id` and the digest of its `text`, which is None for a post that has none."""
    known = posts.dropna()
    texts = np.full(len(posts), None)
    texts[posts.notna()] = text_key_digests(known)
    return pd.DataFrame({"row_id": posts.index, "text": texts}, posts.index.rename(None))


def match_posts(known: pd.DataFrame, posts: pd.DataFrame, by_id: bool | pd.Series = False) -> np.ndarray:
    """Return each post's position among the `known` ones, or NO_MATCH. Both tables are `identities`.

    Posts are paired one to one: by id and text, then by text alone, and then by id alone where `by_id` holds.
    """
    found, is_free = np.full(len(posts), NO_MATCH), np.ones(len(known), bool)
    for keys, allowed in ((["row_id", "text"], True), (["text"], True), (["row_id"], by_id)):
        ours = _in_turn(posts, keys, (found == NO_MATCH) & np.asarray(allowed))
        pairs = ours.merge(_in_turn(known, keys, is_free), on=[*keys, "turn"], suffixes=("", " known"))
        found[pairs["position"]] = pairs["position known"]
        is_free[pairs["position known"]] = False
    return found


def _in_turn(posts: pd.DataFrame, keys: list[str], is_open: np.ndarray) -> pd.DataFrame:
    """Return these keys of the open rows, with each row's position and its turn among equal rows."""
    rows = posts[keys].astype(object).assign(position=np.arange(len(posts)))[is_open].dropna()
    return rows.assign(turn=rows.groupby(keys).cumcount())
