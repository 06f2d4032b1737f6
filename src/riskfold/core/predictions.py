"""Prediction tables: the one format that every system and ensemble writes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from riskfold.core import storage
from riskfold.core.codebook import SpansTask, Task
from riskfold.core.evidence import Evidence
from riskfold.core.phrases import Span, locate_all

# Which posts are answered: "heldout", "unlabelled", `TRANSFER`, `REFERENCE`, or a `split_of_test`.
Split = str
# The name of the test set under the key `test`.
TEST = "test"
# The posts on which a teacher teaches its students.
TRANSFER = "transfer"
# With `refit`: the labelled posts on which the refitted model is compared with the folds' models.
REFERENCE = "reference"
SPLIT_PATTERN = r"heldout|unlabelled|transfer|reference|test(-.+)?"
# Why a post has no phrase: the system said so, wrote only text that the post lacks, or did not answer.
NoPhrase = Literal["none", "unlocated", "missing"]


@dataclass(frozen=True)
class ScoredEvidence:
    """A post's possible phrases, from which a rule chooses how much to quote."""

    # That the post has any evidence.
    probability: float
    phrases: Mapping[Span, float]


class History(NamedTuple):
    """What a system makes of one user. The arrays are [posts, labels]."""

    posts: Sequence[str]
    # Each row rests on that post and the earlier ones alone.
    probabilities: np.ndarray
    # Each post's share of the support for each label. NaN for a system that weighs no posts.
    weights: np.ndarray


# What a system gives for one post and task: a probability for each label, or where its evidence stands.
Output = Sequence[float] | Sequence[Span] | NoPhrase | ScoredEvidence

# The fold of a table that was written once for all folds. Pooling replaces it.
NO_FOLD = -1
KEY = ["row_id", "fold", "split"]
_KEY_FIELDS = [("row_id", pa.string()), ("fold", pa.int32()), ("split", pa.string())]
PROBABILITY_SCHEMA = pa.schema([*_KEY_FIELDS, ("label", pa.string()), ("probability", pa.float64())])
# That of a cascade: whether its costly member answered the post.
PASSED_ON = "passed_on"
CASCADE_SCHEMA = pa.schema([*PROBABILITY_SCHEMA, (PASSED_ON, pa.bool_())])
# That of a task of users, whose last post's id stands for each. The lists have an item for each of their
# posts: its id, the label's probability once it is read, and its share of the label's support.
HISTORY_COLUMNS = {"posts": pa.string(), "history": pa.float64(), "weights": pa.float64()}
USER_SCHEMA = pa.schema(
    [*PROBABILITY_SCHEMA, *((name, pa.list_(item)) for name, item in HISTORY_COLUMNS.items())]
)
SPAN_SCHEMA = pa.schema(
    [*_KEY_FIELDS, ("status", pa.string()), ("start", pa.int32()), ("end", pa.int32()), ("text", pa.string())]
)
# That of a system which gives `ScoredEvidence`. The last column is the same in all rows of a post and fold.
SCORED_SPAN_SCHEMA = pa.schema(
    [*SPAN_SCHEMA, ("probability", pa.float64()), ("evidence_probability", pa.float64())]
)


def is_among(row_ids: pd.Series | pd.Index, others: pd.Series | pd.Index) -> np.ndarray:
    """Return `row_ids.isin(others)`. For text, pandas does that in a Python loop over `others`."""
    positions, distinct = pd.factorize(row_ids, use_na_sentinel=False)
    return distinct.astype(object).isin(np.asarray(others.unique(), dtype=object))[positions]


def split_of_test(name: str) -> Split:
    return TEST if name == TEST else f"{TEST}-{name}"


def probability_table(
    answers: Mapping[str, Sequence[float]], labels: Iterable[str], fold: int, split: Split
) -> pd.DataFrame:
    names = list(labels)
    probabilities = np.array(list(answers.values()), float).reshape(len(answers), len(names))
    row_ids, label_names = pd.array(list(answers), "str").repeat(len(names)), pd.array(names, "str")
    columns = (
        row_ids,
        fold,
        split,
        label_names.take(np.tile(range(len(names)), len(answers))),
        probabilities.ravel(),
    )
    return pd.DataFrame(dict(zip(PROBABILITY_SCHEMA.names, columns, strict=True)))


def user_table(histories: Iterable[History], labels: Iterable[str], fold: int, split: Split) -> pd.DataFrame:
    names = list(labels)
    rows = [
        (posts[-1], fold, split, label, history[-1], list(posts), history, of_label)
        for posts, probabilities, weights in histories
        for label, history, of_label in zip(names, probabilities.T, weights.T, strict=True)
    ]
    return pd.DataFrame(rows, columns=USER_SCHEMA.names)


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


def phrase_status(probability: float) -> str:
    """Mark a phrase that is unlikely as a candidate, which readers that ignore probabilities skip."""
    return "phrase" if probability > 0.5 else "candidate"


def scored_span_table(
    answers: Mapping[str, ScoredEvidence], posts: Mapping[str, str], fold: int, split: Split
) -> pd.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for row_id, answer in answers.items():
        found: list[tuple[Any, ...]] = [
            (phrase_status(probability), start, end, posts[row_id][start:end], probability)
            for (start, end), probability in sorted(answer.phrases.items())
        ]
        for cells in found or [("none", None, None, None, None)]:
            rows.append((row_id, fold, split, *cells, answer.probability))
    return pd.DataFrame(rows, columns=SCORED_SPAN_SCHEMA.names)


def with_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of spans with both probability columns. Missing values become 1 or 0."""
    is_phrase = (table["status"] == "phrase").astype(float)
    voter = [table[name] for name in (*KEY, "member") if name in table]
    certain = {"probability": is_phrase, "evidence_probability": is_phrase.groupby(voter).transform("max")}
    return table.assign(
        **{name: table[name].fillna(sure) if name in table else sure for name, sure in certain.items()}
    )


def prediction_table(
    outputs: Mapping[str, Any], task: Task, posts: Mapping[str, str], fold: int, split: Split
) -> pd.DataFrame:
    """Return a system's outputs as a table, in the order of the posts. Each post must have one."""
    in_order = {row_id: outputs[row_id] for row_id in posts}
    if any(isinstance(output, ScoredEvidence) for output in in_order.values()):
        return scored_span_table(in_order, posts, fold, split)
    if isinstance(task, SpansTask):
        return span_table(in_order, posts, fold, split)
    if task.unit == "user":
        # Only a job with no posts comes here.
        return user_table(in_order.values(), task.labels, fold, split)
    return probability_table(in_order, task.labels, fold, split)


def hard_output(answer: str | list[str] | None, task: Task, post: str) -> Output:
    """Return the output for a plain answer: a label, labels or phrases, or None for no answer."""
    chosen = [answer] if isinstance(answer, str) else answer
    if isinstance(task, SpansTask):
        return find_phrases(post, chosen)
    return [math.nan if chosen is None else float(label in chosen) for label in task.labels]


def find_phrases(post: str, phrases: list[str] | None) -> list[Span] | NoPhrase:
    """Return where the phrases stand in the post, or why none does."""
    if isinstance(phrases, Evidence):
        return phrases.spans or ("unlocated" if phrases else "none")
    if not phrases:
        return "missing" if phrases is None else "none"
    return locate_all(post, phrases, fuzzy=False) or "unlocated"


def write_predictions(path: Path, table: pd.DataFrame, task: Task, made_from: str, **details: Any) -> None:
    schema = USER_SCHEMA if task.unit == "user" else PROBABILITY_SCHEMA
    if PASSED_ON in table:
        schema = CASCADE_SCHEMA
    if isinstance(task, SpansTask):
        schema = SCORED_SPAN_SCHEMA if "probability" in table else SPAN_SCHEMA
    storage.write_table(path, table, made_from, schema, **details)
