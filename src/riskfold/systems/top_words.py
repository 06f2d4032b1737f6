"""The words that weighed most in a prediction, from any system with the trait `weighs_words`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskfold.systems.workspace import Posts, Scorer

TOP_WORDS, WEIGHT_DECIMALS = 5, 2
# Posts are weighed in batches of about this many characters, which bounds the memory.
BATCH_CHARACTERS = 300_000


class WeightedWord(NamedTuple):
    """A word of a post, and what it adds to a label's score."""

    word: str
    weight: float


# By row id and label. The strongest word comes first.
TopWords = dict[str, dict[str, list[WeightedWord]]]


def top_words(
    scorers: Mapping[str, Sequence[Scorer]], posts: Posts, directions: Mapping[str, pd.DataFrame]
) -> dict[str, TopWords]:
    """Return each task's top words, by the mean of the weights that the task's scorers give.

    A task's `directions` is [posts, labels]: 1 asks for the words that raise a label's score, -1 for those
    that lower it, and 0 for none.
    """
    found: dict[str, TopWords] = {task: {} for task in scorers}
    # Batches are the outer loop, so that all tasks and folds share a batch's counts.
    for batch in _batches(posts):
        for task, of_folds in scorers.items():
            weights = of_folds[0].word_weights(task, batch)
            for scorer in of_folds[1:]:
                weights += scorer.word_weights(task, batch).to_numpy()
            found[task] |= _strongest(weights / len(of_folds), directions[task].loc[list(batch)])
    return found


def _batches(posts: Posts) -> Iterator[Posts]:
    lengths = pd.Series({row_id: len(post) for row_id, post in posts.items()}, dtype=int)
    for _, batch in lengths.groupby(lengths.cumsum() // BATCH_CHARACTERS):
        yield {row_id: posts[row_id] for row_id in batch.index}


def _strongest(weights: pd.DataFrame, directions: pd.DataFrame) -> TopWords:
    row_ids, labels, signs = directions.index.tolist(), weights.columns.tolist(), directions.to_numpy()
    found: TopWords = {row_id: {} for row_id in row_ids}
    for post, label in np.argwhere(signs).tolist():
        found[row_ids[post]][labels[label]] = []
    post_of_row = directions.index.get_indexer(weights.index.get_level_values("row_id"))
    values, words = weights.to_numpy(), weights.index.get_level_values("word").to_numpy()
    strengths = values * signs[post_of_row]
    rows, columns = np.nonzero(strengths.round(WEIGHT_DECIMALS) > 0)
    candidates = pd.DataFrame(
        {
            "post": post_of_row[rows],
            "label": columns,
            "word": words[rows],
            "weight": values[rows, columns].round(WEIGHT_DECIMALS),
            # Rounded, so that the last digits of equal weights do not decide their order.
            "strength": strengths[rows, columns].round(9),
        }
    ).sort_values(["strength", "word"], ascending=[False, True])
    top = candidates.groupby(["post", "label"]).head(TOP_WORDS)
    for post, label, word, weight, _ in top.itertuples(index=False):
        found[row_ids[post]][labels[label]].append(WeightedWord(word, weight))
    return found
