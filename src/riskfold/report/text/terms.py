"""The terms that the report explains where they stand."""

import re
from collections.abc import Iterable

from riskfold.core.metrics import METRICS

# Beside the metrics, which explain themselves.
OTHERS = {
    "95% interval": "The range that the score could well have on other posts like these. "
    "Two intervals can overlap although one system is clearly better.",
    "adapter": "A small set of weights that is trained while the pretrained model stays as it is.",
    "backbone": "The pretrained model that a system starts from. Other systems have rows of their own.",
    "Brier": "The squared error of the probabilities. Lower is better.",
    "chosen after the fact": "These two systems were picked by the very scores that are tested, so take the "
    "result as a hint. For a claim, name the pair under `comparisons` before you look.",
    "composite": "The weighted mean of the tasks' main scores, with the codebook's weights.",
    "ECE": "Expected calibration error: how far stated probabilities are from how often they come true.",
    "ensemble": "A system that combines the answers of several others.",
    "F1": "The harmonic mean of precision and recall: high only if a label is seldom missed and seldom "
    "given wrongly. 1 is perfect.",
    "false positive rate": "Of the cases that are not high risk, the share that was flagged.",
    "final system": "The system that the config names, under `final`, to answer new posts. "
    "It need not be the best.",
    "Holm p": "A p-value that is raised to allow for the number of comparisons that were made.",
    "mix": "The tasks that one system learns together.",
    "nested": "Fitted again for each fold, on the other folds alone, so that the score stays held out.",
    "not held out": "Something in the system was fitted or chosen on the posts that it is scored on, "
    "or these share users or texts with those that it learnt from. The score is optimistic.",
    "out of fold": "The posts are split into folds. Each fold is answered by models and rules that never saw "
    "its labels.",
    "paired test": "Both systems are scored on the same resamples of the same posts, so that luck which "
    "they share cancels out.",
    "rate-matched": "A rule that gives each label to a fixed share of a file's posts, the likeliest first.",
    "precision": "Of the cases that were given a label, the share that truly has it.",
    "recall": "Of the cases that truly have a label, the share that was given it.",
    "support": "How many posts truly have the label.",
    "threshold": "The probability above which a label is given.",
    "under-triage": "A high-risk post that is given a level below high risk.",
    "zero-shot": "The pretrained model is only asked, and learns nothing from the labelled posts.",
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
