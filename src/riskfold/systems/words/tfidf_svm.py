"""TF-IDF with a linear SVM, set as the baseline in the code of Patil, Tao and Gedhu (arXiv:2505.13480)."""

from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from riskfold.systems.base import Traits
from riskfold.systems.words.models import Classifier, WordModel, WordModelEntry
from riskfold.systems.words.tokens import words_and_character_pairs

# A word that more of the training posts hold is left out.
COMMONEST_SHARE = 0.95


class TfidfSvmEntry(WordModelEntry):
    """The keys of a TF-IDF system with a linear SVM."""

    kind: Literal["tfidf_svm"] = "tfidf_svm"
    inverse_penalty: float = Field(1.0, gt=0)


class TfidfSvm(WordModel):
    """A linear SVM on single words, without English stop words. It has no probabilities."""

    entry: TfidfSvmEntry
    traits = Traits(task_kinds=("choice", "checklist"), hard_answers=True, decided=True)

    def summary(self, script_tokens: bool) -> str:
        unspaced = ", and of character 1-2-grams in scripts without spaces" if script_tokens else ""
        return f"a linear SVM on TF-IDF features of words{unspaced}"

    def vectorisers(self, script_tokens: bool) -> list[Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        words = TfidfVectorizer(stop_words="english", max_df=COMMONEST_SHARE)
        if script_tokens:
            words.set_params(tokenizer=words_and_character_pairs, token_pattern=None)
        return [words]

    def classifier(self) -> Any:
        from sklearn.svm import SVC

        return SVC(kernel="linear", C=self.entry.inverse_penalty)

    def vocabulary_posts(self, posts: pd.DataFrame, task: str) -> pd.DataFrame:
        return posts.dropna(subset=task)

    def no_vocabulary(self, task: str) -> str:
        return (
            f"{task}: the training posts have no word for tfidf_svm, which leaves out single letters, "
            "stop words and the words of nearly every post. Use the kind tfidf."
        )

    def probabilities(self, classifier: Classifier, features: Any) -> np.ndarray:
        """Return 1 for the class that `SVC.predict` gives. That needs the support vectors: posts."""
        margins, count = features @ classifier.weights.T + classifier.biases, len(classifier.classes)
        if count == 2:
            # scikit-learn turns the sign of a single pair round.
            margins = -margins
        votes = np.zeros((features.shape[0], count), dtype=int)
        for margin, (first, second) in zip(margins.T, combinations(range(count), 2), strict=True):
            votes[:, first] += margin > 0
            votes[:, second] += margin <= 0
        return np.eye(count)[votes.argmax(axis=1)]
