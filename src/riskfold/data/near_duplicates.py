"""Posts that are copies of each other, with small changes.

Comparing all pairs of 200,000 posts would take hours. MinHash (Broder, 1997) proposes the pairs that may be
alike, and only those are compared. It can miss a pair, but never links two posts that are not alike.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils import murmurhash3_32

# Changing any of these draws other folds for the studies that keep near-duplicates together.
# Jaccard's index: of the pairs of adjacent words that either post has, the share that both have.
MIN_SIMILARITY = 0.5
# Shorter posts are alike by chance, and would chain many writers into one group.
MIN_WORD_PAIRS = 7
# Two posts are proposed if all hashes of any band agree. At the threshold, that misses 1 pair in 800.
BANDS, HASHES_PER_BAND = 50, 3
# In Thai, Japanese and Chinese, which are written without spaces, each character counts as a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = rf"[^\W{UNSPACED}]+|[{UNSPACED}]"


# Planning asks twice: for the folds' digest, and to draw them.
@lru_cache(maxsize=1)
def near_duplicate_groups(texts: tuple[str, ...]) -> dict[str, str]:
    """For each text, the alphabetically first of those that a chain of near-duplicates links it with."""
    distinct = sorted(set(texts))
    vectoriser = HashingVectorizer(
        token_pattern=WORD, ngram_range=(2, 2), n_features=2**31 - 1, binary=True, norm=None, dtype=np.float32
    )
    word_pairs = csr_array(vectoriser.transform(distinct))
    long_enough = np.flatnonzero(np.diff(word_pairs.indptr) >= MIN_WORD_PAIRS)
    groups = {text: text for text in distinct}
    if len(long_enough):
        first_texts: dict[int, str] = {}
        for index, group in zip(long_enough, _linked_rows(word_pairs[long_enough]), strict=True):
            groups[distinct[index]] = first_texts.setdefault(group, distinct[index])
    return groups


def _linked_rows(word_pairs: csr_array) -> np.ndarray:
    """A group's number for each row."""
    count, sizes = word_pairs.shape[0], np.diff(word_pairs.indptr)
    groups = np.arange(count)
    for first, second in _proposed_pairs(word_pairs):
        apart = groups[first] != groups[second]
        first, second = first[apart], second[apart]
        shared = word_pairs[first].multiply(word_pairs[second]).sum(axis=1)
        alike = shared >= MIN_SIMILARITY * (sizes[first] + sizes[second] - shared)
        links = csr_array((shared[alike], (groups[first[alike]], groups[second[alike]])), (count, count))
        groups = connected_components(links, directed=False)[1][groups]
    return groups


def _proposed_pairs(word_pairs: csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Per band: rows whose hashes agree. Each meets only the next, so that many copies cost little."""
    features, starts = word_pairs.indices.astype(np.uint32), word_pairs.indptr[:-1]

    def least_hashes(number: int) -> np.ndarray:
        odd_factor = np.uint32(murmurhash3_32(number, positive=True) | 1)
        return np.minimum.reduceat(features * odd_factor, starts)

    previous = np.zeros((1, len(starts)), np.uint32)
    for band in range(BANDS):
        hashes = np.array([least_hashes(band * HASHES_PER_BAND + one) for one in range(HASHES_PER_BAND)])
        # Among rows that agree, the band before brings the most alike ones next to each other.
        order = np.lexsort([*previous, *hashes])
        agree = (hashes[:, order[:-1]] == hashes[:, order[1:]]).all(axis=0)
        yield order[:-1][agree], order[1:][agree]
        previous = hashes
