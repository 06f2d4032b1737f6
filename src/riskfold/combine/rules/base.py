"""The base classes of decision rules and their options."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_type_hints

import pandas as pd
from pydantic import Field

from riskfold.combine.cross_fit import Fittable
from riskfold.combine.matching import Reference, one_fold
from riskfold.combine.quoting import phrase_texts
from riskfold.core.codebook import ChoiceTask, SpansTask, Task
from riskfold.core.schema import Settings
from riskfold.core.thresholds import Ties


def high_levels(task: Task, lowest: str | None) -> list[str]:
    """Return a scale's levels from `lowest` up, or else the labels that the codebook makes high risk."""
    if lowest is None or not isinstance(task, ChoiceTask):
        return task.high_risk
    return list(task.labels)[list(task.labels).index(lowest) :]


class SharedDecisions(Settings):
    """The keys of `decisions` that hold for all tasks."""

    ties: Ties = "nearest"
    """Whether posts tied at a `rate_matched` threshold get the label. `nearest` stays closest to the target
    rate.
    """
    min_votes: int = Field(2, ge=1)
    """Folds that must quote a phrase of a new post, under `votes`. With only one model, the default is 1."""


class RuleOptions(Settings):
    """The rule for the task NAME, overriding the rule for its kind of task.

    A rule with options of its own adds them in a subclass.
    """

    rule: str
    """The rule's name."""

    def high_risk_labels(self, task: Task, lowest: str | None = None) -> list[str]:
        """Return the labels that must not be missed."""
        return high_levels(task, lowest)

    def with_high_risk(self, labels: list[str]) -> Self:
        """Return the options with the study's high-risk labels filled in, if the rule reads those."""
        return self


@dataclass(frozen=True)
class Levels:
    """The gold labels and the answers, by row id, of the task that a rule's evidence `explains`."""

    gold: pd.Series
    answered: pd.Series


class Rule(Fittable):
    """A rule makes one task's answers of a prediction table.

    The same object answers held-out posts through `cross_fit`, the submission, the test file and `predict`.
    """

    # Its name in a config, and the kinds of task that it can answer.
    name: ClassVar[str]
    task_kinds: ClassVar[tuple[str, ...]]
    # Whether it has nothing to work with in a system that gives only hard answers.
    needs_probabilities: ClassVar[bool] = False
    # The class that answers checklists under the same name and options, if this one does not.
    on_checklists: ClassVar["type[Rule] | None"] = None
    # Whether the table of rules has it even where the study does not use it.
    is_always_compared: ClassVar[bool] = True
    # Whether its values are matched to the mean of the folds, where a study's unlabelled posts allow that.
    matches_fold_mean: ClassVar[bool] = True
    # Whether it promises a limit on misses, which holds only for probabilities like those of its fit.
    limits_misses: ClassVar[bool] = False
    # Whether all that it learns is only shown in a table, so that it answers alike without a fit.
    answers_unfitted: ClassVar[bool] = False

    # A rule with options annotates this with its own class of them.
    options: RuleOptions

    def __init__(self, task: Task, shared: SharedDecisions, options: RuleOptions) -> None:
        self.task, self.shared, self.options = task, shared, options
        self.fitted: dict[str, Any] = {}
        self.levels: Levels | None = None
        # Each labelled post's user, by row id.
        self.users: pd.Series | None = None
        # Whether it is fitted to some folds' models, and then applied to all posts of another fold's model.
        self.crosses_models = False

    @classmethod
    def options_type(cls) -> type[RuleOptions]:
        return get_type_hints(cls)["options"]

    @abstractmethod
    def apply(self, table: pd.DataFrame) -> pd.Series:
        """Return each post's answer by row id: a label, a list of labels or of phrases, or NaN for none.

        A held-out post has the rows of one fold in the table, and a new post those of `rows_to_read`.
        """

    @abstractmethod
    def describe(self) -> str:
        """Return a sentence for the notes of a table of out-of-fold scores."""

    def explain(self) -> str:
        """Return the sentences for a paper's methods. `report/text/references.py` lists what they cite."""
        return self.describe()

    def describe_on_new_posts(self) -> str:
        """Return a sentence for the notes of a test set's table."""
        return self.describe()

    def problems(self) -> Iterator[str]:
        """Yield what is wrong with its options for this task. Each problem begins with its key."""
        return iter(())

    def warnings(self) -> list[str]:
        """Return what a user must know of how it was fitted."""
        return []

    @property
    def title(self) -> str:
        """Return its name in a table."""
        return self.name.replace("_", " ")

    def locate(self, table: pd.DataFrame) -> pd.Series:
        """Return each post's phrases as (start, text) pairs. Only a rule for spans has any."""
        raise NotImplementedError

    def label_rows(self, table: pd.DataFrame) -> list[tuple[str, float, float, float, int]]:
        """Return (label, threshold, rate, cutoff, positives) on these posts, if it has cutoffs by label."""
        return []

    @property
    def min_votes(self) -> int | None:
        """Return how many folds must agree on a new post's answer, or None if the folds do not vote."""
        return None

    def shared_settings(self, on_new_posts: bool) -> dict[str, Any]:
        """Return the shared keys of `decisions` that bear on its answers, with their values."""
        return {}

    def with_users(self, users: pd.Series, *, crosses_models: bool = False) -> Self:
        """Return a copy that knows each post's user, so that it can count users when it is fitted."""
        return self._copy_with(users=users, crosses_models=crosses_models)

    # What a rule learnt holds for one fold's probabilities. These carry it over to new posts.

    @property
    def needs_matching(self) -> bool:
        """Return whether its answers rest on fitted values."""
        return self.learns

    def matched_values(self, reference: Reference) -> dict[str, Any] | None:
        """Return fitted values under which both tables get each answer as often, or None if it cannot."""
        return None

    def match(self, reference: Reference) -> Self:
        values = self.matched_values(reference) if self.needs_matching else None
        return self if values is None else self.with_fitted(self.fitted | values | {"is_matched": True})

    @property
    def reads_one_fold(self) -> bool:
        """Return whether one fold answers each new post, and not the mean of all."""
        return self.needs_matching and not self.fitted.get("is_matched")

    def rows_to_read(self, table: pd.DataFrame, texts: Mapping[str, str]) -> pd.DataFrame:
        """Return the rows that it is applied to, out of all folds' predictions for these new posts."""
        return one_fold(table, texts) if self.reads_one_fold else table

    # Only a rule whose answers must agree with those to another task needs these two.

    @property
    def explains(self) -> str | None:
        """Return that task's name. If it is answered too, the rule is given its labels as `levels`."""
        return None

    def with_levels(self, gold: pd.Series | None = None, answered: pd.Series | None = None) -> Self:
        levels = Levels(pd.Series() if gold is None else gold, pd.Series() if answered is None else answered)
        return self._copy_with(levels=levels)

    # Only a rule under which a post's answer depends on the other posts of its file needs the rest.

    def freeze(self, unlabelled: pd.DataFrame) -> Self:
        """Return a copy that has taken what `apply_alone` needs from the predictions for these posts."""
        return self

    def apply_alone(self, table: pd.DataFrame) -> pd.Series:
        """Give each post the answer that `apply` would give it in a file of its own."""
        return self.apply(table)

    def name_alone(self) -> str:
        """Name the way in which `apply_alone` decides."""
        return self.name


class SpansRule(Rule):
    """A rule that quotes phrases. It says where each stands, so that they can be marked in the post."""

    task_kinds = ("spans",)
    task: SpansTask

    @abstractmethod
    def locate(self, table: pd.DataFrame) -> pd.Series: ...

    def apply(self, table: pd.DataFrame) -> pd.Series:
        return phrase_texts(self.locate(table))
