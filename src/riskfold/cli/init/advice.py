"""Which model a draft proposes for a file of its size, and about what that will cost."""

from dataclasses import dataclass

import pandas as pd

from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.plan.forecast.model_facts import ROUGH_TOKEN
from riskfold.systems.heads.recipe import RECIPE

# Probes have led in every study of fewer posts. With so many, heads reached their scores on EPITOME.
FEW_POSTS = 2000
# Measured on one CPU core in float32, with the two backbones of the template.
READING_TOKENS_PER_SECOND, TRAINING_TOKENS_PER_SECOND = 75, 200
STATEMENT_TOKENS, STATE_BYTES = 13, 6148


@dataclass(frozen=True)
class Advice:
    """The models that a draft names, switched off, and a sentence on each."""

    reads: bool
    trains: bool
    sentences: list[str]


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds / 60))} min" if seconds < 5400 else f"{seconds / 3600:,.0f} hours"


def advise(posts: pd.Series, codebook: Codebook, folds: int) -> Advice:
    """`folds` is 1 in a study with a validation part."""
    tasks = codebook.tasks.values()
    labels = sum(len(task.labels) for task in tasks if isinstance(task, LabelledTask))
    reads = bool(labels) and len(posts) < FEW_POSTS
    trains = not reads or not all(isinstance(task, LabelledTask) for task in tasks)
    tokens, sentences = posts.str.count(ROUGH_TOKEN).sum(), []
    if reads:
        read = labels * (tokens + STATEMENT_TOKENS * len(posts))
        sentences.append(
            f"With under {FEW_POSTS:,} posts, a probe scored best in our trials. "
            "It downloads 0.9 GB, reads about "
            f"{read:,} tokens once ({_duration(read / READING_TOKENS_PER_SECOND)} on one CPU core), and "
            f"stores {labels * len(posts) * STATE_BYTES / 2**20:,.0f} MB. It needs each label's definition."
        )
    if trains:
        trained = RECIPE.epochs * tokens * max(1, folds - 1)
        purpose = "To quote short phrases" if reads or not labels else f"From {FEW_POSTS:,} posts on"
        sentences.append(
            f"{purpose}, train heads. They download 0.3 GB, and train on about {trained:,} tokens "
            f"({_duration(trained / TRAINING_TOKENS_PER_SECOND)} on one CPU core)."
        )
    sentences.append("To run it, empty not_run in config.yaml. `riskfold plan` then estimates a GPU's time.")
    return Advice(reads, trains, sentences)
