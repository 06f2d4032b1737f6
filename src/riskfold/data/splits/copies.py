"""Finding copies of a post, which would leak between training and scoring."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
import pandas as pd
import regex

from riskfold.core.phrases import UNSPACED, text_key

# Stock phrases, such as "yes" or "how do you feel about that", are written anew by each writer. A text is one
# if it is very short, or if it is short and either it or each of its words is common.
VERY_SHORT_WORDS, SHORT_WORDS = 3, 7
# A common text is that of this many posts. A common word is also in this share of all posts.
COMMON_POSTS, COMMON_SHARE = 5, 0.01
# Characters beyond Unicode's first plane are rare, and a class that lists any is half as fast.
FIRST_PLANE = range(0x10000)


@cache
def _word_pattern() -> re.Pattern[str]:
    """Return the pattern of a word. In a script without spaces, each character counts as one."""
    # Spelt out as ranges for `re`, which finds words four times as fast as `regex`.
    runs = regex.findall(f"[{UNSPACED}]+", "".join(map(chr, FIRST_PLANE)))
    unspaced = "".join(f"{run[0]}-{run[-1]}" for run in runs)
    return re.compile(rf"[^\W{unspaced}]+|[{unspaced}]")


def copy_groups(posts: pd.Series) -> pd.Series:
    """Return a group number for each post that has a copy, exact or lightly reworded."""
    groups = pd.Series(_copy_groups(tuple(posts)), posts.index)
    return groups[(groups >= 0) & groups.duplicated(keep=False)]


# Planning asks several times: to draw the folds, to score them, and for the audit.
@lru_cache(maxsize=2)
def _copy_groups(posts: tuple[str, ...]) -> np.ndarray:
    """Return a group's number for each post, or -1 for a stock phrase."""
    from riskfold.data.splits.near_duplicates import near_duplicate_groups  # slow to import

    texts = [tuple(_word_pattern().findall(text_key(post))) for post in posts]
    counts = Counter(word for text in texts for word in set(text))
    common = {word for word, count in counts.items() if count >= max(COMMON_POSTS, COMMON_SHARE * len(texts))}
    # Sorted, so that the order of rows does not matter.
    distinct = sorted(
        text
        for text in set(texts)
        if len(text) > SHORT_WORDS or (len(text) > VERY_SHORT_WORDS and not common.issuperset(text))
    )
    group_of = dict(zip(distinct, near_duplicate_groups(distinct), strict=True))
    groups = pd.Series([group_of.get(text, -1) for text in texts], dtype=int)
    is_short = np.array([len(text) <= SHORT_WORDS for text in texts], bool)
    return groups.mask(is_short & (groups.groupby(groups).transform("size") >= COMMON_POSTS), -1).to_numpy()


def copies_across_folds(posts: pd.DataFrame) -> pd.Index:
    """Return the ids of the posts that have a copy in another fold."""
    groups = copy_groups(posts["post"])
    return groups.index[posts["fold"].loc[groups.index].groupby(groups).transform("nunique") > 1]


def copies_of(known: Iterable[pd.DataFrame], posts: pd.DataFrame) -> pd.Index:
    """Return the ids of those `posts` that are copies of any `known` post."""
    groups = copy_groups(pd.concat([frame["post"] for frame in (posts, *known)], ignore_index=True))
    is_ours = groups.index < len(posts)
    return posts.index[groups.index[is_ours & groups.isin(groups[~is_ours])]]
