"""One system's scores on each value of a further column, such as a forum or an age group."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import pandas as pd

from riskfold.analysis.bootstrap import Draws
from riskfold.core.codebook import spelling_key

BLANK = "(blank)"


@dataclass(frozen=True)
class Gap:
    """The difference between the group that scores highest and the one that scores lowest."""

    highest: str
    lowest: str
    difference: Draws
    # Times the number of pairs of groups, since this pair was picked for its difference.
    corrected_p: float


@dataclass(frozen=True)
class Subgroups:
    """The groups that may be shown, largest first, each with its scores by metric."""

    scores: dict[str, dict[str, Draws]]
    # How many values have too few users for that.
    withheld: int

    def largest_gap(self, metric: str) -> Gap | None:
        scores = {value: of_group[metric] for value, of_group in self.scores.items()}
        defined = {value: score for value, score in scores.items() if not math.isnan(score.values[0])}
        if len(defined) < 2:
            return None
        lowest, *_, highest = sorted(defined, key=lambda value: defined[value].values[0])
        high, low = defined[highest], defined[lowest]
        # The smaller group decides how sure the spread is.
        difference = replace(high.minus(low), effective_users=min(high.effective_users, low.effective_users))
        return Gap(highest, lowest, difference, min(difference.p_value() * math.comb(len(defined), 2), 1.0))


def score_subgroups(
    values: pd.Series, users: pd.Series, score: Callable[[pd.Index], dict[str, Draws]], min_users: int
) -> Subgroups:
    """Score each group with enough users. `values` has the column's cell for each scored post."""
    groups = by_value(values)
    shown = {value: posts for value, posts in groups.items() if users[posts].nunique() >= min_users}
    return Subgroups({value: score(posts) for value, posts in shown.items()}, len(groups) - len(shown))


def by_value(values: pd.Series) -> dict[str, pd.Index]:
    """Group the posts by a column, the commonest value first. Spellings that differ in case are one."""
    values = values.fillna(BLANK).str.strip()
    groups = sorted((cells for _, cells in values.groupby(values.map(spelling_key))), key=len, reverse=True)
    return {cells.mode()[0]: cells.index for cells in groups}
