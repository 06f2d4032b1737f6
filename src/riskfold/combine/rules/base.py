"""What every decision rule is."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_type_hints

import pandas as pd
from pydantic import Field

from riskfold.combine.matching import Reference, one_fold
from riskfold.core.codebook import Task
from riskfold.core.schema import Settings
from riskfold.core.thresholds import Ties


class SharedDecisions(Settings):
    """The keys of `decisions` that hold for all tasks."""

    ties: Ties = "nearest"
    min_votes: int = Field(2, ge=1)


class RuleOptions(Settings):
    """A task's keys under `decisions.tasks`. A rule with options of its own adds them in a subclass."""

    rule: str


@dataclass(frozen=True)
class Levels:
    """The labels in the task that a rule `explains`, by row id: `learn` reads gold, `apply` answered."""

    gold: pd.Series
    answered: pd.Series


class Rule(ABC):
    """Makes one task's answers of a prediction table. A subclass is a kind of rule.

    The same object answers held-out posts through `cross_fit`, the submission, the test file and `predict`.
    """

    # Its name in a config, and the kinds of task that it can answer.
    name: ClassVar[str]
    task_kinds: ClassVar[tuple[str, ...]]
    # Whether it is fitted to out-of-fold predictions and their labels.
    learns: ClassVar[bool] = False
    # Whether it has nothing to work with in a system that gives only hard answers.
    needs_probabilities: ClassVar[bool] = False
    # The class that answers checklists under the same name and options, if this one does not.
    on_checklists: ClassVar["type[Rule] | None"] = None
    # Whether the table of rules has it even where the study does not use it.
    is_always_compared: ClassVar[bool] = True
    # Whether its values are matched to the mean of the folds, where a study's unlabelled posts allow that.
    matches_fold_mean: ClassVar[bool] = True

    # A rule with options annotates this with its own class of them.
    options: RuleOptions

    def __init__(
        self,
        task: Task,
        shared: SharedDecisions,
        options: RuleOptions,
        fitted: Mapping[str, Any] | None = None,
    ) -> None:
        self.task, self.shared, self.options = task, shared, options
        # Its JSON form: all that `learn` found.
        self.fitted = dict(fitted or {})
        self.levels: Levels | None = None
        # Each labelled post's user, by row id.
        self.users: pd.Series | None = None
        # Whether it is fitted to some folds' models, and then applied to all posts of another fold's model.
        self.crosses_models = False

    @classmethod
    def options_type(cls) -> type[RuleOptions]:
        return get_type_hints(cls)["options"]

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        """What it takes from held-out predictions and their labels, as plain JSON values.

        `gold` is indexed by row id, and is None where a post is not annotated.
        """
        return {}

    @abstractmethod
    def apply(self, table: pd.DataFrame) -> pd.Series:
        """Each post's answer by its row id: a label, a list of labels or of phrases, or NaN for none.

        A held-out post has the rows of one fold in the table, and a new post those of `rows_to_read`.
        """

    @abstractmethod
    def describe(self) -> str:
        """A sentence for the notes of a table of out-of-fold scores."""

    def describe_on_new_posts(self) -> str:
        """The same for a test file, as the words that follow the task's name."""
        return self.describe().removesuffix(".")

    def problems(self) -> Iterator[str]:
        """What is wrong with its options for this task. Each problem begins with its key."""
        return iter(())

    def warnings(self) -> list[str]:
        """What a user must know of how it was fitted."""
        return []

    @property
    def title(self) -> str:
        """Its name in a table."""
        return self.name.replace("_", " ")

    def fit(self, table: pd.DataFrame, gold: pd.Series) -> Self:
        return self.with_fitted(self.learn(table, gold))

    def with_fitted(self, fitted: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed.fitted = dict(fitted)
        return changed

    def shared_settings(self, on_new_posts: bool) -> dict[str, Any]:
        """Those of the study's shared keys that bear on its answers, with their values."""
        return {}

    def with_users(self, users: pd.Series, *, crosses_models: bool = False) -> Self:
        """The rule, lent what it needs to count users rather than posts when it is fitted."""
        changed = copy.copy(self)
        changed.users, changed.crosses_models = users, crosses_models
        return changed

    # What a rule learnt holds for one fold's probabilities. These carry it over to new posts.

    @property
    def needs_matching(self) -> bool:
        """Whether its answers rest on fitted values."""
        return self.learns

    def matched_values(self, reference: Reference) -> dict[str, Any] | None:
        """Its fitted values, changed so that both tables get each answer as often. None if it cannot."""
        return None

    def match(self, reference: Reference) -> Self:
        values = self.matched_values(reference) if self.needs_matching else None
        return self if values is None else self.with_fitted(self.fitted | values | {"is_matched": True})

    @property
    def reads_one_fold(self) -> bool:
        """Whether one fold answers each new post, and not the mean of all."""
        return self.needs_matching and not self.fitted.get("is_matched")

    def rows_to_read(self, table: pd.DataFrame, texts: Mapping[str, str]) -> pd.DataFrame:
        """What it is applied to, of all folds' predictions for these new posts."""
        return one_fold(table, texts) if self.reads_one_fold else table

    # Only a rule whose answers must agree with those to another task needs these two.

    @property
    def explains(self) -> str | None:
        """That task. Where it is answered too, the rule is lent its labels as `levels`."""
        return None

    def with_levels(self, gold: pd.Series | None = None, answered: pd.Series | None = None) -> Self:
        changed = copy.copy(self)
        changed.levels = Levels(
            pd.Series() if gold is None else gold, pd.Series() if answered is None else answered
        )
        return changed

    # Only a rule under which a post's answer depends on the other posts of its file needs the rest.

    def freeze(self, unlabelled: pd.DataFrame) -> Self:
        """The rule, with what `apply_alone` needs taken from the predictions for these posts."""
        return self

    def apply_alone(self, table: pd.DataFrame) -> pd.Series:
        """As `apply`, but each post gets the answer that it would get in a file of its own."""
        return self.apply(table)

    def name_alone(self) -> str:
        """How `apply_alone` decides."""
        return self.name
