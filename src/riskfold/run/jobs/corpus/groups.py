"""A corpus's months and subgroups, with the sums of their scores."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from riskfold.analysis.prevalence.powered import CorpusScores
from riskfold.run.jobs.corpus.counts import ALL, POSTS, has_labels
from riskfold.run.jobs.corpus.scored import IS_LEARNT, ScoredCorpus, Target


class Group(NamedTuple):
    """The posts that have one value in a column. With no column, all of them."""

    column: str = ""
    value: str = ALL

    def of(self, posts: pd.DataFrame) -> pd.DataFrame:
        return posts[posts[self.column] == self.value] if self.column else posts


class GroupSums:
    """What one group's posts add up to. Its size follows the users, and not the posts."""

    def __init__(self, scored: ScoredCorpus) -> None:
        self._scored = scored
        self.by_user = pd.DataFrame(columns=[*scored.columns, POSTS], dtype=float)
        self.learnt = 0
        # All by a target's column.
        self._squares = pd.Series(0.0, scored.columns)
        self._answered, self._given = Counter[str](), Counter[str]()

    def add(self, posts: pd.DataFrame) -> None:
        scores = posts[self._scored.columns]
        sums = scores.assign(**{POSTS: 1}).groupby(posts["user_code"]).sum()
        self.by_user = self.by_user.add(sums, fill_value=0)
        self._squares += (scores**2).sum()
        self.learnt += int(posts[IS_LEARNT].sum())
        for name, task in self._scored.tasks.items():
            given = has_labels(posts[self._scored.answer_column(name)], task)
            for target in self._scored.targets:
                if target.task == name:
                    self._answered[target.column] += len(given)
                    self._given[target.column] += int(given[target.labels].any(axis=1).sum())

    @property
    def posts(self) -> int:
        return int(self.by_user[POSTS].sum())

    def scores(self, target: Target) -> CorpusScores:
        return CorpusScores(self.by_user[POSTS], self.by_user[target.column], self._squares[target.column])

    def raw_share(self, target: Target) -> float:
        return self._given[target.column] / (self._answered[target.column] or math.nan)


def add_up(scored: ScoredCorpus, groups: Iterable[Group]) -> dict[Group, GroupSums]:
    """Read the corpus once, and return the sums of all its posts and of each of these groups."""
    sums = {group: GroupSums(scored) for group in (Group(), *groups)}
    for posts in scored.counted():
        for group, of_group in sums.items():
            of_group.add(group.of(posts))
    return sums


def safe_to_show(sums: dict[Group, GroupSums], column: str, fewest_users: int) -> list[Group]:
    """Return a column's groups. If the other posts have few users, subtraction must not reveal them."""
    groups = [group for group in sums if group.column == column]
    others = sums[Group()].by_user[POSTS]
    for group in groups:
        others = others.sub(sums[group].by_user[POSTS], fill_value=0)
    if groups and 0 < (others > 0).sum() < fewest_users:
        groups.remove(min(groups, key=lambda group: sums[group].posts))
    return groups
