"""TF-IDF with a linear SVM, set as the baseline in the code of Patil, Tao and Gedhu (arXiv:2505.13480)."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from riskfold.core.codebook import ChoiceTask, Codebook, LabelledTask
from riskfold.core.predictions import Output, hard_output
from riskfold.systems.base import Traits
from riskfold.systems.words.models import Classifier, TaskModel, WordModel, WordModelEntry, transform
from riskfold.systems.words.tokens import words_and_character_pairs
from riskfold.systems.workspace import Posts, Scorer, Workspace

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

    def scorer(self, work: Workspace, model_of: Callable[[str], TaskModel]) -> Scorer:
        return _SvmScorer(self.codebook, work, model_of)


class _SvmScorer(Scorer):
    def __init__(self, codebook: Codebook, work: Workspace, model_of: Callable[[str], TaskModel]) -> None:
        super().__init__(codebook, work)
        self._model_of = model_of

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked, model = self.codebook.tasks[task], self._model_of(task)
        assert isinstance(asked, LabelledTask)
        labels, features = list(asked.labels), transform(model.vectorisers, list(posts.values()))
        classes = np.column_stack([_vote(classifier, features) for classifier in model.classifiers])
        answers: list[str | list[str]]
        if isinstance(asked, ChoiceTask):
            answers = [labels[index] for index in classes[:, 0]]
        else:
            answers = [[labels[index] for index in np.flatnonzero(row)] for row in classes]
        return {
            row_id: hard_output(answer, asked, post)
            for (row_id, post), answer in zip(posts.items(), answers, strict=True)
        }


def _vote(classifier: Classifier, features: Any) -> np.ndarray:
    """Each post's class, as `SVC.predict` gives it. That needs the support vectors, which are posts."""
    margins, count = features @ classifier.weights.T + classifier.biases, len(classifier.classes)
    if count == 2:
        # scikit-learn turns the sign of a single pair round.
        margins = -margins
    votes = np.zeros((features.shape[0], count), dtype=int)
    for margin, (first, second) in zip(margins.T, combinations(range(count), 2), strict=True):
        votes[:, first] += margin > 0
        votes[:, second] += margin <= 0
    return classifier.classes[votes.argmax(axis=1)]
