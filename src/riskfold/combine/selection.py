"""The choice of the best of several candidates, made without the labels that it is then scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from riskfold.combine.combiners import Combiner
from riskfold.combine.cross_fit import inner_fit
from riskfold.combine.matching import Reference
from riskfold.combine.rules.base import Rule
from riskfold.core.metrics import METRICS, scorable, score_task


@dataclass(frozen=True)
class Candidate:
    """A system or an ensemble, with all that makes its answers. Nothing of it is fitted yet."""

    name: str
    # None for a system.
    combiner: Combiner | None
    rule: Rule
    # Whether its answers are final, so that no other rule may take the place of this one.
    keeps_answers: bool
    # An ensemble's keys, as a digest holds them.
    settings: dict[str, Any] | None

    @property
    def members(self) -> Sequence[str]:
        return self.combiner.members if self.combiner else [self.name]

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        rows = table[table["member"].isin(self.members)]
        return self.combiner.apply(rows) if self.combiner else rows.drop(columns="member")

    def out_of_fold(self, table: pd.DataFrame, gold: pd.Series) -> pd.DataFrame:
        if not self.combiner:
            return self.apply(table)
        return self.combiner.out_of_fold(table[table["member"].isin(self.members)], gold)


@dataclass(frozen=True)
class Best(Combiner):
    """The first candidate with the best main score. `members` are the systems behind all candidates."""

    learns = True

    candidates: Sequence[Candidate] = ()

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        """Candidates are judged on the posts that all of them answered."""
        # A combiner is lent no users, so here each post counts as one.
        users = gold.index.to_series()
        answers = {
            candidate.name: inner_fit(
                candidate.rule.with_users(users), candidate.out_of_fold(table, gold), gold
            )
            for candidate in self.candidates
        }
        shared = gold[scorable(gold, *answers.values())]
        scores = pd.Series(
            {
                name: score_task(self.task, shared, said)[self.task.metric].value
                for name, said in answers.items()
            }
        )
        chosen = self.candidates[scores.fillna(-float("inf")).argmax()]
        rows = table[table["member"].isin(chosen.members)]
        return {
            "chosen": chosen.name,
            "scores": scores.dropna().to_dict(),
            "combiner": chosen.combiner.learn(rows, gold) if chosen.combiner else {},
        }

    @property
    def chosen(self) -> Candidate:
        """With its combiner fitted."""
        (chosen,) = (candidate for candidate in self.candidates if candidate.name == self.fitted["chosen"])
        return replace(
            chosen, combiner=chosen.combiner and chosen.combiner.with_fitted(self.fitted["combiner"])
        )

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.chosen.apply(table)

    def out_of_fold(self, table: pd.DataFrame, gold: pd.Series) -> pd.DataFrame:
        """The chosen candidate's in all folds, since a cutoff for one system says nothing of another."""
        return self.chosen.out_of_fold(table, gold)

    def match(self, reference: Reference) -> Self:
        if not (combiner := self.chosen.combiner):
            return self
        return self.with_fitted({**self.fitted, "combiner": combiner.match(reference).fitted})

    def rule_after(self, rule: Rule) -> Rule:
        return self.chosen.rule if self.chosen.keeps_answers else rule

    @property
    def used_members(self) -> Sequence[str]:
        return self.chosen.members

    def result_settings(self) -> dict[str, Any]:
        return {
            "asked": self.task.model_dump(
                mode="json", include={"metric", "matching", "separator", "ordered"}
            ),
            "candidates": [
                [one.members, one.settings, one.rule.options.model_dump(), one.rule.shared.ties]
                for one in self.candidates
            ],
        }

    def describe(self) -> str:
        names = ", ".join(candidate.name for candidate in self.candidates)
        return f"the one of {names} with the best out-of-fold {METRICS[self.task.metric].title}"
