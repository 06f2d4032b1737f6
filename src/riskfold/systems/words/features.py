"""TF-IDF features, equal to those of scikit-learn's `TfidfVectorizer`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfold.systems.words.ngrams import Counts, Ngrams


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
        if self.sublinear:
            np.log(counts.matrix.data, out=counts.matrix.data)
            counts.matrix.data += 1
        return counts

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
    # Both are [posts, terms].
    frequencies: Any
    squares: Any


# All folds and tasks answer the same posts in turn, each with at most two vectorisers.
@lru_cache(maxsize=2)
def _batch(vectoriser: Vectoriser, posts: tuple[str, ...]) -> _Batch:
    terms, matrix = vectoriser.term_frequencies(posts)
    squares = type(matrix)((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
    return _Batch(terms, matrix, squares)


@dataclass(frozen=True)
class Vocabulary:
    """A fitted vectoriser. A post's features are its frequencies times the IDF, scaled to a length of 1."""

    vectoriser: Vectoriser
    terms: pa.Array
    # Each term's inverse document frequency.
    idf: np.ndarray

    def features_times(self, posts: Sequence[str], weights: np.ndarray) -> np.ndarray:
        """Multiply the posts' features by `weights`, which is [terms, outputs], without building them."""
        batch = _batch(self.vectoriser, tuple(posts))
        places = pc.index_in(self.terms, batch.terms).fill_null(-1).to_numpy()
        ours = np.flatnonzero(places >= 0)
        # Both go by the batch's terms. One that the vocabulary lacks has no weight.
        idf, weighted = np.zeros(len(batch.terms)), np.zeros((len(batch.terms), weights.shape[1]))
        idf[places[ours]] = self.idf[ours]
        weighted[places[ours]] = weights[ours] * self.idf[ours, None]
        lengths = np.sqrt(batch.squares @ idf**2)
        return batch.frequencies @ weighted / np.where(lengths > 0, lengths, 1)[:, None]
