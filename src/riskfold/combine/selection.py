"""Model selection as a combiner: the best candidate for a whole task, or for each label of a checklist."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.combiners import Combiner
from riskfold.combine.cross_fit import inner_fit
from riskfold.combine.matching import Reference
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.metrics import METRICS, scorable, score_task
from riskfold.core.predictions import PROBABILITY_SCHEMA
from riskfold.core.tally import presence
from riskfold.core.thresholds import f1_per_label


def _choose(
    outputs: Mapping[str, Any], gold: pd.Series, score: Callable[[pd.Series, str], Any]
) -> tuple[pd.Series, pd.DataFrame]:
    """Score the candidates' outputs on the posts that all answered. In a tie, the first candidate wins.

    `score` takes those posts' labels and a candidate's name, and gives a value for each criterion. Return
    each criterion's winner, and [criteria, candidates].
    """
    shared = gold[scorable(gold, *outputs.values())]
    scores = pd.DataFrame({name: score(shared, name) for name in outputs})
    return scores.fillna(-float("inf")).idxmax(axis=1), scores


class BestPerLabel(Combiner):
    """Each label of a checklist comes from the member with the best F1 on it."""

    learns, decided = True, True
    task: ChecklistTask

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        labels = list(self.task.labels)

        tables = zip(self.members, self._tables(table), strict=True)
        probabilities = {member: average_folds(rows, labels) for member, rows in tables}

        def f1(shared: pd.Series, member: str) -> pd.Series:
            given = probabilities[member].loc[shared.index].to_numpy() > 0.5
            return pd.Series(f1_per_label(given, presence(shared.tolist(), labels)), labels)

        winners, _ = _choose(probabilities, gold, f1)
        return winners.to_dict()

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        taken = table.loc[table["member"] == table["label"].map(self.fitted), PROBABILITY_SCHEMA.names]
        unanswered = table.loc[table["probability"].isna(), "row_id"]
        return taken.assign(probability=taken["probability"].mask(taken["row_id"].isin(unanswered)))

    def describe(self) -> str:
        return "using the best member for each label"


@dataclass(frozen=True)
class Candidate:
    """A system or an ensemble, with the combiner and the rule that make its answers."""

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

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["member"].isin(self.members)]

    def apply(self, table: pd.DataFrame, fitted: Mapping[str, Any]) -> pd.DataFrame:
        rows = self.rows(table)
        return self.combiner.with_fitted(fitted).apply(rows) if self.combiner else rows.drop(columns="member")

    def out_of_fold(self, table: pd.DataFrame, gold: pd.Series) -> pd.DataFrame:
        return self.combiner.out_of_fold(self.rows(table), gold) if self.combiner else self.apply(table, {})


@dataclass(frozen=True)
class Best(Combiner):
    """Selects the member with the best main score, for any kind of task. Members may be ensembles.

    `members` are the systems behind all candidates.
    """

    learns, picks_one = True, True

    candidates: Sequence[Candidate] = field(kw_only=True)

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        # A combiner is given no users, so here each post counts as one.
        users = gold.index.to_series()
        tables = {candidate.name: candidate.out_of_fold(table, gold) for candidate in self.candidates}
        answers = {
            candidate.name: inner_fit(candidate.rule.with_users(users), tables[candidate.name], gold)
            for candidate in self.candidates
        }

        def main_score(shared: pd.Series, name: str) -> list[float]:
            task, stated = self.task, None
            if isinstance(task, ChoiceTask) and METRICS[task.metric].needs_probabilities:
                stated = average_folds(tables[name], task.labels)
            return [score_task(task, shared, answers[name], stated)[task.metric].value]

        winners, scores = _choose(answers, gold, main_score)
        chosen = self._candidate(winners[0])
        return {
            "chosen": chosen.name,
            "scores": scores.loc[0].dropna().to_dict(),
            "combiner": chosen.combiner.learn(chosen.rows(table), gold) if chosen.combiner else {},
        }

    def _candidate(self, name: str) -> Candidate:
        return next(candidate for candidate in self.candidates if candidate.name == name)

    @property
    def chosen_name(self) -> str:
        return self.fitted["chosen"]

    @property
    def chosen(self) -> Candidate:
        return self._candidate(self.chosen_name)

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.chosen.apply(table, self.fitted["combiner"])

    def out_of_fold(self, table: pd.DataFrame, gold: pd.Series) -> pd.DataFrame:
        """Return the chosen candidate's table of all folds: a cutoff for one system does not fit another."""
        return self.chosen.out_of_fold(table, gold)

    def match(self, reference: Reference) -> Self:
        if not (combiner := self.chosen.combiner):
            return self
        matched = combiner.with_fitted(self.fitted["combiner"]).match(reference)
        return self.with_chosen_fitted(matched.fitted)

    def with_chosen_fitted(self, fitted: Mapping[str, Any]) -> Self:
        return self.with_fitted(self.fitted | {"combiner": fitted})

    def rule_after(self, rule: Rule) -> Rule:
        return self.chosen.rule if self.chosen.keeps_answers else rule

    @property
    def used_members(self) -> Sequence[str]:
        return self.chosen.members

    def result_settings(self) -> dict[str, Any]:
        asked = self.task.model_dump(mode="json", include={"metric", "matching", "separator", "ordered"})
        if METRICS[self.task.metric].needs_high_risk:
            asked["positive"] = self.task.high_risk
        candidates = [
            [
                candidate.members,
                candidate.settings,
                candidate.rule.options.model_dump(),
                candidate.rule.shared.ties,
            ]
            for candidate in self.candidates
        ]
        return {"asked": asked, "candidates": candidates}

    @property
    def _names(self) -> str:
        return ", ".join(candidate.name for candidate in self.candidates)

    def describe(self) -> str:
        return (
            f"selecting whichever of {self._names} had the best out-of-fold {METRICS[self.task.metric].title}"
        )

    def notes(self, name: str, *, members_saw_folds: bool) -> list[str]:
        return [f"{name} was selected by nested cross-validation, from these candidates: {self._names}."]
