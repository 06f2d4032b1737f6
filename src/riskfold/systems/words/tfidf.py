"""The baseline that any real system must beat: TF-IDF with logistic regression."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from riskfold.systems.base import Traits
from riskfold.systems.pooling import POOLING
from riskfold.systems.words.features import Vectoriser
from riskfold.systems.words.models import WordModel, WordModelEntry
from riskfold.systems.words.ngrams import CharacterNgrams, WordNgrams
from riskfold.systems.words.task_model import Classifier
from riskfold.systems.words.tokens import (
    spaced_whole_words,
    spaced_words_and_symbols,
    whole_words,
    words_and_symbols,
)


class TfidfEntry(WordModelEntry):
    """The keys of a TF-IDF system."""

    kind: Literal["tfidf"] = "tfidf"
    """Fits a logistic regression to TF-IDF features of word and character n-grams."""
    inverse_penalty: float = Field(10.0, gt=0)
    """Sets scikit-learn's `C`; a larger value means less regularisation."""


def _merging_single_post_terms(features: Any) -> Any:
    """Return [merged terms, terms], in which all terms that only one post has are one term of that post.

    Most terms are such, and their weights stay in proportion to their features. The rows are orthonormal, so
    a regression with an L2 penalty takes the same steps on the merged terms, in half the time.
    """
    from scipy.sparse import eye_array, vstack
    from sklearn.preprocessing import normalize

    is_single = np.bincount(features.indices, minlength=features.shape[1]) == 1
    identity = eye_array(features.shape[1], format="csr")
    return vstack([identity[~is_single], normalize(features @ identity.multiply(is_single))], format="csr")


class Tfidf(WordModel):
    """Logistic regression on words and pieces of words. The vocabulary is that of all training posts."""

    entry: TfidfEntry
    traits = Traits(task_kinds=("choice", "checklist"), reads_users=True, weighs_words=True)

    def summary(self, script_tokens: bool) -> str:
        unspaced = (
            ", where each character of a script without spaces counts as a word" if script_tokens else ""
        )
        features = "TF-IDF features (Salton and Buckley, 1988) of word and character n-grams"
        pooled = (
            f". For users, each term was weighted by its chi-squared with the labels, and {POOLING}"
            * bool(self.user_tasks)
        )
        return f"a logistic regression with balanced class weights, fitted to {features}{unspaced}{pooled}"

    def vectorisers(self, script_tokens: bool) -> list[Vectoriser]:
        words = WordNgrams(words_and_symbols if script_tokens else spaced_words_and_symbols, longest=2)
        return [Vectoriser(words, sublinear=True), Vectoriser(CharacterNgrams(longest=5), sublinear=True)]

    def splitter(self, script_tokens: bool) -> Callable[[str], list[str]]:
        return whole_words if script_tokens else spaced_whole_words

    def classifiers(self, features: Any, targets: Sequence[np.ndarray]) -> list[Classifier]:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(C=self.entry.inverse_penalty, class_weight="balanced", max_iter=1000)
        basis = _merging_single_post_terms(features)
        merged = features @ basis.T
        fitted = (Classifier.fit(model, merged, classes) for classes in targets)
        return [replace(classifier, weights=classifier.weights @ basis) for classifier in fitted]

    def probabilities(self, margins: np.ndarray, class_count: int) -> np.ndarray:
        # Of two classes, only the second has a margin.
        logits = np.column_stack([np.zeros(len(margins)), margins]) if class_count == 2 else margins
        # By hand, as importing scipy.special takes longer than answering a thousand posts.
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
