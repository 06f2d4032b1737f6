"""The annotated sample of a corpus, with how many of the corpus's posts each of its posts stands for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.errors import Refusal
from riskfold.data.cells.record import Leniency
from riskfold.data.corpus.later_labels import open_labels, read_labels
from riskfold.data.corpus.matching import NO_MATCH, identities, match_posts
from riskfold.data.corpus.rows import SAMPLE_ROLE
from riskfold.plan.frozen import content_digest
from riskfold.plan.plan import Plan
from riskfold.store.folder import ResultsFolder
from riskfold.store.samples import (
    CHANCE,
    IS_SENT,
    STRATUM,
    Sample,
    Traced,
    require_recorded,
    stored_samples,
    trace,
)

KEY = "corpus.labelled"


def weight_column(task: str) -> str:
    return f"{task} weight"


@dataclass(frozen=True)
class CorpusLabels:
    """The posts under `corpus.labelled`, and what the table must say of them."""

    # Their `identities`. For each task, their labels and their `weight_column`.
    posts: pd.DataFrame
    notes: list[str]

    @cached_property
    def digest(self) -> str:
        return storage.digest([content_digest(self.posts), self.notes])

    def store(self, folder: ResultsFolder) -> None:
        storage.write_table(folder.corpus_labels, self.posts, self.digest, notes=self.notes)

    @classmethod
    def stored(cls, folder: ResultsFolder, made_from: str) -> Self:
        posts = storage.read_table(folder.corpus_labels, made_from)
        return cls(posts, storage.read_record(folder.corpus_labels)["notes"])


def read_corpus_labels(plan: Plan, files: Collection[str]) -> CorpusLabels:
    """Read and weigh the sample of the corpus whose files have these keys."""
    codebook = plan.codebook
    tasks = [task for task in codebook.tasks if task in plan.study.final]
    tasks = [task for task in tasks if isinstance(codebook.tasks[task], LabelledTask)]
    frame = _read(plan, codebook, tasks)
    known, samples = identities(frame["post"]).reset_index(drop=True), stored_samples(plan.folder)
    frame = frame.reset_index(drop=True)
    require_recorded(frame[SAMPLE_ROLE], samples, plan.folder, KEY)
    traced = trace(known, frame[SAMPLE_ROLE], samples)
    for sample, rows in traced.items():
        _require_usable(sample, rows, files)
        # As they were drawn, since a spreadsheet or an annotator may have changed them.
        known.loc[rows.index, "text"] = sample.posts.loc[rows, "text"].to_numpy()
    is_drawn = known.index.isin([row for rows in traced.values() for row in rows.index])
    posts = known
    for task in tasks:
        weights = _weights(traced, known, is_drawn, frame[task].notna(), task)
        posts = posts.assign(**{task: frame[task], weight_column(task): weights})

    notes = []
    if drawn := sum(len(sample.sent) for sample in traced):
        notes.append(f"{drawn} post(s) were drawn at random, within strata of the model's scores.")
    if lacking := drawn - is_drawn.sum():
        notes.append(f"{lacking} of those came back with no label, and are taken to be like the others.")
    if others := (~is_drawn).sum():
        notes.append(
            f"{others} labelled post(s) were not drawn by riskfold, and are taken to be a simple random "
            "sample of the corpus. If they are not, the estimates are wrong."
        )
    if any(sample.has_suggestions for sample in traced):
        notes.append("The annotators saw the model's suggestions, which can pull the labels towards them.")
    return CorpusLabels(posts, notes)


def _read(plan: Plan, codebook: Codebook, tasks: Sequence[str]) -> pd.DataFrame:
    assert plan.study.corpus
    usual, parts = plan.study.data.columns | {**plan.study.corpus.columns}, []
    for index, source in enumerate(plan.study.corpus.labelled):
        sheet, mapping = open_labels(source, f"{KEY}.{index}", codebook, tasks, usual)
        parts.append(read_labels(sheet, mapping, tasks, Leniency()))
    frame = pd.concat(parts)
    if repeats := frame[["post"]].reset_index().duplicated().sum():
        raise Refusal(f"{KEY}: {repeats} post(s) are in two of its files. Keep one answer for each.")
    return frame


def _require_usable(sample: Sample, rows: pd.Series, files: Collection[str]) -> None:
    if sample.purpose != "prevalence":
        raise Refusal(
            f"{KEY}: {len(rows)} post(s) were drawn for training, and are no random sample. "
            "Draw one with `riskfold sample --for prevalence`."
        )
    if sample.source != sorted(files):
        raise Refusal(
            f"{KEY}: its posts were drawn when the corpus had other files, and do not stand for these. "
            "Give `corpus` those files again. Or leave out this key, score the corpus, and draw a new sample."
        )
    if strangers := (rows == NO_MATCH).sum():
        raise Refusal(
            f"{KEY}: {strangers} post(s) name {sample.name}, but were not drawn in it. Remove them."
        )


def _weights(
    traced: Traced, posts: pd.DataFrame, is_drawn: np.ndarray, has_label: pd.Series, task: str
) -> pd.Series:
    """Return each post's share of the corpus. Each sample gives such shares, which are averaged by its size.

    A later sample is of the posts that were left, and in it each post that had a label stands for itself.
    """
    weights = (has_label & ~is_drawn).astype(float)
    for sample, rows in traced.items():
        if not (size := has_label[rows.index].sum()):
            continue
        before, others = sample.posts[~sample.posts[IS_SENT]], posts.drop(index=rows.index)
        places = match_posts(before, others, by_id=others["text"].isna())
        is_found = places != NO_MATCH
        rows = pd.concat([rows, pd.Series(before.index[places[is_found]], others.index[is_found])])
        strata = rows[has_label[rows.index]].map(sample.posts[STRATUM])
        sizes = (1 / sample.posts[CHANCE]).groupby(sample.posts[STRATUM]).sum()
        if len(np.setdiff1d(sizes.index, strata)):
            raise Refusal(
                f"{KEY}: only {size} of the {len(sample.sent)} posts of {sample.name} have a label for "
                f"{task}, or the files of earlier samples are not listed. A part of the corpus has no label."
            )
        weights[strata.index] += size * strata.map(sizes / sizes.sum() / strata.value_counts())
    return weights
