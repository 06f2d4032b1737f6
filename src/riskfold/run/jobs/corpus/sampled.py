"""The table `prevalence` of a corpus that has a labelled sample."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import pandas as pd

from riskfold.analysis.prevalence.powered import FEW_CASES, Powered, tuned_weight
from riskfold.core.errors import Refusal
from riskfold.data.corpus.rows import further_role
from riskfold.plan.annotation.corpus_labels import weight_column
from riskfold.plan.corpus import CorpusPlan
from riskfold.predict.final_system import FinalSystem
from riskfold.report.table import Cell, MarkedScore, Row, Table
from riskfold.run.jobs.corpus.counts import ALL, has_labels
from riskfold.run.jobs.corpus.groups import Group, add_up, safe_to_show
from riskfold.run.jobs.corpus.scored import IS_COUNTED, IS_LEARNT, ScoredCorpus, Target

# With fewer labelled posts, nothing is estimated for a corpus, a month or a subgroup.
FEWEST_LABELLED = 20
# By this much, beyond chance, the sample's share of training posts may pass the corpus's.
LEARNT_MARGIN = 0.05
MONTH, UNREACHABLE = "month", "corpus too small"
HEADER: Row = ["month", "subgroup", "task", "label", "posts", "labelled", "prevalence", "raw", "more labels"]
METHOD = (
    "Prevalence: the share of posts that have the label, by prediction-powered inference with a tuned weight "
    "(Angelopoulos et al., arXiv:2301.09633 and arXiv:2311.01453). The labelled sample corrects the model's "
    "probabilities, so a poor model widens an interval, but does not shift it. "
    "Raw: the share that the model gave the label, with its errors."
)
INTERVALS = (
    "Brackets: 95% intervals with users as clusters, which take the corpus as a sample of such users. "
    f"They are Wilson's where fewer than {FEW_CASES} labelled posts have the label or lack it. "
    "Shares are cut at 0 and 1, and a choice's need not add up to 1."
)


class _SampledCorpus:
    """The labelled posts with their scores, beside the sums of the corpus's scores."""

    def __init__(self, corpus: CorpusPlan, final: FinalSystem) -> None:
        assert corpus.labels
        self._scored, self._width = ScoredCorpus(corpus, final), corpus.settings.wanted_width
        self._fewest_users = corpus.plan.study.tables.min_group_users
        # By a column of the corpus's index: its name for the reader.
        self._names = {MONTH: MONTH} | {further_role(name): name for name in corpus.subgroup_columns}
        labels = corpus.labels.posts
        located = self._scored.locate(labels[["row_id", "text"]])
        self._is_removed = ~located[IS_COUNTED]
        self._labels, self._posts = labels[~self._is_removed], located[~self._is_removed]
        self._sums = add_up(self._scored, (group for column in self._names for group in self._large(column)))
        self._refuse_learnt_sample()
        self._shown = {column: safe_to_show(self._sums, column, self._fewest_users) for column in self._names}
        has_users = len(self._sums[Group()].by_user) >= self._fewest_users
        samples = {target.column: self._sample(Group(), target) for target in self._scored.targets}
        self._targets = [
            target
            for target in self._scored.targets
            if has_users and len(samples[target.column]) >= FEWEST_LABELLED
        ]
        # The whole sample tunes it more surely than a month's few posts would.
        self._trust = {
            target.column: tuned_weight(samples[target.column], self._sums[Group()].scores(target))
            for target in self._targets
        }

    def _refuse_learnt_sample(self) -> None:
        """Refuse a sample that went into training. One that has only its share of training posts is sound."""
        weights = self._labels[list(map(weight_column, self._scored.tasks))].sum(axis=1)
        if not weights.any():
            return
        whole, learnt = self._sums[Group()], self._posts[IS_LEARNT]
        usual = whole.learnt / whole.posts
        by_chance = 3 * math.sqrt(usual * (1 - usual) / len(learnt))
        if weights @ learnt / weights.sum() > usual + by_chance + LEARNT_MARGIN:
            raise Refusal(
                f"corpus.labelled: the final system has learnt from {learnt.sum()} of these posts, so they "
                "no longer show its errors. Take them out of `labelled`, or draw a new sample."
            )

    def _large(self, column: str) -> list[Group]:
        users = self._posts.groupby(column)["user_code"]
        is_large = (users.size() >= FEWEST_LABELLED) & (users.nunique() >= self._fewest_users)
        return [Group(column, value) for value in is_large.index[is_large] if value]

    def _sample(self, group: Group, target: Target) -> pd.DataFrame:
        posts = group.of(self._posts)
        gold = has_labels(self._labels.loc[posts.index, target.task], self._scored.tasks[target.task])
        columns = {
            "gold": gold[target.labels].any(axis=1).astype(float),
            "score": posts[target.column],
            "user": posts["user_code"],
            "weight": self._labels[weight_column(target.task)],
        }
        return pd.DataFrame({name: cells.loc[gold.index] for name, cells in columns.items()})

    def _estimate(self, group: Group, target: Target) -> Powered | None:
        if len(sample := self._sample(group, target)) < FEWEST_LABELLED:
            return None
        return Powered.of(sample, self._sums[group].scores(target), self._trust[target.column])

    def rows(self) -> Iterator[Row]:
        """Yield the rows of the whole corpus, then for each column its groups and their differences."""
        for groups in ([Group()], *self._shown.values()):
            found = {
                (group, target.column): self._estimate(group, target)
                for group, target in product(groups, self._targets)
            }
            for group, target in product(groups, self._targets):
                if estimate := found[group, target.column]:
                    sums = self._sums[group]
                    yield self._row(group, target, estimate, sums.posts, sums.raw_share(target))
            for (first, second), target in product(self._pairs(groups), self._targets):
                if (ours := found[first, target.column]) and (theirs := found[second, target.column]):
                    both = Group(first.column, f"{first.value} minus {second.value}")
                    yield self._row(both, target, ours.minus(theirs))

    def _pairs(self, groups: list[Group]) -> list[tuple[Group, Group]]:
        """Pair each month with the one shown before it, and each subgroup with the largest."""
        if not groups or groups[0].column == MONTH:
            return [(later, earlier) for earlier, later in pairwise(groups)]
        largest = max(groups, key=lambda group: self._sums[group].posts)
        return [(group, largest) for group in groups if group != largest]

    def _row(
        self,
        group: Group,
        target: Target,
        powered: Powered,
        posts: int | None = None,
        raw: float | None = None,
    ) -> Row:
        is_subgroup = group.column not in ("", MONTH)
        where = [ALL, f"{self._names[group.column]}: {group.value}"] if is_subgroup else [group.value, ALL]
        labelled = int(self._labels[target.task].count())
        needed = labelled * powered.growth_for(self._width)
        more: Cell = math.ceil(needed) - labelled if needed <= self._sums[Group()].posts else UNREACHABLE
        estimate = MarkedScore.of(powered.estimate)
        return [*where, target.task, target.title, posts, estimate.n, estimate, raw, more]

    def notes(self) -> Iterator[str]:
        needs = f"A row needs {FEWEST_LABELLED} labelled posts, and {self._fewest_users} users."
        if self._is_removed.any():
            yield f"{self._is_removed.sum()} labelled post(s) only say [removed], and are not used."
        for task in self._scored.tasks:
            if all(target.task != task for target in self._targets):
                yield f"{task}: nothing is estimated. {needs}"
        for column, groups in self._shown.items():
            others = self._sums[Group()].posts - sum(self._sums[group].posts for group in groups)
            if others and self._posts[column].fillna("").any():
                yield f"{others} post(s) are in no row by {self._names[column]}. {needs}"
        if self._shown[MONTH]:
            yield "Months are in UTC."
        if any(len(groups) > 1 for groups in self._shown.values()):
            yield "Minus: a difference of two prevalences. Its interval is not corrected for their number."
        yield (
            f"More labels: about how many more the whole sample needs, for this interval to be "
            f"{self._width:g} wide. Where it says {UNREACHABLE}, a label for every post would not do: "
            "raise corpus.wanted_width."
        )


def sampled_table(corpus: CorpusPlan, final: FinalSystem, notes_on_posts: list[str]) -> Table:
    assert corpus.labels
    plan, sampled = corpus.plan, _SampledCorpus(corpus, final)
    header, rows = list(HEADER), list(sampled.rows())
    if all(row[1] == ALL for row in rows):
        for row in (header, *rows):
            del row[1]
    answered = [f"{task}: answered by {plan.study.final[task]}." for task in final.labelled_tasks]
    notes = [METHOD, *answered, *corpus.labels.notes, INTERVALS, *sampled.notes(), *notes_on_posts]
    caption = f"Each label's prevalence in a corpus of {len(corpus.files)} file(s), from a labelled sample."
    return Table(caption, list(map(str, header)), rows, [*plan.notes, *notes], plan.study.tables)
