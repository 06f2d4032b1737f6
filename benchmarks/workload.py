"""The benchmarks' invented posts."""

import math
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.gpu_check.posts import InventedPost, cup_lengths, invent_posts

# The recorded figures depend on this text.
SAMPLE_POSTS = Path(__file__).parents[1] / "tests/samples/labelled.csv"


def sample_posts(lengths: list[int], codebook: Codebook, seed: int = 0) -> list[InventedPost]:
    return invent_posts(lengths, codebook, seed, list(pd.read_csv(SAMPLE_POSTS)["post"]))


def training_posts(codebook: Codebook, example_count: int, task_count: int) -> list[InventedPost]:
    """Return as many posts as give so many examples, with one for each task."""
    return sample_posts(cup_lengths(math.ceil(example_count / task_count)), codebook)
