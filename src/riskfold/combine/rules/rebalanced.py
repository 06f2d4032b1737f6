"""Logit adjustment, which favours the rare labels of a choice task."""

from typing import Any

import pandas as pd

from riskfold.combine.average import average_folds, best_label, training_set
from riskfold.combine.matching import Reference, matched_weights
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import ChoiceTask
from riskfold.core.metrics import METRICS, metric_of_answers, score_task

# 0 gives the likeliest label, and 1 treats the rare ones as if of average size. Of equals, the first wins.
STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)


class Rebalanced(Rule):
    """Logit adjustment: divides a rare label's probability by its frequency, raised to a tuned power.

    Only that power is fitted, which few posts suffice for (Menon et al., arXiv:2007.07314).
    """

    name, task_kinds, learns = "rebalanced", ("choice",), True
    task: ChoiceTask

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        known, known_gold = training_set(self.task, table, gold)
        # One more of each, so that a label that no post has gets a finite weight.
        counts = known_gold.value_counts().reindex(known.columns, fill_value=0) + 1
        metric = metric_of_answers(self.task)
        # Balanced accuracy is highest where each label is divided by its frequency, the common ones too.
        favour = (counts.mean() / counts).clip(lower=0 if metric == "balanced_accuracy" else 1)
        weights = [favour**strength for strength in STRENGTHS]
        answers = [best_label(known * of_labels, self.task) for of_labels in weights]
        scores = pd.Series([score_task(self.task, gold, said)[metric].value for said in answers])
        best = scores.fillna(-1).argmax()
        return {"strength": STRENGTHS[best], "weights": weights[best].to_dict()}

    def apply(self, table: pd.DataFrame) -> pd.Series:
        probabilities = average_folds(table, self.task.labels)
        return best_label(probabilities * pd.Series(self.fitted["weights"])[probabilities.columns], self.task)

    def matched_values(self, reference: Reference) -> dict[str, Any]:
        labels = list(self.task.labels)
        weights = pd.Series(self.fitted["weights"])[labels].to_numpy()
        matched = matched_weights(weights, *reference.probabilities(labels))
        return {"weights": dict(zip(labels, matched.tolist(), strict=True))}

    def describe(self) -> str:
        title = METRICS[metric_of_answers(self.task)].title
        return (
            f"Rare labels were weighted up by logit adjustment, tuned for {title} by nested cross-validation."
        )

    def explain(self) -> str:
        metric = metric_of_answers(self.task)
        return (
            "We predicted the most probable label after logit adjustment (Menon et al., 2021). This "
            "raises the probabilities of rare labels, relative to common ones. Its strength was "
            f"tuned for {METRICS[metric].title} by nested cross-validation."
        )

    def describe_on_new_posts(self) -> str:
        return "Rare labels were weighted up by logit adjustment, tuned on the out-of-fold predictions."
