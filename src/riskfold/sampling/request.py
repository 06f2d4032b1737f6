"""What `riskfold sample` is asked for, and what each way of drawing gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from riskfold.core.reading import Reading
from riskfold.store.samples import Sample

Use = Literal["training", "prevalence", "review"]


@dataclass(frozen=True)
class Request:
    """The arguments and options of `riskfold sample`."""

    results: Path
    file: Path
    count: int
    use: Use = "training"
    seed: int = 0
    suggestions: bool = False
    # The rest is for training, which reads and scores the file.
    candidates: int | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    moved_models: Mapping[str, Path] = field(default_factory=dict)
    device: str | None = None
    allow_sending_posts: bool = False


@dataclass(frozen=True)
class Drawn:
    """The posts for the annotators, in the order in which they see them."""

    # By row id: `post`, and `user` and the study's further columns where the file has them.
    posts: pd.DataFrame
    # Those that the annotators answer.
    tasks: list[str]
    # What the user must know.
    notes: list[str]
    # A review has none.
    record: Sample | None = None
    # By choice or checklist: the final system's answers, by row id.
    suggestions: Mapping[str, pd.Series] = field(default_factory=dict)


def distinct_id(row_id: str, text_digest: str) -> str:
    """Return the id for a post whose own id belongs to another post."""
    return f"{row_id}-t{text_digest[:6]}"
