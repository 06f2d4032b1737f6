"""The terms that the report explains where they stand."""

import re
from collections.abc import Iterable

from riskfold.core.metrics import METRICS

# Beside the metrics, which explain themselves.
OTHERS = {
    "95% confidence intervals": "The range of scores that is plausible for other posts like these. "
    "Two intervals can overlap even if one system is significantly better.",
    "backbone": "The pretrained language model that a system starts from.",
    "bootstrap": "Drawing many samples from the data, with replacement, to see how much a score varies.",
    "Brier": "The mean squared error of the predicted probabilities. Lower is better.",
    "calibration": "How well predicted probabilities match the frequencies that are observed.",
    "composite": "The weighted mean of the tasks' main scores, with the codebook's weights.",
    "cross-validated": "The posts are split into folds. Each fold is predicted by a model that was trained "
    "on the other folds.",
    "diagnostic accuracy": "How well a system tells high-risk cases from the rest, as for a screening test.",
    "ECE": "Expected calibration error: the mean gap between predicted probability and observed frequency.",
    "ensemble": "A system that combines the predictions of several others.",
    "F1": "The harmonic mean of precision and recall. It is high only if a label is seldom missed and seldom "
    "predicted wrongly. 1 is perfect.",
    "false positive rate": "The proportion of cases without high risk that were wrongly flagged.",
    "final system": "The system that the config names, under “final”, to predict new posts. "
    "It need not be the best.",
    "fine-tuned": "Trained further on the labelled posts, starting from a pretrained model.",
    "held out": "A score is held out if the scored posts played no part in training, tuning or selecting the "
    "system. Otherwise the score is optimistic.",
    "Holm p": "A p-value that is corrected for multiple comparisons by Holm's method.",
    "logit adjustment": "Dividing each label's probability by a power of its frequency, so that rare labels "
    "are predicted more often.",
    "mix": "The set of tasks that one system is trained on.",
    "nested cross-validation": "Each fold's thresholds and weights are tuned on the other folds only, so "
    "that tuning does not inflate the score.",
    "out of fold": "Predicted by a model that was not trained on the post's cross-validation fold.",
    "paired test": "Both systems are scored on the same bootstrap samples, as in a within-subjects test.",
    "post hoc": "The two systems were picked after the scores were known, so treat the result as "
    "exploratory. For a confirmatory test, name the pair under “comparisons” beforehand.",
    "rate-matched": "A rule that gives each label to a fixed share of the posts, those with the highest "
    "probabilities.",
    "precision": "Of the cases that were predicted to have a label, the proportion that truly have it.",
    "recall": "Of the cases that truly have a label, the proportion that were predicted to have it.",
    "support": "The number of posts that truly have the label.",
    "threshold": "The probability above which a label is predicted.",
    "under-triage": "Predicting a level below high risk for a high-risk post.",
    "zero-shot": "A pretrained model that is only prompted, and never trained on the labelled posts.",
}


def _key(term: str) -> str:
    return term.lower().replace(" ", "-")


class Terms:
    """The glossary of one page, which holds the terms found in its texts. A user's name is never a term."""

    def __init__(self, names: Iterable[str]) -> None:
        of_metrics = {metric.title: metric.explanation for metric in METRICS.values()}
        self._known = {_key(term): (term, meaning) for term, meaning in (OTHERS | of_metrics).items()}
        self._names, self._used = set(names), set[str]()
        terms = sorted(self._known, key=len, reverse=True)
        spellings = "|".join("[ -]".join(map(re.escape, term.split("-"))) for term in terms)
        self._pattern = re.compile(rf"(?<![\w-])({spellings})(?![\w-])", re.IGNORECASE)

    def split(self, text: str) -> list[tuple[str, str]]:
        """Split a text at its terms. Each part comes with its explanation's anchor, or an empty one."""
        if text in self._names:
            return [(text, "")]
        stretches = enumerate(self._pattern.split(text))
        return [(part, self._anchor(part) if index % 2 else "") for index, part in stretches if part]

    def anchors(self, text: str) -> str:
        return " ".join(anchor for _, anchor in self.split(text) if anchor)

    def _anchor(self, term: str) -> str:
        if term in self._names or _key(term) not in self._known:
            return ""
        self._used.add(_key(term))
        return f"term-{_key(term)}"

    def used(self) -> list[tuple[str, str, str]]:
        """Return the anchor, the term and the meaning of each one that was found so far."""
        return [(f"term-{key}", *self._known[key]) for key in sorted(self._used)]
