"""TF-IDF features, equal to those of scikit-learn's `TfidfVectorizer`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfold.systems.words.ngrams import Counts, Ngrams
from riskfold.systems.words.post_words import PostWords


@dataclass(frozen=True)
class Vectoriser:
    """One block of features, before it has a vocabulary."""

    ngrams: Ngrams
    # Whether a count becomes 1 plus its logarithm.
    sublinear: bool = False
    # A term that more of the training posts hold is left out.
    commonest_share: float = 1.0

    def term_frequencies(self, posts: Sequence[str]) -> Counts:
        counts = self.ngrams.count(posts)
        self.to_frequencies(counts.matrix.data)
        return counts

    def to_frequencies(self, counts: np.ndarray) -> None:
        """Turn counts into term frequencies, in place."""
        if self.sublinear:
            np.log(counts, out=counts)
            counts += 1

    def candidates(self, posts: Sequence[str]) -> Counts:
        """Return the training posts' frequencies of the terms that are not too common."""
        found = self.term_frequencies(posts)
        return found.take(np.flatnonzero(found.texts_per_term <= self.commonest_share * len(posts)))

    def fit(self, training: Counts) -> tuple["Vocabulary", Any]:
        """Return the vocabulary of these frequencies, and their features as [posts, terms]."""
        from sklearn.feature_extraction.text import TfidfTransformer

        weighting = TfidfTransformer()
        features = weighting.fit_transform(training.matrix.tocsr())
        return Vocabulary(self, training.terms, weighting.idf_), features


class _Batch(NamedTuple):
    """The part of some posts' features that is the same in every vocabulary."""

    terms: pa.Array
    # [posts, terms], or [rows of a `PostWords`, terms].
    frequencies: Any
    # The squared frequencies, as [posts, terms].
    squares: Any


# All folds and tasks answer the same posts in turn, each with at most two vectorisers.
@lru_cache(maxsize=2)
def _batch(vectoriser: Vectoriser, posts: tuple[str, ...]) -> _Batch:
    terms, matrix = vectoriser.term_frequencies(posts)
    squares = type(matrix)((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
    return _Batch(terms, matrix, squares)


@lru_cache(maxsize=2)
def _batch_by_word(vectoriser: Vectoriser, words: PostWords) -> _Batch:
    """Share out each post's term frequencies among its words, in proportion to their counts."""
    from scipy.sparse import csr_array

    terms, by_word = vectoriser.ngrams.count_by_word(words)
    shares = by_word.tocoo()
    cells, distinct = pd.factorize(words.post_of_row[shares.row] * len(terms) + shares.col)
    counts = np.bincount(cells, shares.data).astype(float)
    frequencies = counts.copy()
    vectoriser.to_frequencies(frequencies)
    shares.data *= (frequencies / counts)[cells]
    squares = csr_array((frequencies**2, np.divmod(distinct, len(terms))), (len(words.posts), len(terms)))
    return _Batch(terms, shares.tocsr(), squares)


@dataclass(frozen=True)
class Vocabulary:
    """A fitted vectoriser. A post's features are its frequencies times the IDF, scaled to a length of 1."""

    vectoriser: Vectoriser
    terms: pa.Array
    # Each term's inverse document frequency.
    idf: np.ndarray

    def features_times(self, posts: Sequence[str], weights: np.ndarray) -> np.ndarray:
        """Multiply the posts' features by `weights`, which is [terms, outputs], without building them."""
        products, lengths = self._unscaled(_batch(self.vectoriser, tuple(posts)), weights)
        return products / lengths

    def features_times_by_word(self, words: PostWords, weights: np.ndarray) -> np.ndarray:
        """Return each word's part of `features_times`. The parts of a post add up to the whole."""
        products, lengths = self._unscaled(_batch_by_word(self.vectoriser, words), weights)
        return products / lengths[words.post_of_row]

    def _unscaled(self, batch: _Batch, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the products before the features are scaled, and the length of each post's features."""
        places = pc.index_in(self.terms, batch.terms).fill_null(-1).to_numpy()
        ours = np.flatnonzero(places >= 0)
        # Both go by the batch's terms. One that the vocabulary lacks has no weight.
        idf, weighted = np.zeros(len(batch.terms)), np.zeros((len(batch.terms), weights.shape[1]))
        idf[places[ours]] = self.idf[ours]
        weighted[places[ours]] = weights[ours] * self.idf[ours, None]
        lengths = np.sqrt(batch.squares @ idf**2)
        return batch.frequencies @ weighted, np.where(lengths > 0, lengths, 1)[:, None]
