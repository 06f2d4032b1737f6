"""Reading a file of new posts for a final system that has a task of users."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.data.corpus.read import read_posts
from riskfold.data.corpus.rows import Rows


def batches_of_users(path: Path, codebook: Codebook, columns: Mapping[str, str], size: int) -> Iterator[Rows]:
    """Read the whole file, as a user's posts can lie anywhere in it, and yield them in batches."""
    rows = read_posts(path, codebook, [], columns, by_user=True)
    for number, frame in enumerate(whole_users(rows.frame, size)):
        yield rows.batch(frame, is_first=number == 0)


def whole_users(posts: pd.DataFrame, size: int) -> Iterator[pd.DataFrame]:
    """Split posts into batches of about this size, with the users in the order of their first posts."""
    sizes = posts.groupby("user", sort=False).size()
    for _, batch in posts.groupby(posts["user"].map((sizes.cumsum() - sizes) // size)):
        yield batch
