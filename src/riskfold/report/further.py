"""The inputs of the report beyond a study's out-of-fold predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from riskfold.analysis.tested import Tested
from riskfold.core.digests import Rounds
from riskfold.core.predictions import Split


@dataclass(frozen=True)
class Further:
    """A study's new posts, the final system's answers to them, and the records of its jobs."""

    # The unlabelled and the test posts, where the study has them.
    posts: Mapping[Split, pd.DataFrame]
    # Reads the pooled table of a system, a split and a task.
    predictions: Callable[[str, Split, str], pd.DataFrame]
    # Gives the final system's answers to a split, by task.
    final_answers: Callable[[Split], Mapping[str, pd.Series]]
    # By name.
    tests: Mapping[str, Tested]
    # Only in a study with a validation part.
    training_part: pd.DataFrame | None
    # Gives how many posts a system learnt a task from, as the mean over its folds.
    training_size: Callable[[str, str], int]
    # Per system, and per step ("train" or "score").
    job_records: Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]
    # Per system with a length limit, and per split that it scored. None if a job did not record it.
    posts_cut: Mapping[str, Mapping[Split, int | None]]
    # Per backbone: those of the jobs in which it read posts for all folds and systems.
    reading_records: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    # The frame of `Ratings`, where the study names its annotators' files, and what tables must say of it.
    ratings: pd.DataFrame | None = None
    rating_remarks: Sequence[str] = ()
    # Where posts were annotated in rounds: those, and the stored table that they name.
    rounds: Rounds | None = None
    earlier_answers: pd.DataFrame | None = None
    # The backbones that are folders on this machine.
    local_backbones: Sequence[str] = ()
    # As in the plan's `DataDigests`.
    script_tokens: bool = False
