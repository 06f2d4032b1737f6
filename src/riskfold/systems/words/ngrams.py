"""Counts of n-grams, equal to those of scikit-learn's `CountVectorizer`, with no loop over the n-grams."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()


class Counts(NamedTuple):
    """How often each term occurs in each text."""

    # In alphabetical order, so that a text's sums do not depend on the texts beside it.
    terms: pa.Array
    # Sparse by column: [texts, terms].
    matrix: Any

    @property
    def texts_per_term(self) -> np.ndarray:
        return np.diff(self.matrix.indptr)

    def take(self, columns: np.ndarray) -> "Counts":
        return Counts(self.terms.take(columns), self.matrix[:, columns])


class Ngrams(ABC):
    """A way to cut posts into terms. Letter case is ignored."""

    @abstractmethod
    def count(self, posts: Sequence[str]) -> Counts: ...


@dataclass(frozen=True)
class WordNgrams(Ngrams):
    """Runs of up to `longest` tokens."""

    tokenise: Callable[[str], list[str]]
    longest: int = 1

    def count(self, posts: Sequence[str]) -> Counts:
        return _count([self.tokenise(post.lower()) for post in posts], range(1, self.longest + 1), " ")


@dataclass(frozen=True)
class CharacterNgrams(Ngrams):
    """Runs of 2 to `longest` characters within a word and the spaces around it."""

    longest: int

    def count(self, posts: Sequence[str]) -> Counts:
        # Each distinct word is cut up once.
        words = WordNgrams(str.split).count(posts)
        padded = [list(f" {word} ") for word in words.terms.to_pylist()]
        of_words = _count(padded, range(2, self.longest + 1), "")
        return Counts(of_words.terms, words.matrix @ of_words.matrix)


def _count(texts: Sequence[list[str]], lengths: range, separator: str) -> Counts:
    """Count the runs of tokens that have these lengths. Each is numbered from the run one token shorter."""
    from scipy.sparse import csc_array

    nested = pa.array(texts, pa.large_list(TEXT))
    encoded = nested.values.dictionary_encode()
    tokens, token_names = encoded.indices.to_numpy().astype(np.int64), encoded.dictionary
    text_of = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(nested.offsets))
    text_ends = nested.offsets.to_numpy()[1:][text_of]

    starts, ngrams, names = np.arange(len(tokens)), tokens, token_names
    terms, matrix_rows, matrix_columns = list[pa.Array](), [], []
    for length in range(1, lengths.stop):
        if length > 1:
            fits = starts + length <= text_ends[starts]
            starts = starts[fits]
            ngrams, pairs = pd.factorize(ngrams[fits] * len(token_names) + tokens[starts + length - 1])
            shorter, last = np.divmod(pairs, len(token_names))
            names = pc.binary_join_element_wise(
                names.take(shorter), token_names.take(last), pa.scalar(separator, TEXT)
            )
        if length in lengths:
            matrix_rows.append(text_of[starts])
            matrix_columns.append(ngrams + sum(map(len, terms)))
            terms.append(names)

    rows, columns, unsorted = np.hstack(matrix_rows), np.hstack(matrix_columns), pa.concat_arrays(terms)
    order = pc.sort_indices(unsorted).to_numpy()
    places = order.argsort().astype(np.int32)
    matrix = csc_array((np.ones(len(rows)), (rows, places[columns])), shape=(len(texts), len(order)))
    return Counts(unsorted.take(order), matrix)
