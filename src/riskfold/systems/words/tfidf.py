"""What any real system must beat: TF-IDF with a linear model."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import Field

from riskfold.core.codebook import ChoiceTask, Codebook
from riskfold.core.predictions import Output
from riskfold.systems.base import Traits
from riskfold.systems.words.models import Classifier, TaskModel, WordModel, WordModelEntry, transform
from riskfold.systems.words.tokens import words_and_symbols
from riskfold.systems.workspace import Posts, Scorer, Workspace


class TfidfEntry(WordModelEntry):
    """The keys of a TF-IDF system."""

    kind: Literal["tfidf"] = "tfidf"
    inverse_penalty: float = Field(10.0, gt=0)


class Tfidf(WordModel):
    """Logistic regression on words and pieces of words. The vocabulary is that of all training posts."""

    entry: TfidfEntry
    traits = Traits(task_kinds=("choice", "checklist"))

    def summary(self, script_tokens: bool) -> str:
        unspaced = (
            ", where each character of a script without spaces counts as a word" if script_tokens else ""
        )
        features = "TF-IDF features of word and character n-grams"
        return f"logistic regression with balanced classes on {features}{unspaced}"

    def vectorisers(self, script_tokens: bool) -> list[Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True)
        if script_tokens:
            words.set_params(tokenizer=words_and_symbols, token_pattern=None)
        return [words, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)]

    def classifier(self) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=self.entry.inverse_penalty, class_weight="balanced", max_iter=1000)

    def scorer(self, work: Workspace, model_of: Callable[[str], TaskModel]) -> Scorer:
        return _TfidfScorer(self.codebook, work, model_of)


class _TfidfScorer(Scorer):
    def __init__(self, codebook: Codebook, work: Workspace, model_of: Callable[[str], TaskModel]) -> None:
        super().__init__(codebook, work)
        self._model_of = model_of
        # All tasks of a job answer the same posts.
        self._transform = lru_cache(maxsize=1)(transform)

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked, model = self.codebook.tasks[task], self._model_of(task)
        features = self._transform(model.vectorisers, tuple(posts.values()))
        if isinstance(asked, ChoiceTask):
            probabilities = _probabilities(model.classifiers[0], features, len(asked.labels))
        else:
            probabilities = np.column_stack(
                [_probabilities(one, features, 2)[:, 1] for one in model.classifiers]
            )
        return dict(zip(posts, probabilities.tolist(), strict=True))


def _probabilities(classifier: Classifier, features: Any, class_count: int) -> np.ndarray:
    """[posts, classes]. A class that no training post has gets probability 0."""
    from sklearn.linear_model import LogisticRegression

    result = np.zeros((features.shape[0], class_count))
    if len(classifier.classes) == 1:
        result[:, classifier.classes] = 1
    else:
        model = LogisticRegression()
        model.classes_, model.coef_, model.intercept_ = (
            classifier.classes,
            classifier.weights,
            classifier.biases,
        )
        result[:, classifier.classes] = model.predict_proba(features)
    return result
