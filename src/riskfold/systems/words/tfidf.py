"""The baseline that any real system must beat: TF-IDF with logistic regression."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from riskfold.systems.base import Traits
from riskfold.systems.pooling import POOLING
from riskfold.systems.words.models import Classifier, WordModel, WordModelEntry
from riskfold.systems.words.tokens import words_and_symbols


class TfidfEntry(WordModelEntry):
    """The keys of a TF-IDF system."""

    kind: Literal["tfidf"] = "tfidf"
    inverse_penalty: float = Field(10.0, gt=0)


class Tfidf(WordModel):
    """Logistic regression on words and pieces of words. The vocabulary is that of all training posts."""

    entry: TfidfEntry
    traits = Traits(task_kinds=("choice", "checklist"), reads_users=True)

    def summary(self, script_tokens: bool) -> str:
        unspaced = (
            ", where each character of a script without spaces counts as a word" if script_tokens else ""
        )
        features = "TF-IDF features of word and character n-grams"
        pooled = (
            f". For users, each term was scaled by its chi-squared with the labels, and {POOLING}"
            * bool(self.user_tasks)
        )
        return f"logistic regression with balanced classes on {features}{unspaced}{pooled}"

    def vectorisers(self, script_tokens: bool) -> list[Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True)
        if script_tokens:
            words.set_params(tokenizer=words_and_symbols, token_pattern=None)
        return [words, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)]

    def classifier(self) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=self.entry.inverse_penalty, class_weight="balanced", max_iter=1000)

    def probabilities(self, classifier: Classifier, features: Any) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression()
        model.classes_, model.coef_, model.intercept_ = (
            classifier.classes,
            classifier.weights,
            classifier.biases,
        )
        return model.predict_proba(features)
