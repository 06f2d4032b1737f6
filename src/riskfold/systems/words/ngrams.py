"""Counts of n-grams, equal to those of scikit-learn's `CountVectorizer`, with no loop over the n-grams."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfold.systems.words.post_words import PostWords

TEXT = pa.large_string()
# The owner of the spaces around a word.
NO_OWNER = -1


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

    @abstractmethod
    def count_by_word(self, words: PostWords) -> Counts:
        """Share out each occurrence of a term among the words that it covers: [rows of `words`, terms]."""


@dataclass(frozen=True)
class WordNgrams(Ngrams):
    """Runs of up to `longest` tokens."""

    tokenise: Callable[[str], list[str]]
    longest: int = 1

    def count(self, posts: Sequence[str]) -> Counts:
        return _count([self.tokenise(post.lower()) for post in posts], range(1, self.longest + 1), " ")

    def count_by_word(self, words: PostWords) -> Counts:
        tokens_of = {word: self._tokens_of(word) for word in set(chain.from_iterable(words.in_order))}
        texts = [[token for word in post for token in tokens_of[word]] for post in words.in_order]
        sizes = [len(tokens_of[word]) for post in words.in_order for word in post]
        owners = np.repeat(words.row_of_occurrence, sizes)
        return _count_by_owner(texts, range(1, self.longest + 1), " ", owners, len(words))

    def _tokens_of(self, word: str) -> list[str]:
        # A word that is a token itself, such as a pair of Chinese characters, is not cut again.
        return [word] if word in (tokens := self.tokenise(word)) else tokens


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

    def count_by_word(self, words: PostWords) -> Counts:
        from scipy.sparse import csr_array

        # A chunk is the text between two spaces. Its pieces are words, as "tired" and "," are of "tired,".
        chunks = WordNgrams(str.split).count(words.posts)
        padded, owners, pieces, chunk_of_piece = [], [], list[str](), []
        for number, chunk in enumerate(chunks.terms.to_pylist()):
            padded.append(list(f" {chunk} "))
            owners.append(NO_OWNER)
            for piece in words.split(chunk):
                owners += [len(pieces)] * len(piece)
                pieces.append(piece)
                chunk_of_piece.append(number)
            owners.append(NO_OWNER)
        lengths = range(2, self.longest + 1)
        of_pieces = _count_by_owner(padded, lengths, "", np.array(owners, int), len(pieces))
        held = chunks.matrix[:, chunk_of_piece].tocoo()
        rows = words.rows(held.row, words.codes(pieces)[held.col])
        pieces_of_words = csr_array((held.data, (rows, held.col)), shape=(len(words), len(pieces)))
        return Counts(of_pieces.terms, pieces_of_words @ of_pieces.matrix)


class _Runs(NamedTuple):
    """Where the runs of one length occur."""

    length: int
    # For each occurrence: its text, its first token among those of all texts, and its term.
    texts: np.ndarray
    starts: np.ndarray
    terms: np.ndarray


def _count(texts: Sequence[list[str]], lengths: range, separator: str) -> Counts:
    """Count the runs of tokens that have these lengths."""
    from scipy.sparse import csc_array

    terms, found = _find_runs(texts, lengths, separator)
    rows, columns = np.hstack([runs.texts for runs in found]), np.hstack([runs.terms for runs in found])
    return Counts(terms, csc_array((np.ones(len(rows)), (rows, columns)), shape=(len(texts), len(terms))))


def _count_by_owner(
    texts: Sequence[list[str]], lengths: range, separator: str, owners: np.ndarray, owner_count: int
) -> Counts:
    """Give each token's owner an equal share of every run that holds the token: [owners, terms]."""
    from scipy.sparse import csc_array

    terms, found = _find_runs(texts, lengths, separator)
    matrix = csc_array((owner_count, len(terms)))
    for runs in found:
        covered = owners[runs.starts[:, None] + np.arange(runs.length)]
        occurrences, places = np.nonzero(covered != NO_OWNER)
        shares = 1 / np.bincount(occurrences)[occurrences]
        matrix += csc_array((shares, (covered[occurrences, places], runs.terms[occurrences])), matrix.shape)
    return Counts(terms, matrix)


def _find_runs(texts: Sequence[list[str]], lengths: range, separator: str) -> tuple[pa.Array, list[_Runs]]:
    """Return the sorted terms and their occurrences. A run is numbered from the run one token shorter."""
    nested = pa.array(texts, pa.large_list(TEXT))
    encoded = nested.values.dictionary_encode()
    tokens, token_names = encoded.indices.to_numpy().astype(np.int64), encoded.dictionary
    text_of = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(nested.offsets))
    text_ends = nested.offsets.to_numpy()[1:][text_of]

    starts, ngrams, names = np.arange(len(tokens)), tokens, token_names
    terms, found = list[pa.Array](), []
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
            found.append(_Runs(length, text_of[starts], starts, ngrams + sum(map(len, terms))))
            terms.append(names)

    unsorted = pa.concat_arrays(terms)
    order = pc.sort_indices(unsorted).to_numpy()
    places = order.argsort().astype(np.int32)
    return unsorted.take(order), [runs._replace(terms=places[runs.terms]) for runs in found]
