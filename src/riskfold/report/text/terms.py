"""The terms that the report explains where they stand."""

import re
from collections.abc import Iterable

from riskfold.core.metrics import METRICS

FLOOR = "The score of answers that ignore the post: the most common label, say, or no evidence at all."
OUT_OF_FOLD = (
    "The posts are split into folds. Each fold is answered by models and rules that never saw its labels."
)

# By the metric's name, since its title may change.
OF_METRICS = {
    "accuracy": "The share of posts with the right label.",
    "weighted_f1": "The mean of each label's F1, weighted by its posts, so common labels count most. "
    "1 is perfect.",
    "macro_f1": "The plain mean of each label's F1, so a rare label counts as much as a common one. "
    "1 is perfect.",
    "weighted_precision": "The share of a label's answers that are right, averaged with weights by "
    "its posts.",
    "weighted_recall": "The share of a label's posts that are found, weighted by its posts. "
    "It equals accuracy.",
    "mean_auroc": "The mean of each label's AUROC. It needs no threshold: 0.5 is chance, and 1 is perfect.",
    "missed_share": "Of the high-risk posts, the share that was not flagged. Lower is better.",
    "qwk": "Quadratic weighted kappa: agreement with the true level, where far misses cost most. "
    "0 is chance, and 1 is perfect.",
    "spearman": "The rank correlation of true and given levels. 0 is chance, and 1 is perfect.",
    "mae": "Mean absolute error: by how many levels an answer is off, on average. Lower is better.",
    "mse": "Mean squared error, in levels. Lower is better.",
    "adjacent_error_share": "Of all errors, the share that is one level off.",
    "false_alarm_rate": "Of the posts at the lowest level, the share that was given a higher one.",
    "phrase_f1": "How well the quoted phrases match the annotators', averaged over posts. 1 is perfect.",
    "phrase_f1_floor": FLOOR,
    "phrase_f1_with_evidence": "Phrase F1 on only those posts in which the annotators marked a phrase.",
    "char_f1": "How well the marked characters match the annotators', averaged over posts. 1 is perfect.",
    "char_f1_floor": FLOOR,
    "words_per_phrase": "The mean length of a quoted phrase.",
    "phrases_per_post": "How many phrases are quoted from a post, on average.",
}
OTHERS = {
    "95% interval": "The range that the score could well have on other posts like these. "
    "Two intervals can overlap although one system is clearly better.",
    "adapter": "A small set of weights that is trained while the pretrained model stays as it is.",
    "AUROC": "The chance that a post with the label gets a higher probability than one without. "
    "0.5 is chance.",
    "backbone": "The pretrained model that a system starts from. Other systems have rows of their own.",
    "Brier": "The squared error of the probabilities. Lower is better.",
    "chosen after the fact": "These two systems were picked by the very scores that are tested, so take the "
    "result as a hint. For a claim, name the pair under `comparisons` before you look.",
    "composite": "The weighted mean of the tasks' main scores, with the codebook's weights.",
    "ECE": "Expected calibration error: how far stated probabilities are from how often they come true.",
    "ensemble": "A system that combines the answers of several others.",
    "F1": "The harmonic mean of precision and recall: high only if a label is seldom missed and seldom "
    "given wrongly. 1 is perfect.",
    "final system": "The system that the config names, under `final`, to answer new posts. "
    "It need not be the best.",
    "floor": FLOOR,
    "Holm p": "A p-value that is raised to allow for the number of comparisons that were made.",
    "mix": "The tasks that one system learns together.",
    "nested": "Fitted again for each fold, on the other folds alone, so that the score stays held out.",
    "not held out": "Something in the system was fitted or chosen on the posts that it is scored "
    "on, or these "
    "share users or texts with those that it learnt from. The score is optimistic.",
    "out of fold": OUT_OF_FOLD,
    "paired test": "Both systems are scored on the same resamples of the same posts, so that luck which "
    "they share cancels out.",
    "rate-matched": "A rule that gives each label to a fixed share of a file's posts, the likeliest first.",
    "support": "How many posts truly have the label.",
    "threshold": "The probability above which a label is given.",
    "under-triage": "A high-risk post that is given a level below high risk.",
    "zero-shot": "The pretrained model is only asked, and learns nothing from the labelled posts.",
}


def _key(term: str) -> str:
    return term.lower().replace(" ", "-")


class Terms:
    """Finds the terms in a page's texts, and keeps those that it found. A user's name is never a term."""

    def __init__(self, names: Iterable[str]) -> None:
        of_metrics = {METRICS[name].title: meaning for name, meaning in OF_METRICS.items()}
        self._known = {_key(term): (term, meaning) for term, meaning in (OTHERS | of_metrics).items()}
        self._names, self._used = set(names), set[str]()
        terms = sorted(self._known, key=len, reverse=True)
        spellings = "|".join("[ -]".join(map(re.escape, term.split("-"))) for term in terms)
        self._pattern = re.compile(rf"(?<![\w-])({spellings})(?![\w-])", re.IGNORECASE)

    def split(self, text: str) -> list[tuple[str, str]]:
        """The text in stretches, each with the anchor of its explanation, or else with an empty one."""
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
        """The anchor, the term and the meaning of each one that was found so far."""
        return [(f"term-{key}", *self._known[key]) for key in sorted(self._used)]
