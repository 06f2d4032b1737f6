"""Posts cut into the words that a reader sees, to which a model's n-grams are credited."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import pandas as pd


class PostWords:
    """A table with one row for each distinct word of each post. Letter case is ignored."""

    def __init__(self, posts: Sequence[str], split: Callable[[str], list[str]]) -> None:
        self.posts, self.split = posts, split
        # Each post's words, in the order of its text.
        self.in_order = [split(post.lower()) for post in posts]
        codes, names = pd.factorize(np.array(list(chain.from_iterable(self.in_order)), dtype=object))
        self._names = pd.Index(names, dtype=object)
        post_numbers = np.repeat(np.arange(len(posts)), list(map(len, self.in_order)))
        self._keys, self.row_of_occurrence = np.unique(post_numbers * len(names) + codes, return_inverse=True)
        self.post_of_row, self._code_of_row = np.divmod(self._keys, len(names) or 1)

    def __len__(self) -> int:
        return len(self._keys)

    def codes(self, words: Sequence[str]) -> np.ndarray:
        return self._names.get_indexer(pd.Index(words, dtype=object))

    def rows(self, post_numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the row of each pair of a post and one of its words."""
        return np.searchsorted(self._keys, post_numbers.astype(np.int64) * len(self._names) + codes)

    def index(self, row_ids: Sequence[str]) -> pd.MultiIndex:
        """Return each row's post id and word."""
        levels, codes = [row_ids, self._names], [self.post_of_row, self._code_of_row]
        return pd.MultiIndex(levels, codes, names=["row_id", "word"], verify_integrity=False)
