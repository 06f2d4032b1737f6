"""The table `prevalence`: each label's share of a corpus's posts, in all and by month."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from riskfold.analysis.prevalence.correction import NoCorrection
from riskfold.core import storage
from riskfold.plan.corpus import PREVALENCE, CorpusPlan
from riskfold.plan.plan import Plan
from riskfold.plan.targets import table_paths
from riskfold.predict.final_system import FinalSystem
from riskfold.report.table import Cell, MarkedScore, Table
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.corpus.correction import USER_GROUPS, TaskCorrection
from riskfold.run.jobs.corpus.counts import ALL, GROUPS, POSTS, UNDATED, answered_column
from riskfold.run.jobs.corpus.sampled import sampled_table
from riskfold.run.jobs.tables import write_tables

OTHER_MONTHS = "other or undated"
REASONS = {
    NoCorrection.UNINFORMATIVE: (
        "not identified",
        "Not identified: the labelled posts do not show that the answers tell these labels apart. "
        "A label may be too rare among them, or never be given.",
    ),
    NoCorrection.OUT_OF_RANGE: (
        "out of range",
        "Out of range: no share between 0 and 1 gives these answers at the labelled posts' error rates.",
    ),
    NoCorrection.SHIFTED: (
        "posts differ",
        "Posts differ: these posts are unlike the labelled ones in more than how common the labels are, "
        "or too few to show that they lack the whole corpus's difference. The model's error rates on them "
        "are unknown. To learn their prevalence, label a random sample of them.",
    ),
    NoCorrection.REFITTED: (
        "errors unknown",
        "Errors unknown: the refitted model learnt from all labelled posts, so none is left to measure "
        "its errors. Corrected shares need refit: false.",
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
MEANINGS = (
    "Raw: the share of posts that the model gave the label. It is no prevalence: it includes the model's "
    "errors, and its interval leaves them out. Corrected: the share estimated to have the label."
)
SHIFT_TEST = (
    "A share is corrected only where the posts' lengths, common words and probabilities are as the labelled "
    "posts and the corrected shares predict (z-tests, at 5% for all together). That cannot show that the "
    "labels mean the same in the corpus."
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

    def notes(self, without: str = "") -> list[str]:
        noted = (name for name in COUNTED_NOTES if self.noted[name] and name != without)
        return [f"{self.noted[name]} {COUNTED_NOTES[name]}" for name in noted]


def read_counts(corpus: CorpusPlan) -> Counts:
    fewest, noted, lengths = corpus.plan.study.tables.min_group_users, Counter[str](), Counter[int]()
    users: dict[str, set[int]] = defaultdict(set)
    by_month: dict[str, pd.DataFrame] = {}
    for shard in corpus.shards.values():
        job = corpus.answer_job(shard)
        job.require_done()
        noted.update(job.result.record["noted"])
        lengths.update(dict(job.result.record["lengths"]))
        for month, rows in storage.read_table(corpus.folder.corpus_counts(shard.name), job.digest).groupby(
            "month"
        ):
            if len(users[month]) < fewest:
                users[month].update(rows["user_code"])
            grouped = rows.drop(columns=GROUPS).groupby(rows["user_code"] % USER_GROUPS).sum()
            by_month[month] = pd.concat([by_month.get(month), grouped]).groupby(level=0).sum()
    return Counts(pd.concat(by_month) if by_month else pd.DataFrame(), dict(users), noted, lengths)


def periods(users: dict[str, set[int]], fewest: int) -> dict[str, list[str]]:
    """Group the months into periods that may be shown. Small months are shown only together.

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
    by_name = {ALL: everything} | {month: [month] for month in shown}
    return by_name | {OTHER_MONTHS: others} if shown and others else by_name


def _rows(counts: Counts, corrections: dict[str, TaskCorrection], fewest: int) -> Iterator[list[Cell]]:
    if not (shown_periods := periods(counts.users, fewest)):
        return
    of_corpus = counts.table.groupby(level=1).sum()
    for period, months in shown_periods.items():
        of_period = counts.table.loc[months].groupby(level=1).sum()
        for task, correction in corrections.items():
            if not of_period[answered_column(task, "all folds")].any():
                continue
            for label, share in correction.prevalence(of_period, of_corpus).items():
                corrected = share.corrected
                shown = (
                    REASONS[corrected][0]
                    if isinstance(corrected, NoCorrection)
                    else MarkedScore.of(corrected)
                )
                yield [period, task, label, share.raw.n, MarkedScore.of(share.raw), shown]


def _notes(
    plan: Plan, counts: Counts, corrections: dict[str, TaskCorrection], corrected: set[Cell]
) -> Iterator[str]:
    """Yield the table's notes. `corrected` are the tasks that have a corrected share."""
    source = "validation" if plan.study.validation else "out-of-fold"
    yield MEANINGS
    for task, correction in corrections.items():
        yield f"{task}: answered by {plan.study.final[task]}."
        if task in corrected:
            yield f"{task}: corrected by the errors of {correction.labelled_posts} {source} predictions."
        if not counts.table.empty and (
            lacking := counts.table[POSTS].sum() - counts.table[answered_column(task, "all folds")].sum()
        ):
            yield f"{task}: {lacking:.0f} post(s) have no answer, and are left out."
    if corrected:
        yield SHIFT_TEST
        if not plan.study.validation:
            yield "Raw shares are of the dataset's answers; the correction starts from each fold's own."
        yield "A threshold or a system that was chosen by those same predictions flatters the error rates."
    yield (
        f"Brackets: 95% intervals from {plan.study.intervals.resamples} resamples of the corpus's users "
        "and, for corrected shares, of the labelled posts' too. All months share the error of the latter. "
        "Shares are cut at 0 and 1, so a choice's may not add up to 1."
    )
    fewest = plan.study.tables.min_group_users
    yield f"Months are in UTC. Nothing is shown apart for fewer than {fewest} users."
    yield from counts.notes()
    yield "For estimates that hold however the model errs, see `riskfold sample --for prevalence`."


def run_summary(plan: Plan) -> None:
    corpus, final = CorpusPlan.of_job(plan), StoredFinalSystem.load(plan.folder.root, {})
    counts = read_counts(corpus)
    table = (
        sampled_table(corpus, final, counts.notes(without="learnt"))
        if corpus.labels
        else _corrected_table(corpus, final, counts)
    )
    write_tables(plan, {PREVALENCE: table}, in_place_of=[])
    corpus.summary_job().write_record(table_paths(plan.folder, [PREVALENCE]))


def _corrected_table(corpus: CorpusPlan, final: FinalSystem, counts: Counts) -> Table:
    """Build the table of a corpus with no labelled sample, from the errors on the study's own posts."""
    plan = corpus.plan
    corrections = {
        name: TaskCorrection(plan, final, name, task) for name, task in final.labelled_tasks.items()
    }
    rows = list(_rows(counts, corrections, plan.study.tables.min_group_users))
    corrected = {task for _, task, *_, share in rows if isinstance(share, MarkedScore)}
    notes = [*plan.notes, *_notes(plan, counts, corrections, corrected)]
    if typical := final.typical():
        notes += typical.length_warnings(counts.lengths)
    notes += [note for cell, note in REASONS.values() if any(row[-1] == cell for row in rows)]
    caption = f"The share of posts that were given each label in a corpus of {len(corpus.files)} file(s)" + (
        ", and the label's estimated prevalence." if corrected else ". No prevalence can be estimated."
    )
    header = ["month", "task", "label", "posts", "raw", "corrected"]
    return Table(caption, header, rows, notes, plan.study.tables)
