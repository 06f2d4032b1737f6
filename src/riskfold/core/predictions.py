"""Prediction tables: the one format that every system and ensemble writes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from riskfold.core import storage
from riskfold.core.codebook import SpansTask, Task
from riskfold.core.phrases import Span, locate_all

Split = Literal["heldout", "unlabelled", "test"]
# Why a post has no phrase: the system said so, wrote only text that the post lacks, or did not answer.
NoPhrase = Literal["none", "unlocated", "missing"]
# What a system gives for one post and task: a probability for each label, or where its evidence stands.
Output = Sequence[float] | Sequence[Span] | NoPhrase

# The fold of a table that was written once for all folds. Pooling replaces it.
NO_FOLD = -1
KEY = ["row_id", "fold", "split"]
_KEY_FIELDS = [("row_id", pa.string()), ("fold", pa.int32()), ("split", pa.string())]
PROBABILITY_SCHEMA = pa.schema([*_KEY_FIELDS, ("label", pa.string()), ("probability", pa.float64())])
SPAN_SCHEMA = pa.schema(
    [*_KEY_FIELDS, ("status", pa.string()), ("start", pa.int32()), ("end", pa.int32()), ("text", pa.string())]
)


def probability_table(
    answers: Mapping[str, Sequence[float]], labels: Iterable[str], fold: int, split: Split
) -> pd.DataFrame:
    names = list(labels)
    rows = [
        (row_id, fold, split, label, probability)
        for row_id, probabilities in answers.items()
        for label, probability in zip(names, probabilities, strict=True)
    ]
    return pd.DataFrame(rows, columns=PROBABILITY_SCHEMA.names)


def span_table(
    answers: Mapping[str, Sequence[Span] | NoPhrase], posts: Mapping[str, str], fold: int, split: Split
) -> pd.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for row_id, answer in answers.items():
        if isinstance(answer, str) or not answer:
            rows.append((row_id, fold, split, answer or "none", None, None, None))
        else:
            post = posts[row_id]
            rows += [(row_id, fold, split, "phrase", start, end, post[start:end]) for start, end in answer]
    return pd.DataFrame(rows, columns=SPAN_SCHEMA.names)


def prediction_table(
    outputs: Mapping[str, Any], task: Task, posts: Mapping[str, str], fold: int, split: Split
) -> pd.DataFrame:
    """A system's outputs as a table, in the order of the posts. Each post must have one."""
    in_order = {row_id: outputs[row_id] for row_id in posts}
    if isinstance(task, SpansTask):
        return span_table(in_order, posts, fold, split)
    return probability_table(in_order, task.labels, fold, split)


def hard_output(answer: str | list[str] | None, task: Task, post: str) -> Output:
    """The output for a plain answer: a label, labels or phrases, or None for no answer."""
    chosen = [answer] if isinstance(answer, str) else answer
    if isinstance(task, SpansTask):
        return find_phrases(post, chosen)
    return [math.nan if chosen is None else float(label in chosen) for label in task.labels]


def find_phrases(post: str, phrases: list[str] | None) -> list[Span] | NoPhrase:
    """Only text that stands in the post comes out, in the post's own spelling."""
    if not phrases:
        return "missing" if phrases is None else "none"
    return locate_all(post, phrases, fuzzy=False) or "unlocated"


def write_predictions(path: Path, table: pd.DataFrame, task: Task, made_from: str, **details: Any) -> None:
    schema = SPAN_SCHEMA if isinstance(task, SpansTask) else PROBABILITY_SCHEMA
    storage.write_table(path, table, made_from, schema, **details)
