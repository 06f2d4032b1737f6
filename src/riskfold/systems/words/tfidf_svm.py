"""TF-IDF with a linear SVM, set as the baseline in the code of Patil, Tao and Gedhu (arXiv:2505.13480)."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from riskfold.systems.base import Traits
from riskfold.systems.words.features import Vectoriser
from riskfold.systems.words.models import WordModel, WordModelEntry
from riskfold.systems.words.ngrams import WordNgrams
from riskfold.systems.words.task_model import Classifier
from riskfold.systems.words.tokens import long_words, spaced_whole_words, words_and_character_pairs


# Cached, so that the folds' vectorisers are equal and share their counts.
@cache
def _without_stop_words(tokenise: Callable[[str], list[str]]) -> Callable[[str], list[str]]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return lambda text: [token for token in tokenise(text) if token not in ENGLISH_STOP_WORDS]


class TfidfSvmEntry(WordModelEntry):
    """The keys of a TF-IDF system with a linear SVM."""

    kind: Literal["tfidf_svm"] = "tfidf_svm"
    """Fits a linear support vector machine to TF-IDF features of words."""
    inverse_penalty: float = Field(1.0, gt=0)
    """Sets scikit-learn's `C`; a larger value means less regularisation."""


class TfidfSvm(WordModel):
    """A linear SVM on single words, without English stop words. It has no probabilities."""

    entry: TfidfSvmEntry
    traits = Traits(task_kinds=("choice", "checklist"), hard_answers=True, decided=True, weighs_words=True)

    def summary(self, script_tokens: bool) -> str:
        unspaced = ", and of character 1-2-grams in scripts without spaces" if script_tokens else ""
        features = "TF-IDF features (Salton and Buckley, 1988) of words"
        return f"a linear support vector machine, fitted to {features}{unspaced}"

    def vectorisers(self, script_tokens: bool) -> list[Vectoriser]:
        tokenise = _without_stop_words(words_and_character_pairs if script_tokens else long_words)
        return [Vectoriser(WordNgrams(tokenise), commonest_share=0.95)]

    def splitter(self, script_tokens: bool) -> Callable[[str], list[str]]:
        return words_and_character_pairs if script_tokens else spaced_whole_words

    def class_scores(self, margins: np.ndarray, class_count: int) -> np.ndarray:
        """Return each class's mean margin over its rivals. A pair's margin favours its first class."""
        first, second = np.eye(class_count)[np.transpose(list(combinations(range(class_count), 2)))]
        return margins @ (first - second) / (class_count - 1)

    def classifiers(self, features: Any, targets: Sequence[np.ndarray]) -> list[Classifier]:
        from sklearn.svm import SVC

        model = SVC(kernel="linear", C=self.entry.inverse_penalty)
        return [Classifier.fit(model, features, classes) for classes in targets]

    def vocabulary_posts(self, posts: pd.DataFrame, task: str) -> pd.DataFrame:
        return posts.dropna(subset=task)

    def no_vocabulary(self, task: str) -> str:
        return (
            f"{task}: the training posts have no word for tfidf_svm, which leaves out single letters, "
            "stop words and the words of nearly every post. Use the kind tfidf."
        )

    def probabilities(self, margins: np.ndarray, class_count: int) -> np.ndarray:
        """Return 1 for the class that `SVC.predict` gives. That needs the support vectors: posts."""
        if class_count == 2:
            # scikit-learn turns the sign of a single pair round.
            margins = -margins
        votes = np.zeros((len(margins), class_count), dtype=int)
        for margin, (first, second) in zip(margins.T, combinations(range(class_count), 2), strict=True):
            votes[:, first] += margin > 0
            votes[:, second] += margin <= 0
        return np.eye(class_count)[votes.argmax(axis=1)]
