"""The config keys of ensembles and decision rules."""

from typing import Literal

from pydantic import Field

from riskfold.core.schema import Names, Settings


class Ensemble(Settings):
    members: list[str] = Field(min_length=2)
    tasks: Names | None = None
    min_votes: int | None = Field(None, ge=1)
    # In place of the mean: each label of a checklist from the member that is best at it.
    select: Literal["nested", "all_folds"] | None = None


class Decisions(Settings):
    rule: Literal["rate_matched", "threshold", "half"] = "rate_matched"
    ties: Literal["nearest", "positive", "negative"] = "nearest"
    min_votes: int = Field(2, ge=1)
