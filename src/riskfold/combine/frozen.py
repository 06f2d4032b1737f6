"""A checklist's decision rule for new posts, where one post's answer must not depend on the others."""

import math
from fractions import Fraction
from typing import Self

import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.cutoffs import LabelRule
from riskfold.combine.decide import ChecklistRule, labels_given
from riskfold.combine.settings import Decisions
from riskfold.core.schema import Settings

# JSON has no infinity. Probabilities are always above the first, and never above the second.
ALWAYS, NEVER = -1.0, 1.0


class FrozenLabel(Settings):
    threshold: float
    rate: Fraction
    # For the mean over folds. With none, the folds vote, each at `threshold`.
    cutoff: float | None


class FrozenRule(Settings):
    settings: Decisions
    labels: dict[str, FrozenLabel]

    @classmethod
    def of(cls, rule: ChecklistRule, settings: Decisions, unlabelled: pd.DataFrame) -> Self:
        """`unlabelled` holds the probabilities of the posts that set the cutoffs, and may be empty."""
        labels = {}
        for label, own in rule.labels.items():
            cutoff = own.cutoff(unlabelled[label].to_numpy())
            # These posts were too few to hold the label's rate, as 0.4% of 100 are.
            undecided = settings.rule == "rate_matched" and math.isinf(cutoff)
            labels[label] = FrozenLabel(
                threshold=_finite(own.threshold), rate=own.rate, cutoff=None if undecided else _finite(cutoff)
            )
        return cls(settings=settings, labels=labels)

    def apply(self, table: pd.DataFrame) -> pd.Series:
        means = average_folds(table, self.labels)
        thresholds = table["label"].map({label: own.threshold for label, own in self.labels.items()})
        votes = average_folds(table.assign(probability=table["probability"] > thresholds), self.labels)
        given = {
            label: votes[label] > 0.5 if own.cutoff is None else means[label] > own.cutoff
            for label, own in self.labels.items()
        }
        return labels_given(pd.DataFrame(given)[means.notna().all(axis=1)]).reindex(means.index)

    @property
    def over_a_file(self) -> ChecklistRule:
        """The submission's rule."""
        return ChecklistRule(
            {label: LabelRule(self.settings, own.threshold, own.rate) for label, own in self.labels.items()}
        )

    def name(self, *, over_a_file: bool) -> str:
        if over_a_file or self.settings.rule != "rate_matched":
            return self.settings.rule
        voted = [label for label, own in self.labels.items() if own.cutoff is None]
        if len(voted) == len(self.labels):
            return "fold_votes"
        return f"frozen_cutoffs; fold_votes for {', '.join(voted)}" if voted else "frozen_cutoffs"


def _finite(cutoff: float) -> float:
    return min(max(cutoff, ALWAYS), NEVER)
