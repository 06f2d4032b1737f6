"""The rules of a spans task."""

from abc import abstractmethod
from typing import Any

import pandas as pd

from riskfold.combine.quoting import located, phrase_texts
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import SpansTask


class SpansRule(Rule):
    """A rule that quotes phrases. It says where each stands, so that they can be marked in the post."""

    task_kinds = ("spans",)
    task: SpansTask

    @abstractmethod
    def locate(self, table: pd.DataFrame) -> pd.Series:
        """Each post's phrases, as pairs of their start and their text."""

    def apply(self, table: pd.DataFrame) -> pd.Series:
        return phrase_texts(self.locate(table))


class Votes(SpansRule):
    """The phrases that enough folds produced. A held-out post has one fold, whose phrases all count."""

    name = "votes"

    def locate(self, table: pd.DataFrame) -> pd.Series:
        is_heldout = (table["split"] == "heldout").all()
        return located(table, self.task, 1 if is_heldout else self.shared.min_votes)

    def describe(self) -> str:
        return "A post gets the phrases of the fold that held it out."

    def describe_on_new_posts(self) -> str:
        return f"the phrases that at least {self.shared.min_votes} folds produced"

    def shared_settings(self, on_new_posts: bool) -> dict[str, Any]:
        return {"min_votes": self.shared.min_votes} if on_new_posts else {}
