"""A cascade: cheap systems answer the posts that they are sure of, and pass the rest on to a costly one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds, best_label, by_fold, long_form
from riskfold.combine.calibration import Calibrator
from riskfold.combine.combiners import Combiner
from riskfold.combine.cross_fit import inner_fit
from riskfold.combine.matching import Reference, one_fold
from riskfold.combine.stacking import LEAK_NOTE, Stack
from riskfold.core.codebook import ChoiceTask
from riskfold.core.metrics import METRICS, metric_of_answers, scorable, score_confusions
from riskfold.core.predictions import PASSED_ON, is_among

DEFAULT_TOLERANCE = 0.01
# Thresholds are tried at these quantiles of the posts' doubt.
QUANTILES = np.arange(1, 101) / 100
# No doubt is as low as this threshold.
PASS_ALL = -1.0


@dataclass(frozen=True)
class Cascade(Combiner):
    """Passes only uncertain posts on to the last, most expensive member.

    A stack of the other members predicts the rest. The stack and the calibrated last member both state how
    likely each label is to be true. So one rule, which is fitted to their mixed table, serves both.
    """

    noun, learns, fits_probabilities, passes_on = "cascade", True, True, True
    task: ChoiceTask

    # How far the main score may fall below the costly member's.
    tolerance: float = field(default=DEFAULT_TOLERANCE, kw_only=True)
    # Those of new posts, by row id.
    texts: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)

    @property
    def cheap(self) -> list[str]:
        return list(self.members[:-1])

    @property
    def costly(self) -> str:
        return self.members[-1]

    @property
    def _stack(self) -> Stack:
        return Stack(self.task, self.cheap, fitted=self.fitted.get("stack", {}))

    @property
    def _calibrator(self) -> Calibrator:
        return Calibrator(self.task, self.fitted.get("calibrator", {}))

    def _costly_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["member"] == self.costly]

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        calibrator = self._calibrator.fit(self._costly_rows(table), gold)
        # On its own training posts, the stack would seem safer than it is.
        tables = self._stack.out_of_fold(table, gold), calibrator.apply(self._costly_rows(table))
        cheap, costly = (average_folds(rows, self.task.labels) for rows in tables)
        posts = scorable(gold, cheap, costly)
        return {
            "stack": self._stack.learn(table, gold),
            "calibrator": calibrator.fitted,
            "threshold": self._highest_safe_threshold(cheap.loc[posts], costly.loc[posts], gold[posts]),
        }

    def fit_for_new_posts(self, table: pd.DataFrame, gold: pd.Series) -> Self:
        """Set the threshold to pass on as many posts as the folds did, whose score and cost are reported.

        One more search could end far from theirs, since a few posts decide it.
        """
        fitted, passed = self.fit(table, gold), is_passed_on(inner_fit(self, table, gold))
        doubts = self._doubt(average_folds(fitted._stack.apply(table), self.task.labels))
        threshold = max(doubts.nsmallest((~passed).sum()), default=PASS_ALL)
        return fitted.with_fitted(fitted.fitted | {"threshold": threshold})

    def _doubt(self, stated: pd.DataFrame) -> pd.Series:
        """Return the probability that each post's likeliest label is wrong. A miss counts twice."""
        is_flagged = best_label(stated, self.task).isin(self.task.high_risk)
        return 1 - stated.max(axis=1) + stated[self.task.high_risk].sum(axis=1).mask(is_flagged, 0)

    def _highest_safe_threshold(self, cheap: pd.DataFrame, costly: pd.DataFrame, gold: pd.Series) -> float:
        """Return the highest doubt at which the score is within the tolerance, and misses do not rise."""
        if gold.empty:
            return PASS_ALL
        labels, doubts = cheap.columns, self._doubt(cheap).to_numpy()
        thresholds = np.append(PASS_ALL, np.quantile(doubts, QUANTILES))
        truth = labels.get_indexer(gold)
        by_cheap, by_costly = (labels.get_indexer(best_label(side, self.task)) for side in (cheap, costly))
        answers = np.where(doubts <= thresholds[:, None], by_cheap, by_costly)
        confusions = [np.bincount(truth * len(labels) + row, minlength=len(labels) ** 2) for row in answers]
        scores = score_confusions(self.task, np.array(confusions))
        is_high = labels.isin(self.task.high_risk)
        misses = (is_high[truth] & ~is_high[answers]).sum(axis=1)
        is_safe = ((scores[0] - scores).round(12) <= self.tolerance) & (misses <= misses[0])
        return float(thresholds[is_safe].max(initial=PASS_ALL))

    def with_texts(self, texts: Mapping[str, str]) -> Self:
        return replace(self, texts=texts)

    def passed_on(self, table: pd.DataFrame) -> list[str]:
        return list(self._unsure(self._stack.apply(table)))

    def _unsure(self, stacked: pd.DataFrame) -> pd.Index:
        # One fold decides for all, and it is the one that a fitted rule reads. That rule then sees a new post
        # just as it saw the held-out ones.
        deciding = stacked if self.texts is None else one_fold(stacked, self.texts)
        doubts = self._doubt(average_folds(deciding, self.task.labels))
        return doubts.index[~(doubts <= self.fitted["threshold"])]

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the cascade's table. The costly member's rows of the other posts may be absent."""
        stacked = self._stack.apply(table)
        stated, passed_on = by_fold(stacked, self.task.labels), self._unsure(stacked)
        if len(passed_on):
            costly = self._costly_rows(table[is_among(table["row_id"], passed_on)])
            rows = stated.index[is_among(stated.index.get_level_values("row_id"), passed_on)]
            stated.loc[rows] = by_fold(self._calibrator.apply(costly), self.task.labels).loc[rows]
        combined = long_form(stated)
        return combined.assign(**{PASSED_ON: is_among(combined["row_id"], passed_on)})

    def match(self, reference: Reference) -> Self:
        of_costly = Reference(self._costly_rows(reference.single), self._costly_rows(reference.answering))
        stack, calibrator = self._stack.match(reference), self._calibrator.match(of_costly)
        return self.with_fitted(self.fitted | {"stack": stack.fitted, "calibrator": calibrator.fitted})

    def result_settings(self) -> dict[str, Any]:
        asked = self.task.model_dump(mode="json", include={"metric", "ordered"})
        return {"asked": asked | {"positive": self.task.high_risk}, "tolerance": self.tolerance}

    def describe(self) -> str:
        title = METRICS[metric_of_answers(self.task)].title
        misses = " and missed no more high-risk posts" if self.task.high_risk else ""
        return (
            f"a cascade. A logistic regression on {' and '.join(self.cheap)} classified the posts on which "
            f"it was confident, and {self.costly} classified the rest. The confidence threshold was the "
            f"lowest that cost at most {self.tolerance:g} in {title}{misses}, compared with {self.costly}"
        )

    def notes(self, name: str, *, members_saw_folds: bool) -> list[str]:
        note = f"The confidence threshold of the cascade {name} was tuned by nested cross-validation."
        return [note + LEAK_NOTE if members_saw_folds else note]


def is_passed_on(table: pd.DataFrame) -> pd.Series:
    """Return for each post of a cascade's table whether the costly member answered it."""
    return table.groupby("row_id")[PASSED_ON].first()


class PassedShares(NamedTuple):
    """How much a cascade passes on."""

    of_posts: float
    # A post's cost is part fixed and part by its length, so this is the larger of the shares of both.
    of_work: float


def passed_shares(table: pd.DataFrame, texts: pd.Series) -> PassedShares:
    """Return the shares in a cascade's table of these posts."""
    is_passed = is_passed_on(table)
    of_characters = np.average(is_passed, weights=texts[is_passed.index].str.len())
    return PassedShares(float(is_passed.mean()), float(max(is_passed.mean(), of_characters)))
