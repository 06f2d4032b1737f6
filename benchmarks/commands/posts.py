"""The real posts of the benchmark, from the folder of public data that docs/development.md describes."""

from pathlib import Path

import pandas as pd

from riskfold.core.codebook import load_codebook
from riskfold.data.corpus.read import read_posts

CODEBOOKS = Path(__file__).parents[2] / "workflow/codebooks"


def cssrs(data: Path) -> pd.DataFrame:
    """Return the 1,170 C-SSRS posts, with the columns `post`, `user` and `label`."""
    path = data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv"
    posts = read_posts(path, load_codebook("cssrs"), ["severity"]).frame
    return posts.rename(columns={"severity": "label"})[["post", "user", "label"]]


def gaur(data: Path) -> pd.DataFrame:
    """Return Gaur's 9,127 posts, each with its writer's label. They have ten times the text of `cssrs`."""
    codebook = load_codebook(str(CODEBOOKS / "gaur-users.yaml"))
    posts = read_posts(data / "gaur/500_Reddit_users_posts_labels.csv", codebook, ["risk"]).frame
    return posts.assign(label=posts.groupby("user")["risk"].transform("last"))[["post", "user", "label"]]


def goemotions(data: Path) -> pd.DataFrame:
    """Return the distinct training comments of GoEmotions, with their list of `emotions`."""
    codebook = load_codebook(str(CODEBOOKS / "goemotions.yaml"))
    posts = read_posts(data / "goemotions/train.tsv", codebook, ["emotions"]).frame
    return posts.drop_duplicates("post")[["post", "emotions"]]


def new_posts(data: Path, count: int) -> pd.DataFrame:
    """Return posts that no C-SSRS model has seen: a quarter are Gaur's, and the rest shorter comments."""
    long, short = gaur(data).sample(count // 4, random_state=0), goemotions(data)
    mixed = pd.concat([long, short.sample(count - len(long), random_state=0)])
    return mixed.sample(frac=1, random_state=0)[["post"]]
