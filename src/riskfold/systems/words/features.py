"""TF-IDF features, equal to those of scikit-learn's `TfidfVectorizer`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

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
            # Most terms occur once in a post, and then nothing changes.
            repeated = np.flatnonzero(counts.matrix.data > 1)
            counts.matrix.data[repeated] = 1 + np.log(counts.matrix.data[repeated])
        return counts

    def candidates(self, posts: Sequence[str]) -> Counts:
        """Return the training posts' frequencies of the terms that are not too common."""
        found = self.term_frequencies(posts)
        return found.take(np.flatnonzero(_posts_per_term(found) <= self.commonest_share * len(posts)))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A fitted vectoriser."""

    vectoriser: Vectoriser
    terms: pa.Array
    # Each term's inverse document frequency.
    idf: np.ndarray

    @classmethod
    def fit(cls, vectoriser: Vectoriser, training: Counts) -> Self:
        idf = np.log((training.matrix.shape[0] + 1) / (_posts_per_term(training) + 1)) + 1
        return cls(vectoriser, training.terms, idf)


class Block:
    """Some posts' features in one vocabulary: the frequencies times the IDF, scaled to a length of 1."""

    def __init__(self, vocabulary: Vocabulary, batch: "Batch") -> None:
        self._frequencies = batch.frequencies.matrix
        # For each of the posts' terms. One that the vocabulary lacks has an IDF of 0.
        columns = pc.index_in(batch.frequencies.terms, vocabulary.terms).fill_null(-1).to_numpy()
        self._columns, self._idf = columns, np.where(columns < 0, 0, vocabulary.idf[columns])
        lengths = np.sqrt(batch.squares @ self._idf**2)
        self._lengths = np.where(lengths > 0, lengths, 1)[:, None]

    def training_matrix(self) -> Any:
        """Return [posts, terms] for the posts that the vocabulary was fitted to."""
        matrix = self._frequencies.tocsr()
        matrix.data *= self._idf[matrix.indices]
        matrix.data /= np.repeat(self._lengths, np.diff(matrix.indptr))
        return matrix

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        """Multiply by [the vocabulary's terms, outputs], without building the features."""
        return self._frequencies @ (weights[self._columns] * self._idf[:, None]) / self._lengths


@dataclass
class Batch:
    """The part of some posts' features that is the same in every vocabulary."""

    frequencies: Counts

    @cached_property
    def squares(self) -> Any:
        matrix = self.frequencies.matrix
        return type(matrix)((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)


# All folds and tasks answer the same posts in turn, each with at most two vectorisers.
@lru_cache(maxsize=2)
def _batch(vectoriser: Vectoriser, posts: tuple[str, ...]) -> Batch:
    return Batch(vectoriser.term_frequencies(posts))


def linear_outputs(
    vocabularies: Sequence[Vocabulary], posts: Sequence[str], weights: np.ndarray
) -> np.ndarray:
    """Return the posts' features times `weights`, which is [the terms of all vocabularies, outputs]."""
    ends = np.cumsum([len(vocabulary.terms) for vocabulary in vocabularies])
    blocks = (Block(vocabulary, _batch(vocabulary.vectoriser, tuple(posts))) for vocabulary in vocabularies)
    products = [block @ part for block, part in zip(blocks, np.split(weights, ends[:-1]), strict=True)]
    return np.sum(products, axis=0)


def _posts_per_term(counts: Counts) -> np.ndarray:
    return np.diff(counts.matrix.indptr)
