"""A study's out-of-fold predictions beside its labels: what every score and table is computed from."""

from collections.abc import Mapping
from functools import cache, cached_property

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.analysis.comparisons import Pair, paired_scores
from riskfold.combine.average import average_folds
from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.votes import SpansRule
from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.errors import Refusal
from riskfold.core.metrics import metrics_of
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


class HeldOut:
    """The labelled posts, with the pooled out-of-fold predictions of each system and task in `tables`."""

    def __init__(
        self,
        tables: Mapping[tuple[str, str], pd.DataFrame],
        posts: pd.DataFrame,
        study: Study,
        codebook: Codebook,
    ) -> None:
        self.posts, self.study, self.codebook = posts, study, codebook
        self.lineup = Lineup(study, codebook)
        # In a partial run, evidence waits for the level that it must agree with.
        self.tables = {
            key: tables[key] for key in tables if (self.lineup.level_source(*key) or key) in tables
        }
        self.answers, self.pair = cache(self._answers), cache(self._pair)
        expected = set(posts["fold"].items())
        for (system, task), table in tables.items():
            if set(table[["row_id", "fold"]].drop_duplicates().itertuples(index=False)) != expected:
                raise Refusal(
                    f"The {task} predictions of {system} are not one for each post, from its own fold."
                )

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.posts["user"], self.study.intervals)

    def answering(self, task: str) -> list[str]:
        """The systems and ensembles that have predictions for this task."""
        return [name for name in self.lineup.tasks_of if (name, task) in self.tables]

    def _answers(self, name: str, task: str) -> pd.Series:
        return self.answers_by(self.lineup.rule(name, task), name, task)

    def answers_by(self, rule: Rule, name: str, task: str) -> pd.Series:
        """Each post's answer from the model that held it out, by the rule as fitted without its fold."""
        return cross_fit(
            self._with_levels(rule, name, task), self.tables[name, task], self.posts[task]
        ).output

    def _with_levels(self, rule: Rule, name: str, task: str) -> Rule:
        if not (source := self.lineup.level_source(name, task)):
            return rule
        return rule.with_levels(self.posts[source[1]], self.answers(*source))

    def located_phrases(self, name: str, task: str) -> pd.Series:
        """The phrases of `answers`, each as its start in the post and its text."""
        rule, table = self._with_levels(self.lineup.rule(name, task), name, task), self.tables[name, task]
        assert isinstance(rule, SpansRule)
        if not rule.learns:
            return rule.locate(table)
        per_fold = zip(cross_fit(rule, table, self.posts[task]).per_fold, table.groupby("fold"), strict=True)
        return pd.concat([fitted.locate(rows) for fitted, (_, rows) in per_fold])

    def probabilities(self, name: str, task: str) -> pd.DataFrame:
        asked = self.codebook.tasks[task]
        assert isinstance(asked, LabelledTask)
        return average_folds(self.tables[name, task], asked.labels)

    def scores(self, name: str, task: str) -> dict[str, Draws]:
        """Every metric of one system on one task."""
        asked, probabilities = self.codebook.tasks[task], None
        if any(metric.needs_probabilities for metric in metrics_of(asked, with_probabilities=True)):
            probabilities = self.probabilities(name, task)
        return self.bootstrap.scores(asked, self.posts[task], self.answers(name, task), probabilities)

    def _pair(self, first: str, second: str, task: str, metric: str) -> Pair:
        answers = self.answers(first, task), self.answers(second, task)
        return paired_scores(self.bootstrap, self.codebook.tasks[task], self.posts[task], *answers)[metric]
