"""A test set beside the answers that it got."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.analysis.comparisons import Pair, paired_scores
from riskfold.analysis.scores import SystemScores, with_composites
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import Codebook
from riskfold.data.splits.unscored import SEEN, is_seen
from riskfold.study.config import Study
from riskfold.study.high_risk import scored_high_risk
from riskfold.study.lineup import FINAL


@dataclass(frozen=True)
class Decided:
    """One system's answers to one task on new posts."""

    # With the rule applied to the whole file, as for the submission.
    rule: Rule
    over_the_file: pd.Series
    # With each post decided by itself, as `riskfold predict` and any deployed model must.
    rule_alone: Rule
    alone: pd.Series

    @property
    def depends_on_the_file(self) -> bool:
        return not self.over_the_file.equals(self.alone)


@dataclass(frozen=True, eq=False)
class Tested:
    """One test set, with the answers of each system and task that was given it."""

    name: str
    # With every label, also of the posts that training has seen.
    all_posts: pd.DataFrame
    answers: Mapping[tuple[str, str], Decided]
    # What it shares with the posts that were learnt from, and anything else that its tables must say.
    leaks: Sequence[str]
    remarks: Sequence[str]
    study: Study
    codebook: Codebook

    @cached_property
    def posts(self) -> pd.DataFrame:
        """Return the posts that are scored: those with no copy in training."""
        return self.all_posts[~is_seen(self.all_posts)]

    @cached_property
    def whole(self) -> "Tested | None":
        """Return the test set as it is published, if training has seen any of its posts."""
        if not is_seen(self.all_posts).any():
            return None
        leaks = [*self.leaks, "Some posts are copies of training posts."]
        return replace(
            self, name=f"{self.name} whole", all_posts=self.all_posts.drop(columns=SEEN), leaks=leaks
        )

    @property
    def with_whole(self) -> list["Tested"]:
        return [self, self.whole] if self.whole else [self]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.posts["user"], self.study.intervals)

    def answering(self, task: str) -> list[str]:
        """Return the systems that are scored on this task: none, if no post is annotated for it."""
        return [name for name, asked in self.answers if asked == task and self.posts[task].notna().any()]

    def high_risk(self, task: str) -> list[str]:
        return scored_high_risk(self.study, task, self.codebook.tasks[task])

    @cache  # noqa: B019 (a job has a few of these, and ends)
    def scores(self, name: str, task: str, alone: bool = False) -> dict[str, Draws]:
        decided = self.answers[name, task]
        if alone and not decided.depends_on_the_file:
            return self.scores(name, task)
        answers = decided.alone if alone else decided.over_the_file
        asked = self.codebook.tasks[task]
        return self.bootstrap.scores(asked, self.posts[task], answers, high_risk=self.high_risk(task))

    def pair(self, first: str, second: str, task: str, metric: str) -> Pair:
        ours, theirs = (self.answers[name, task].over_the_file for name in (first, second))
        asked, gold = self.codebook.tasks[task], self.posts[task]
        return paired_scores(self.bootstrap, asked, gold, ours, theirs, self.high_risk(task))[metric]

    def system_scores(self, name: str, alone: bool = False) -> SystemScores:
        """Score a system, an ensemble or `FINAL` on all its tasks, with their weighted means."""
        system_of = self.study.final if name == FINAL else dict.fromkeys(self.codebook.tasks, name)
        scores = {
            task: self.scores(system, task, alone)
            for task, system in system_of.items()
            if system in self.answering(task)
        }
        return with_composites(self.codebook, scores)

    @property
    def shown(self) -> list[str]:
        """Return the systems whose scores are stored: `FINAL`, and each by name if others answered too."""
        final = {(name, task) for task, name in self.study.final.items()}
        names = [] if self.answers.keys() == final else list(dict.fromkeys(name for name, _ in self.answers))
        return [FINAL, *names] if final else names
