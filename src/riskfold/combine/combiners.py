"""Combiners, which make one prediction table of the tables of an ensemble's members."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import pandas as pd

from riskfold.combine.cross_fit import Fittable, inner_fit
from riskfold.combine.matching import Reference
from riskfold.combine.overlap import merge_overlapping
from riskfold.combine.quoting import agreed_phrases
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import Task
from riskfold.core.metrics import by_characters
from riskfold.core.predictions import KEY, SPAN_SCHEMA


def stack_members(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the members' tables, with a column `member`. This is what a combiner reads."""
    return pd.concat([table.assign(member=name) for name, table in tables.items()], ignore_index=True)


@dataclass(frozen=True)
class Combiner(Fittable):
    """A combiner works fold by fold, so its result is a prediction table like any other."""

    # What a table calls its result.
    noun: ClassVar[str] = "average"
    # Whether its checklist answers are final, so that no rule is fitted to them.
    decided: ClassVar[bool] = False
    # Whether it passes on the table of a single candidate, which may be an ensemble itself.
    picks_one: ClassVar[bool] = False
    # Whether it turns hard answers into each label's share of the votes.
    counts_votes: ClassVar[bool] = False
    # Whether it fits a model to the members' numbers. It then gives probabilities, and needs `match`.
    fits_probabilities: ClassVar[bool] = False
    # Whether its last member answers only the posts that the others pass on.
    passes_on: ClassVar[bool] = False

    task: Task
    members: Sequence[str]
    # How many members must answer a post, or produce a phrase. None for the combiner's own default.
    quorum: int | None = None
    fitted: dict[str, Any] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the ensemble's table. By default, a post that any member left unanswered has no answer."""

    @abstractmethod
    def describe(self) -> str:
        """Return the words that complete "The ensemble combined its members by", for the methods."""

    def notes(self, name: str, *, members_saw_folds: bool) -> list[str]:
        """Return the notes that a table of scores needs about the ensemble of this name."""
        return []

    def result_settings(self) -> dict[str, Any]:
        """Return what decides its table, beside the ensemble's keys, the members' tables and the labels."""
        return {}

    def _tables(self, table: pd.DataFrame) -> list[pd.DataFrame]:
        return [table[table["member"] == member] for member in self.members]

    def fit_for_new_posts(self, table: pd.DataFrame, gold: pd.Series) -> Self:
        """Fit it to all folds."""
        return self.fit(table, gold)

    # The rest is asked of a fitted combiner.

    def out_of_fold(self, table: pd.DataFrame, gold: pd.Series) -> pd.DataFrame:
        """Return the table to which the following rule is fitted, given the combiner's own training table."""
        return inner_fit(self, table, gold)

    def match(self, reference: Reference) -> Self:
        """Return the combiner for the members' refitted models."""
        return self

    def with_chosen_fitted(self, fitted: Mapping[str, Any]) -> Self:
        """Return it with these values for the ensemble that answers: itself, or the one that it picked."""
        return self.with_fitted(fitted)

    def with_texts(self, texts: Mapping[str, str]) -> Self:
        """Return the combiner for these new posts, each of which has the rows of all folds."""
        return self

    def passed_on(self, table: pd.DataFrame) -> list[str]:
        """Return the ids of the posts for its last member, from the others' rows. Only if it `passes_on`."""
        raise NotImplementedError

    def rule_after(self, rule: Rule) -> Rule:
        """Return the rule that follows it, given the ensemble's own rule."""
        return rule

    @property
    def used_members(self) -> Sequence[str]:
        """Return the systems whose tables `apply` reads."""
        return self.members

    @property
    def chosen_name(self) -> str:
        """Return the name of the candidate that it picked. Only a combiner that `picks_one` has one."""
        raise NotImplementedError


class Mean(Combiner):
    """Averages the members' probabilities."""

    counts_votes = True

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        columns = [rows.set_index([*KEY, "label"])["probability"] for rows in self._tables(table)]
        stated = pd.concat(columns, axis=1)
        is_answered = stated.count(axis=1) >= (self.quorum or len(self.members))
        return stated.mean(axis=1).where(is_answered).rename("probability").reset_index()

    def describe(self) -> str:
        return "averaging their predicted probabilities"


class Consensus(Combiner):
    """Members vote on identical phrases."""

    @property
    def _votes(self) -> int:
        return self.quorum or len(self.members) // 2 + 1

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        # A member that did not answer has not voted for "no evidence". To keep such a post only where the
        # others agree on a phrase would bias the score.
        unanswered = table.loc[table["status"] == "missing", "row_id"]
        answered = table[~table["row_id"].isin(unanswered)]
        agreed = agreed_phrases(answered, KEY, "member", self._votes, by_place=by_characters(self.task))
        merged = table[KEY].drop_duplicates().merge(agreed, on=KEY, how="left")
        merged["status"] = merged["status"].fillna("none").mask(merged["row_id"].isin(unanswered), "missing")
        return merged[SPAN_SCHEMA.names]

    def describe(self) -> str:
        return f"keeping the phrases that at least {self._votes} of them extracted"


class Overlap(Combiner):
    """Overlapping phrases are merged, and their probabilities averaged."""

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        return merge_overlapping(table, "member", self.quorum or 1)

    def describe(self) -> str:
        return "pooling their phrases and merging those that overlap"
