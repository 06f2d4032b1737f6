"""The record of each sample that `riskfold sample` drew, and which labelled posts came from which."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.data.corpus.matching import NO_MATCH, match_posts
from riskfold.data.tools.samples import SAMPLE_COLUMN
from riskfold.store.folder import ResultsFolder

Purpose = Literal["training", "prevalence"]
# The columns of a record, beside the posts' `identities`.
# Whether a post was sent to the annotators.
IS_SENT = "sent"
# For training: whether it could be drawn, and whether it is in the random part.
IS_CANDIDATE, IS_RANDOM = "candidate", "random"
# For prevalence: its stratum, and its chance of being drawn.
STRATUM, CHANCE = "stratum", "chance"
# The stratum of the corpus's posts that had a label already.
LABELLED_BEFORE = -1
ANY_FOLD = "any"
# A file that has lost its sample's name must have this share of the sample, or be of it by this share.
RECOGNISED_SHARE = 0.5


def answer_column(task: str) -> str:
    """Name the column of the final system's answers when a sample for training was drawn.

    A cell is a JSON object with the answer of each fold that may be scored on the post, or of `ANY_FOLD`.
    """
    return f"answer to {task}"


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample's record. It holds ids, and quotes no post."""

    name: str
    purpose: Purpose
    # Counts the folder's samples in the order in which they were drawn.
    number: int
    posts: pd.DataFrame
    # The posts that had labels then: the study's, or for prevalence the corpus's.
    labelled: int
    # The digests of the final system, or for prevalence of the corpus's files.
    source: list[str]
    has_suggestions: bool

    @classmethod
    def new(cls, folder: ResultsFolder, posts: pd.DataFrame, **details: Any) -> Self:
        """Name a sample by its content, so that drawing it again adds no record."""
        name = f"sample-{storage.digest([posts.to_json(orient='values'), details])[:8]}"
        numbers = {sample.name: sample.number for sample in stored_samples(folder)}
        number = numbers.get(name, max(numbers.values(), default=0) + 1)
        return cls(name=name, number=number, posts=posts, **details)

    def store(self, folder: ResultsFolder) -> None:
        details = {key: value for key, value in vars(self).items() if key not in ("name", "posts")}
        storage.write_table(folder.sample(self.name), self.posts, self.name, sample=details)

    @property
    def sent(self) -> pd.DataFrame:
        return self.posts[self.posts[IS_SENT]]


# By each sample that some posts came from: their rows in its record, by their ids.
Traced = dict[Sample, pd.Series]


def stored_samples(folder: ResultsFolder) -> list[Sample]:
    return sorted(map(_read, folder.samples.glob("sample-*.parquet")), key=lambda sample: sample.number)


def _read(path: Path) -> Sample:
    if not (record := storage.read_record(path)):
        raise Refusal(f"{path} is damaged. Put a copy of it back, or delete it if its posts were never used.")
    return Sample(name=path.stem, posts=storage.read_table(path, record["digest"]), **record["sample"])


def require_recorded(names: pd.Series, samples: Sequence[Sample], folder: ResultsFolder, key: str) -> None:
    """Refuse posts of a sample that the folder has no record of, as they would pass for random ones."""
    if unknown := sorted(set(names.dropna()) - {sample.name for sample in samples}):
        raise Refusal(
            f"{key}: {int(names.isin(unknown).sum())} post(s) name a sample in the column {SAMPLE_COLUMN} "
            f"that {folder.samples} has no record of. Their scores need it. Copy that folder from the "
            "results that they were drawn with."
        )


def trace(posts: pd.DataFrame, names: pd.Series, samples: Sequence[Sample]) -> Traced:
    """Find the samples that these posts came from, in their order. `posts` are `identities`.

    Each gets its posts' rows in its record by their ids, with NO_MATCH for a post that it does not list.
    `names` has the sample that a post's file names. Without one, a sample is known by its posts.
    """

    def rows_in(sample: Sample, found: pd.DataFrame, by_id: bool | pd.Series) -> pd.Series:
        places = match_posts(sample.sent, found, by_id)
        return pd.Series(np.where(places == NO_MATCH, NO_MATCH, sample.sent.index[places]), found.index)

    traced = {
        sample: rows_in(sample, posts[names == sample.name], by_id=True)
        for sample in samples
        if (names == sample.name).any()
    }
    rest, others = posts[names.isna()], list(samples)
    while others and len(rest):
        counts = {sample: (rows_in(sample, rest, rest["text"].isna()) != NO_MATCH).sum() for sample in others}
        best = max(reversed(others), key=lambda sample: (counts[sample] / len(sample.sent), counts[sample]))
        others.remove(best)
        # A study's earlier posts cannot have come from it.
        new = max(1, len(posts) - best.labelled) if best.purpose == "training" else len(rest)
        if counts[best] >= RECOGNISED_SHARE * min(len(best.sent), len(rest), new):
            found = rows_in(best, rest, by_id=True).loc[lambda rows: rows != NO_MATCH]
            if best in traced:
                found = found[~found.isin(traced[best])]
            traced[best], rest = pd.concat([traced.get(best), found]), rest.drop(index=found.index)
    return {sample: traced[sample] for sample in samples if sample in traced}
