"""The table `prevalence`: each label's share of a corpus's posts, in all and by month."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfold.analysis.prevalence import Correction, NoCorrection, Prevalence
from riskfold.combine.combiners import stack_members
from riskfold.combine.selection import Best
from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.corpus.answers import (
    GROUPS,
    POSTS,
    UNDATED,
    AnsweredBy,
    answered_column,
    counted_tasks,
    counts_path,
    has_labels,
    label_column,
)
from riskfold.corpus.plan import PREVALENCE, CorpusPlan
from riskfold.plan.plan import Plan
from riskfold.predict.final_system import FinalSystem
from riskfold.report.formats import FORMATS
from riskfold.report.table import Cell, MarkedScore, Table
from riskfold.run.pooling import pool, read_folds
from riskfold.run.table_jobs import write_tables

# Users are resampled in this many random groups, which vary as the users do, in far less memory.
USER_GROUPS = 512
ALL_MONTHS, OTHER_MONTHS = "all", "other or undated"
REASONS = {
    NoCorrection.UNINFORMATIVE: (
        "not identified",
        "Not identified: the labelled posts do not show that the answers tell these labels apart. "
        "A label may be too rare among them, or never be given.",
    ),
    NoCorrection.OUT_OF_RANGE: (
        "out of range",
        "Out of range: no share between 0 and 1 gives these answers at these error rates. "
        "The assumption fails here, so distrust this period's other corrected shares too.",
    ),
}
COUNTED_NOTES = {
    "no_user": (
        "post(s) have no known user, and each counts as a user of its own. If few people wrote them, the "
        "intervals are too narrow and a month can be one person's. corpus.columns.user names the column."
    ),
    "learnt": (
        "post(s) have the text of one that the final system learnt from, and are left out, "
        "as its error rates do not hold for them. The shares are those of the other posts."
    ),
    "dropped": "bad row(s), such as empty posts, were dropped as the files were read.",
    "placeholders": "post(s) that only say [removed] or the like are left out.",
}
ASSUMPTION = (
    "The correction assumes that a post with a given true label is answered alike in the corpus, in every "
    "month, and among the labelled posts: only how common the labels are may differ. Another forum, another "
    "way of writing, or labelled posts that were picked by keywords can break this, and no interval shows it."
)


@dataclass(frozen=True)
class Counts:
    """The answers to all of a corpus's posts."""

    # Indexed by month and group of users.
    table: pd.DataFrame
    # By month: its users' codes, or as many of them as show that it is not small.
    users: dict[str, set[int]]
    # By the keys of `COUNTED_NOTES`.
    noted: Counter[str]
    # The posts by their characters.
    lengths: Counter[int]


def read_counts(corpus: CorpusPlan) -> Counts:
    fewest, noted, lengths = corpus.plan.study.tables.min_group_users, Counter[str](), Counter[int]()
    users: dict[str, set[int]] = defaultdict(set)
    by_month: dict[str, pd.DataFrame] = {}
    for shard in corpus.shards.values():
        job = corpus.answer_job(shard)
        job.require_done()
        noted.update(job.result.record["noted"])
        lengths.update(dict(job.result.record["lengths"]))
        for month, rows in storage.read_table(counts_path(corpus, shard), job.digest).groupby("month"):
            if len(users[month]) < fewest:
                users[month].update(rows["user_code"])
            grouped = rows.drop(columns=GROUPS).groupby(rows["user_code"] % USER_GROUPS).sum()
            by_month[month] = pd.concat([by_month.get(month), grouped]).groupby(level=0).sum()
    return Counts(pd.concat(by_month) if by_month else pd.DataFrame(), dict(users), noted, lengths)


def periods(users: dict[str, set[int]], fewest: int) -> dict[str, list[str]]:
    """The periods that may be shown, each with its months. Small months are shown only together.

    If those are too few even so, the total less the other months would give them away. So they take in
    the first month that was large enough.
    """

    def is_large(months: list[str]) -> bool:
        return len(set().union(*map(users.__getitem__, months))) >= fewest

    everything = sorted(users)
    if not is_large(everything):
        return {}
    shown = [month for month in everything if month != UNDATED and is_large([month])]
    others = [month for month in everything if month not in shown]
    if others and not is_large(others):
        others.append(shown.pop(0))
    by_name = {ALL_MONTHS: everything} | {month: [month] for month in shown}
    return by_name | {OTHER_MONTHS: others} if shown and others else by_name


def _held_out_answers(plan: Plan, final: FinalSystem, task: str) -> pd.Series:
    """By the very rule that answers the corpus: a threshold that other folds chose has other error rates."""
    name, gold = plan.study.final[task], plan.posts("heldout")[task]
    if isinstance(combiner := final.combiners.get(task), Best):
        members = {member: read_folds(plan, member, "heldout", task) for member in combiner.members}
        table = combiner.out_of_fold(stack_members(members), gold)
    else:
        table, _ = pool(plan, name, "heldout", task, read_folds)
    return final.rules[task].apply_alone(table)


class _TaskCorrection:
    """A choice's labels are corrected together, and each of a checklist's on its own."""

    def __init__(self, plan: Plan, name: str, task: LabelledTask, answers: pd.Series) -> None:
        self._name, self._task, posts = name, task, plan.posts("heldout")
        gold, given = has_labels(posts[name], task).align(has_labels(answers, task), "inner", axis=0)
        groups = posts.loc[gold.index, "user"].to_numpy(dtype=int) % USER_GROUPS
        self._corrections, self.labelled_posts = [], len(gold)
        for true, answered in zip(
            *(self._classes(one.to_numpy(dtype=int), 1) for one in (gold, given)), strict=True
        ):
            confusion = np.zeros((USER_GROUPS, true.shape[1], true.shape[1]))
            np.add.at(confusion, (groups, answered.argmax(axis=1), true.argmax(axis=1)), 1)
            self._corrections.append(Correction(confusion, plan.study.intervals))

    def _classes(self, counts: np.ndarray, posts: np.ndarray | int) -> list[np.ndarray]:
        """From [rows, labels]: [rows, classes] for each set of classes that exclude each other."""
        if isinstance(self._task, ChoiceTask):
            return [counts]
        return [np.column_stack([present, posts - present]) for present in counts.T]

    def prevalence(self, counts: pd.DataFrame) -> dict[str, Prevalence]:
        """By label, from a row of counts for each group of users.

        The folds together err otherwise than the single models whose errors were measured, so it is the
        single models' answers that are corrected.
        """
        raw, single = self._shares(counts, "all folds"), self._shares(counts, "one fold")
        return {label: Prevalence(raw[label].raw, single[label].corrected) for label in raw}

    def _shares(self, counts: pd.DataFrame, by: AnsweredBy) -> dict[str, Prevalence]:
        labels, answered = list(self._task.labels), counts[answered_column(self._name, by)].to_numpy()
        of_labels = counts[[label_column(self._name, label, by) for label in labels]].to_numpy()
        pairs = zip(self._corrections, self._classes(of_labels, answered), strict=True)
        found = [correction.prevalence(classes) for correction, classes in pairs]
        shares = found[0] if isinstance(self._task, ChoiceTask) else [present for present, _ in found]
        return dict(zip(labels, shares, strict=True))


def _rows(counts: Counts, corrections: dict[str, _TaskCorrection], fewest: int) -> Iterator[list[Cell]]:
    for period, months in periods(counts.users, fewest).items():
        of_period = counts.table.loc[months].groupby(level=1).sum()
        for task, correction in corrections.items():
            if not of_period[answered_column(task, "all folds")].any():
                continue
            for label, share in correction.prevalence(of_period).items():
                corrected = share.corrected
                shown = (
                    REASONS[corrected][0]
                    if isinstance(corrected, NoCorrection)
                    else MarkedScore.of(corrected)
                )
                yield [period, task, label, share.raw.n, MarkedScore.of(share.raw), shown]


def _notes(plan: Plan, counts: Counts, corrections: dict[str, _TaskCorrection]) -> Iterator[str]:
    source = "validation" if plan.study.validation else "out-of-fold"
    yield "Raw: the share of posts that were given the label. Corrected: the share estimated to have it."
    for task, correction in corrections.items():
        yield (
            f"{task}: answered by {plan.study.final[task]}, and corrected by its errors on "
            f"{correction.labelled_posts} {source} predictions."
        )
        if not counts.table.empty and (
            lacking := counts.table[POSTS].sum() - counts.table[answered_column(task, "all folds")].sum()
        ):
            yield f"{task}: {lacking:.0f} post(s) have no answer, and are left out."
    yield ASSUMPTION
    if plan.study.refit:
        yield (
            "The error rates are those of the folds' models. The refitted model can err otherwise, "
            "which the intervals leave out: corrected shares are surer without refit."
        )
    elif not plan.study.validation:
        yield "Raw shares are of all folds' joint answers; the correction starts from each fold's own."
    yield "A threshold or a system that was chosen by those same predictions flatters the error rates."
    yield (
        f"Brackets: 95% intervals from {plan.study.intervals.resamples} resamples of the corpus's users "
        "and, for corrected shares, of the labelled posts' too. All months share the error of the latter. "
        "Shares are cut at 0 and 1, so a choice's may not add up to 1."
    )
    fewest = plan.study.tables.min_group_users
    yield f"Months are in UTC. Nothing is shown apart for fewer than {fewest} users."
    yield from (f"{counts.noted[name]} {note}" for name, note in COUNTED_NOTES.items() if counts.noted[name])


def run_summary(plan: Plan) -> None:
    corpus, final = CorpusPlan.of_job(plan), FinalSystem.load(plan.folder.root, {})
    counts = read_counts(corpus)
    corrections = {
        name: _TaskCorrection(plan, name, task, _held_out_answers(plan, final, name))
        for name, task in counted_tasks(plan).items()
    }
    rows = list(_rows(counts, corrections, plan.study.tables.min_group_users))
    notes = [*plan.notes, *_notes(plan, counts, corrections)]
    if typical := final.typical():
        notes += typical.length_warnings(counts.lengths)
    notes += [note for cell, note in REASONS.values() if any(row[-1] == cell for row in rows)]
    caption = f"Prevalence of each label in a corpus of {len(corpus.files)} file(s)."
    header = ["month", "task", "label", "posts", "raw", "corrected"]
    write_tables(plan, {PREVALENCE: Table(caption, header, rows, notes, plan.study.tables)}, in_place_of=[])
    corpus.summary_job().write_record(plan.folder.table(PREVALENCE, extension) for extension in FORMATS)
