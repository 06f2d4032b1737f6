"""A test set beside the answers that it got."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import pandas as pd

from riskfold.analysis.answered import AnsweredPosts
from riskfold.analysis.scores import SystemScores, with_composites
from riskfold.combine.average import average_folds
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.timelines import PLACE
from riskfold.data.splits.unscored import SEEN, is_seen, with_scored_labels
from riskfold.study.config import Study
from riskfold.study.lineup import FINAL


@dataclass(frozen=True)
class Decided:
    """One system's answers to one task on new posts."""

    # The predictions of all folds.
    table: pd.DataFrame
    # With the rule applied to the whole file, as for the submission.
    rule: Rule
    over_the_file: pd.Series
    # With each post decided by itself, as `riskfold predict` and any deployed model must.
    rule_alone: Rule
    alone: pd.Series
    # For a choice of users whose posts are in order.
    alarms: pd.Series | None = None

    @property
    def depends_on_the_file(self) -> bool:
        return not self.over_the_file.equals(self.alone)


class Tested(AnsweredPosts):
    """One test set, with the answers of each system and task that was given it."""

    def __init__(
        self,
        name: str,
        all_posts: pd.DataFrame,
        decided: Mapping[tuple[str, str], Decided],
        leaks: Sequence[str],
        remarks: Sequence[str],
        study: Study,
        codebook: Codebook,
    ) -> None:
        """`all_posts` has every label. `posts` are those that are scored: they have no copy in training."""
        # A user's timeline stays whole.
        scored = (
            with_scored_labels(all_posts, codebook.tasks)
            if PLACE in all_posts
            else all_posts[~is_seen(all_posts)]
        )
        super().__init__(scored, study, codebook)
        self.name, self.all_posts, self.decided = name, all_posts, decided
        # What it shares with the posts that were learnt from, and anything else that its tables must say.
        self.leaks, self.remarks = leaks, remarks
        self.all_scores = cache(self.scores)

    @cached_property
    def whole(self) -> "Tested | None":
        """Return the test set as it is published, if training has seen any of its posts."""
        if not is_seen(self.all_posts).any():
            return None
        posts = self.all_posts.drop(columns=SEEN)
        leaks = [*self.leaks, "Some posts are copies of training posts."]
        return Tested(
            f"{self.name} whole", posts, self.decided, leaks, self.remarks, self.study, self.codebook
        )

    @property
    def with_whole(self) -> list["Tested"]:
        return [self, self.whole] if self.whole else [self]

    @cached_property
    def _alone(self) -> "Tested":
        """The same test set, with each post decided by itself."""
        decided = {key: replace(given, over_the_file=given.alone) for key, given in self.decided.items()}
        return Tested(self.name, self.all_posts, decided, self.leaks, self.remarks, self.study, self.codebook)

    def answering(self, task: str) -> list[str]:
        """Return the systems that are scored on this task: none, if no post is annotated for it."""
        return [name for name, asked in self.decided if asked == task and self.posts[task].notna().any()]

    def answers(self, name: str, task: str) -> pd.Series:
        return self.decided[name, task].over_the_file

    def probabilities(self, name: str, task: str) -> pd.DataFrame:
        """Return the mean of the folds, as `riskfold predict` writes it."""
        asked = self.codebook.tasks[task]
        assert isinstance(asked, LabelledTask)
        return average_folds(self.decided[name, task].table, asked.labels)

    def alarms(self, name: str, task: str) -> pd.Series | None:
        return self.decided[name, task].alarms

    def system_scores(self, name: str, alone: bool = False) -> SystemScores:
        """Score a system, an ensemble or `FINAL` on all its tasks, with their weighted means."""
        system_of = self.study.final if name == FINAL else dict.fromkeys(self.codebook.tasks, name)
        scores = {}
        for task, system in system_of.items():
            if system in self.answering(task):
                test = self._alone if alone and self.decided[system, task].depends_on_the_file else self
                scores[task] = test.all_scores(system, task)
        return with_composites(self.codebook, scores)

    @property
    def shown(self) -> list[str]:
        """Return the systems whose scores are stored: `FINAL`, and each by name if others answered too."""
        final = {(name, task) for task, name in self.study.final.items()}
        names = [] if self.decided.keys() == final else list(dict.fromkeys(name for name, _ in self.decided))
        return [FINAL, *names] if final else names
