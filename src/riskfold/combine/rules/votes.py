"""The default rule of a spans task."""

from typing import Any

import pandas as pd

from riskfold.combine.quoting import located
from riskfold.combine.rules.base import SpansRule


class Votes(SpansRule):
    """Quotes the phrases that enough folds produced.

    A held-out post has one fold, whose phrases all count.
    """

    name = "votes"

    @property
    def min_votes(self) -> int:
        return self.shared.min_votes

    def locate(self, table: pd.DataFrame) -> pd.Series:
        is_heldout = (table["split"] == "heldout").all()
        return located(table, self.task, 1 if is_heldout else self.min_votes)

    def describe(self) -> str:
        return "Each post was scored on the phrases that one model extracted from it."

    def describe_on_new_posts(self) -> str:
        return f"A phrase was kept if the models of at least {self.min_votes} folds extracted it."

    def shared_settings(self, on_new_posts: bool) -> dict[str, Any]:
        return {"min_votes": self.min_votes} if on_new_posts else {}
