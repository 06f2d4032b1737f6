"""Combiners, which make one prediction table of the tables of an ensemble's members."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.cross_fit import inner_fit
from riskfold.combine.matching import Reference
from riskfold.combine.overlap import merge_overlapping
from riskfold.combine.quoting import agreed_phrases
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import ChecklistTask, Task
from riskfold.core.metrics import by_characters
from riskfold.core.predictions import KEY, PROBABILITY_SCHEMA, SPAN_SCHEMA
from riskfold.core.tally import presence


def stack_members(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """What a combiner reads: the members' tables under each other, with a column `member`."""
    return pd.concat([table.assign(member=name) for name, table in tables.items()], ignore_index=True)


@dataclass(frozen=True)
class Combiner(ABC):
    """Combines fold by fold, so that its result is a prediction table like any other."""

    # Whether it is fitted to out-of-fold predictions and their labels.
    learns: ClassVar[bool] = False
    # Whether its checklist answers are final, so that no rule is fitted to them.
    decided: ClassVar[bool] = False

    task: Task
    members: Sequence[str]
    # Its JSON form: all that `learn` found.
    fitted: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        """What it takes from the members' held-out predictions and the labels, as plain JSON values."""
        return {}

    @abstractmethod
    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        """By default, a post that any member left without an answer has none."""

    @abstractmethod
    def describe(self) -> str:
        """A few words, for the model card."""

    def result_settings(self) -> dict[str, Any]:
        """What decides its table, beside the ensemble's keys, the members' tables and the labels."""
        return {}

    def fit(self, table: pd.DataFrame, gold: pd.Series) -> Self:
        return self.with_fitted(self.learn(table, gold))

    def with_fitted(self, fitted: Mapping[str, Any]) -> Self:
        return replace(self, fitted=fitted)

    def _tables(self, table: pd.DataFrame) -> list[pd.DataFrame]:
        return [table[table["member"] == member] for member in self.members]

    # The rest is asked of a fitted combiner.

    def out_of_fold(self, table: pd.DataFrame, gold: pd.Series) -> pd.DataFrame:
        """What the rule that follows it is fitted to, from the table that it was fitted to itself."""
        return inner_fit(self, table, gold)

    def match(self, reference: Reference) -> Self:
        """The combiner for the members' refitted models. Only one that weighs probabilities changes."""
        return self

    def rule_after(self, rule: Rule) -> Rule:
        """The rule that follows it, where the ensemble has this one."""
        return rule

    @property
    def used_members(self) -> Sequence[str]:
        """Those whose tables `apply` reads."""
        return self.members


@dataclass(frozen=True)
class Mean(Combiner):
    """The probabilities of the members that answered, with equal weights. By default, all must have."""

    min_answers: int | None = None

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        columns = [rows.set_index([*KEY, "label"])["probability"] for rows in self._tables(table)]
        stated = pd.concat(columns, axis=1)
        is_answered = stated.count(axis=1) >= (self.min_answers or len(self.members))
        return stated.mean(axis=1).where(is_answered).rename("probability").reset_index()

    def describe(self) -> str:
        return "the mean of their probabilities"


@dataclass(frozen=True)
class Consensus(Combiner):
    """The phrases that enough members produced: by default, more than half."""

    min_votes: int | None = None

    @property
    def _votes(self) -> int:
        return self.min_votes or len(self.members) // 2 + 1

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
        return f"the phrases that at least {self._votes} of them produced"


@dataclass(frozen=True)
class Overlap(Combiner):
    """The members' phrases, merged where they overlap, each with the members' mean probability."""

    min_votes: int | None = None

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        return merge_overlapping(table, "member", self.min_votes or 1)

    def describe(self) -> str:
        return "their phrases, merged where they overlap"


class Select(Combiner):
    """Each label of a checklist from the first member with the best F1 on it."""

    learns, decided = True, True
    task: ChecklistTask

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        """Each label's member, judged on the posts that all members answered."""
        gold, labels = gold.dropna(), list(self.task.labels)
        said = np.stack(
            [average_folds(rows, labels).loc[gold.index].to_numpy() for rows in self._tables(table)]
        )
        shared = ~np.isnan(said).any(axis=(0, 2))
        given, present = said[:, shared] > 0.5, presence(gold[shared].tolist(), labels)
        f1 = 2 * (given & present).sum(axis=1) / np.maximum(given.sum(axis=1) + present.sum(axis=0), 1)
        return {label: self.members[best] for label, best in zip(labels, f1.argmax(axis=0), strict=True)}

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        taken = table.loc[table["member"] == table["label"].map(self.fitted), PROBABILITY_SCHEMA.names]
        unanswered = table.loc[table["probability"].isna(), "row_id"]
        return taken.assign(probability=taken["probability"].mask(taken["row_id"].isin(unanswered)))

    def describe(self) -> str:
        return "each label from the one that is best at it"
