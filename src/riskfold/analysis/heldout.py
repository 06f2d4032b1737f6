"""A study's out-of-fold predictions beside its labels: what every score and table is computed from."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from riskfold.analysis.answered import AnsweredPosts
from riskfold.analysis.bootstrap import Draws
from riskfold.combine.alarms import Alarm
from riskfold.combine.average import average_folds
from riskfold.combine.calibration import Calibrator
from riskfold.combine.combiners import stack_members
from riskfold.combine.cross_fit import CrossFitted, cross_fit
from riskfold.combine.histories import combine_with_histories
from riskfold.combine.nesting import NestedFold, nested_fit, nested_folds
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.errors import Refusal
from riskfold.core.metrics import metric_of_answers
from riskfold.core.predictions import is_among
from riskfold.core.timelines import cases
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup

# By system and task: what the rule of each fold has learnt.
FittedRules = dict[str, dict[str, list[dict[str, Any]]]]


def floors(lineup: Lineup) -> set[str]:
    """Return the names of the systems that ignore the post."""
    return {name for name, system in lineup.systems.items() if system.traits.is_floor}


def _posts_and_folds(table: pd.DataFrame) -> set[tuple[str, int]]:
    distinct = table[["row_id", "fold"]].drop_duplicates()
    return set(zip(distinct["row_id"].tolist(), distinct["fold"].tolist(), strict=True))


class HeldOut(AnsweredPosts):
    """The labelled posts, with the pooled out-of-fold predictions of each system and task in `tables`."""

    def __init__(
        self,
        tables: Mapping[tuple[str, str], pd.DataFrame],
        posts: pd.DataFrame,
        study: Study,
        codebook: Codebook,
        fitted_rules: FittedRules | None = None,
    ) -> None:
        """`fitted_rules`, from an earlier job on the same tables and posts, spares fitting them again."""
        super().__init__(posts, study, codebook)
        self.lineup, self._fitted_rules = Lineup(study, codebook), fitted_rules or {}
        # In a partial run, evidence waits for the level that it must agree with.
        self.tables = {
            key: tables[key] for key in tables if (self.lineup.level_source(*key) or key) in tables
        }
        self._given, self.chosen = tables, cache(self._chosen)
        self.answered, self.nested = cache(self._answered), cache(self._nested)
        self.alarmed, self._means = cache(self._alarmed), cache(self._mean_of_folds)
        by_unit = {task.unit: task for task in codebook.tasks.values()}
        folds = {unit: set(cases(posts, task)["fold"].items()) for unit, task in by_unit.items()}
        for (system, task), table in tables.items():
            unit = codebook.tasks[task].unit
            if _posts_and_folds(table) != folds[unit]:
                raise Refusal(
                    f"The {task} predictions of {system} are not one for each {unit}, from its own fold."
                )

    def judged_by(self, posts: pd.DataFrame) -> "HeldOut":
        """Return the same answers beside other labels. Rules stay fitted to the present ones."""
        judged = copy.copy(self)
        judged.posts = posts
        return judged

    def answering(self, task: str) -> list[str]:
        return [name for name in self.lineup.tasks_of if (name, task) in self.tables]

    def answers(self, name: str, task: str) -> pd.Series:
        return self.answered(name, task).output

    def _answered(self, name: str, task: str) -> CrossFitted[Rule]:
        rule = self.lineup.rule(name, task)
        if not (values := self._fitted_rules.get(name, {}).get(task)):
            return self.cross_fitted(rule, name, task)
        rules = list(map(self._ready(rule, name, task).with_fitted, values))
        per_fold = zip(rules, self.tables[name, task].groupby("fold"), strict=True)
        return CrossFitted(pd.concat([fitted.apply(rows) for fitted, (_, rows) in per_fold]), rules)

    def fitted_rules(self) -> FittedRules:
        """Return what the rules learnt. A selection is left out, since its folds can have different rules."""
        values: FittedRules = {}
        for name, task in self.tables:
            if not self.lineup.is_selection(name):
                per_fold = self.answered(name, task).per_fold
                values.setdefault(name, {})[task] = [rule.fitted for rule in per_fold]
        return values

    def _ready(self, rule: Rule, name: str, task: str) -> Rule:
        """Return the rule with the users and the levels that it may read."""
        crosses_models = self.lineup.has_fold_models(name) and not self.study.validation
        rule = rule.with_users(self.posts["user"], crosses_models=crosses_models)
        return self._with_levels(rule, name, task)

    def cross_fitted(self, rule: Rule, name: str, task: str) -> CrossFitted[Rule]:
        """Answer each post from the model that held it out, by the rule as fitted without its fold."""
        rule = self._ready(rule, name, task)
        # A selection is made again here, since an ablation's rule can favour another candidate.
        if (rule.learns or self.lineup.is_selection(name)) and (folds := self.nested(name, task)):
            return nested_fit(lambda combiner: combiner.rule_after(rule), folds)
        if rule.answers_unfitted:
            by_fold = self.tables[name, task].groupby("fold")
            return CrossFitted(pd.concat([rule.apply(rows) for _, rows in by_fold]), [])
        return cross_fit(rule, self.tables[name, task], self.posts[task])

    def alarms(self, name: str, task: str) -> pd.Series | None:
        return self.alarmed(name, task).output if self.has_alarms(task) else None

    def _alarmed(self, name: str, task: str) -> CrossFitted[Alarm]:
        """Raise each fold's alarms by the rule as fitted to the other folds."""
        alarm, gold = Alarm(self.high_risk(task)), self.posts[task]
        if not (folds := self.nested(name, task)):
            return cross_fit(alarm, self.tables[name, task], gold)
        # The ensemble's table of the other folds has seen this fold's labels. This fold's combiner has not.
        members, with_histories = self.member_tables(name, task), []
        for fold in folds:
            table = combine_with_histories(fold.combiner, members)
            is_heldout = is_among(table["row_id"], fold.heldout["row_id"])
            with_histories.append(replace(fold, training=table[~is_heldout], heldout=table[is_heldout]))
        return nested_fit(lambda _: alarm, with_histories)

    def rule_warnings(self, name: str, task: str) -> list[str]:
        """Return the warnings from fitting a system's rule, in the words of the first fold with any."""
        asked = self.lineup.rule(name, task)

        def warnings_of(fitted: Rule) -> list[str]:
            if asked.needs_probabilities and fitted.name != asked.name:
                return [
                    f"the selected system gives no probabilities, so the rule {asked.name} was not applied."
                ]
            return fitted.warnings()

        warned = list(filter(None, map(warnings_of, self.answered(name, task).per_fold)))
        where = f"for {name} on {task}, in {len(warned)} fold{'s' * (len(warned) > 1)}"
        return [f"Warning: {where}, {warning}" for warnings in warned[:1] for warning in warnings]

    def calibrated(self, calibrator: Calibrator, name: str, task: str) -> pd.DataFrame:
        """Return the prediction table, with each fold calibrated on the others."""
        if folds := self.nested(name, task):
            return nested_fit(lambda _: calibrator, folds).output
        return cross_fit(calibrator, self.tables[name, task], self.posts[task]).output

    def member_tables(self, name: str, task: str) -> pd.DataFrame:
        """Return the stacked tables of an ensemble's members, as its combiner reads them."""
        return stack_members({member: self._given[member, task] for member in self.lineup.members(name)})

    def _nested(self, name: str, task: str) -> list[NestedFold]:
        """Return the nested folds of a combiner that learns and leaves the answers to a rule, or none."""
        combiner = self.lineup.combiner(name, task)
        if not (combiner and combiner.learns) or combiner.decided:
            return []
        return nested_folds(combiner, self.member_tables(name, task), self.posts[task])

    def _chosen(self, name: str, task: str) -> str:
        """Return the candidate of a selection that answers new posts. Any other name stands for itself."""
        if not ((combiner := self.lineup.combiner(name, task)) and combiner.picks_one):
            return name
        return combiner.fit(self.member_tables(name, task), self.posts[task]).chosen_name

    def _with_levels(self, rule: Rule, name: str, task: str) -> Rule:
        if not (source := self.lineup.level_source(name, task)):
            return rule
        return rule.with_levels(self.posts[source[1]], self.answers(*source))

    def located_phrases(self, name: str, task: str) -> pd.Series:
        """Return the phrases of `answers`, each as its start in the post and its text."""
        rule, table = self._with_levels(self.lineup.rule(name, task), name, task), self.tables[name, task]
        if not rule.learns:
            return rule.locate(table)
        rules = self.answered(name, task).per_fold
        per_fold = zip(rules, table.groupby("fold"), strict=True)
        return pd.concat([fitted.locate(rows) for fitted, (_, rows) in per_fold])

    def probabilities(self, name: str, task: str) -> pd.DataFrame:
        return self._means(name, task)

    def _mean_of_folds(self, name: str, task: str) -> pd.DataFrame:
        asked = self.codebook.tasks[task]
        assert isinstance(asked, LabelledTask)
        return average_folds(self.tables[name, task], asked.labels)

    def score_answers(
        self, task: str, answers: pd.Series, probabilities: pd.DataFrame | None = None
    ) -> Draws:
        """Score any answers, on the posts that they cover, by the task's main metric or its stand-in."""
        asked, high_risk = self.codebook.tasks[task], self.high_risk(task)
        metric = metric_of_answers(asked) if probabilities is None else asked.metric
        return self.bootstrap.scores(
            asked, self.posts[task], answers, probabilities, high_risk, only=[metric]
        )[metric]
