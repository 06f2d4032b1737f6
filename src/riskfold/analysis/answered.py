"""The scoring that a study's held-out posts and its test sets share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cache, cached_property

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.analysis.comparisons import Pair
from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.metrics import METRICS, scorable
from riskfold.core.timelines import IS_ORDERED
from riskfold.study.config import Study
from riskfold.study.high_risk import can_alarm, high_risk_labels


class AnsweredPosts(ABC):
    """Labelled posts, with what some systems made of them."""

    def __init__(self, posts: pd.DataFrame, study: Study, codebook: Codebook) -> None:
        self.posts, self.study, self.codebook = posts, study, codebook
        self.pair = cache(self._pair)

    @abstractmethod
    def answering(self, task: str) -> list[str]:
        """Return the systems and ensembles that are scored on this task."""

    @abstractmethod
    def answers(self, name: str, task: str) -> pd.Series: ...

    @abstractmethod
    def probabilities(self, name: str, task: str) -> pd.DataFrame:
        """Return [posts, labels], for a choice or a checklist."""

    @abstractmethod
    def alarms(self, name: str, task: str) -> pd.Series | None:
        """Return how many posts of each user were read at the alarm, if the task has early alarms."""

    def has_alarms(self, task: str) -> bool:
        return IS_ORDERED in self.posts and can_alarm(self.study, task, self.codebook.tasks[task])

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.posts["user"], self.study.intervals)

    def high_risk(self, task: str) -> list[str]:
        return high_risk_labels(self.study, task, self.codebook.tasks[task])

    def scores(
        self, name: str, task: str, only: Collection[str] = METRICS, among: pd.Index | None = None
    ) -> dict[str, Draws]:
        """Return one system's metrics on one task: all or `only` some, on all posts or `among` some."""
        asked = self.codebook.tasks[task]
        gold = self.posts[task]
        wanted = [METRICS[metric] for metric in only]
        needs_probabilities = isinstance(asked, LabelledTask) and any(
            metric.needs_probabilities for metric in wanted
        )
        return self.bootstrap.scores(
            asked,
            gold if among is None else gold[among],
            self.answers(name, task),
            self.probabilities(name, task) if needs_probabilities else None,
            self.high_risk(task),
            self.alarms(name, task) if any(metric.needs_alarms for metric in wanted) else None,
            only,
        )

    def main_score(self, name: str, task: str, among: pd.Index | None = None) -> Draws:
        metric = self.codebook.tasks[task].metric
        return self.scores(name, task, [metric], among)[metric]

    def shared_posts(self, first: str, second: str, task: str) -> pd.Index:
        """Return the annotated posts that both systems answered."""
        return scorable(self.posts[task], self.answers(first, task), self.answers(second, task))

    def _pair(self, first: str, second: str, task: str, metric: str) -> Pair:
        shared = self.shared_posts(first, second, task)
        return Pair(*(self.scores(name, task, [metric], shared)[metric] for name in (first, second)))
