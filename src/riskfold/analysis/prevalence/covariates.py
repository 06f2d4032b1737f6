"""The covariates of a post that need no label: its length, its words, and a model's probabilities.

Each covariate is a yes or no, so that its mean over some posts is a share.
"""

from collections import Counter

import numpy as np
import pandas as pd
import regex

from riskfold.core.phrases import UNSPACED

LENGTH_QUANTILES = np.arange(1, 10) / 10
COMMON_WORDS = 100
PROBABILITY_CUTOFFS = (0.1, 0.3, 0.7, 0.9)
# A word, or any other character: a question mark says much about a post.
TOKEN = regex.compile(rf"[\w--[{UNSPACED}]]+|\S", regex.V1)


class TextCovariates:
    """Indicators of a post's length over each decile of the labelled posts, and of their top words."""

    def __init__(self, labelled: pd.Series) -> None:
        self._lengths = np.quantile(labelled.str.len(), LENGTH_QUANTILES)
        posts_with = Counter(word for text in labelled for word in _tokens(text))
        self._words = sorted(posts_with, key=lambda word: (-posts_with[word], word))[:COMMON_WORDS]

    def of(self, texts: pd.Series) -> pd.DataFrame:
        """Return [posts, covariates]. They are numbered, so that no stored table names a word of a post."""
        longer = texts.str.len().to_numpy()[:, None] > self._lengths
        has_word = [[word in tokens for word in self._words] for tokens in map(_tokens, texts)]
        return pd.DataFrame(np.hstack([longer, has_word]), texts.index).add_prefix("text covariate ")


def _tokens(text: str) -> set[str]:
    return set(TOKEN.findall(text.casefold()))
