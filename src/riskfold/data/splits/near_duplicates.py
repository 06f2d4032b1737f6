"""Grouping texts that are equal but for small changes.

Comparing all pairs of 200,000 posts would take hours. MinHash (Broder, 1997) proposes the pairs that may be
alike, and only those are compared. It can miss a pair, but never links two texts that are not alike.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

# Jaccard's index: of the pairs of adjacent words that either text has, the share that both have.
SIMILARITY, STRICT_SIMILARITY = 0.5, 0.75
# Texts with fewer pairs are alike by chance, and so must meet the strict index.
FEWEST_PAIRS = 7
# So must the texts of a longer chain, which a shared template has linked.
LONGEST_CHAIN = 20
# Two texts are proposed if all hashes of any band agree. At an index of 0.5, that misses 1 pair in 800.
BANDS, HASHES_PER_BAND = 50, 3


def near_duplicate_groups(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """Return a group number for each text of two words or more. Copies of copies form one group."""
    if not texts:
        return np.array([], int)
    pairs, hashes = _word_pairs(texts)
    is_short = np.diff(pairs.indptr) < FEWEST_PAIRS
    groups = _linked_rows(pairs, hashes, np.where(is_short, STRICT_SIMILARITY, SIMILARITY))
    if len(chained := np.flatnonzero(np.bincount(groups)[groups] > LONGEST_CHAIN)):
        strict = np.full(len(chained), STRICT_SIMILARITY)
        groups[chained] = len(texts) + _linked_rows(pairs[chained], hashes, strict)
    return groups


def _word_pairs(texts: Sequence[Sequence[str]]) -> tuple[csr_array, np.ndarray]:
    """Return a 0/1 matrix of [texts, pairs of adjacent words], and each pair's hash."""
    words = pd.util.hash_array(np.array(list(chain.from_iterable(texts)), object))
    rows = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    is_pair = rows[:-1] == rows[1:]
    columns, hashes = pd.factorize((pd.util.hash_array(words[:-1]) ^ words[1:])[is_pair])
    counts = csr_array((np.ones(len(columns), np.float32), (rows[1:][is_pair], columns)))
    return counts.sign(), hashes.astype(np.uint32)


def _linked_rows(pairs: csr_array, hashes: np.ndarray, least_similarity: np.ndarray) -> np.ndarray:
    """Return a group number for each row. Two rows must reach the higher of their `least_similarity`."""
    count, sizes = pairs.shape[0], np.diff(pairs.indptr)
    groups = np.arange(count)
    for first, second in _proposed_pairs(hashes[pairs.indices], pairs.indptr[:-1]):
        apart = groups[first] != groups[second]
        first, second = first[apart], second[apart]
        if not len(first):
            continue
        shared = pairs[first].multiply(pairs[second]).sum(axis=1)
        needed = np.maximum(least_similarity[first], least_similarity[second])
        alike = shared >= needed * (sizes[first] + sizes[second] - shared)
        links = csr_array((shared[alike], (groups[first[alike]], groups[second[alike]])), (count, count))
        groups = connected_components(links, directed=False)[1][groups]
    return groups


def _proposed_pairs(features: np.ndarray, starts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, per band, the rows whose hashes agree. Each meets only the next, so that copies cost little."""
    odd_factors = pd.util.hash_array(np.arange(1, BANDS * HASHES_PER_BAND + 1)).astype(np.uint32) | 1
    previous = np.zeros((1, len(starts)), np.uint32)
    for band in odd_factors.reshape(BANDS, HASHES_PER_BAND):
        hashes = np.array([np.minimum.reduceat(features * factor, starts) for factor in band])
        # Among rows that agree, the band before brings the most alike ones next to each other.
        order = np.lexsort([*previous, *hashes])
        agree = (hashes[:, order[:-1]] == hashes[:, order[1:]]).all(axis=0)
        yield order[:-1][agree], order[1:][agree]
        previous = hashes
