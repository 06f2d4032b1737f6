"""What any real system must beat: TF-IDF with a linear model."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import Field

from riskfold.core.codebook import ChoiceTask, Codebook, LabelledTask
from riskfold.core.predictions import Output
from riskfold.core.tally import presence
from riskfold.systems.base import Entry, System, Traits
from riskfold.systems.workspace import Posts, Scorer, Workspace


class TfidfEntry(Entry):
    """The keys of a TF-IDF system."""

    first_keys = ("kind", "mix", "inverse_penalty")

    kind: Literal["tfidf"] = "tfidf"
    inverse_penalty: float = Field(10.0, gt=0)


class Tfidf(System):
    """Logistic regression on words and pieces of words."""

    entry: TfidfEntry
    traits = Traits(task_kinds=("choice", "checklist"))
    libraries = ("scikit-learn",)

    def open(self, work: Workspace) -> Scorer:
        return _TfidfScorer(self.codebook, work, self.entry.inverse_penalty)


class _TfidfScorer(Scorer):
    """Fitted on the training posts alone, the vocabulary too."""

    def __init__(self, codebook: Codebook, work: Workspace, inverse_penalty: float) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_union

        super().__init__(codebook, work)
        self._inverse_penalty, self._training = inverse_penalty, work.training_posts()
        self._vectoriser = make_union(
            TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        )
        self._features = self._vectoriser.fit_transform(list(self._training["post"]))
        # All tasks of a job answer the same posts.
        self._transform = lru_cache(maxsize=1)(self._vectoriser.transform)

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked, annotated = self.codebook.tasks[task], self._training[task].notna().to_numpy()
        assert isinstance(asked, LabelledTask)
        labels, gold = list(asked.labels), list(self._training[task][annotated])
        known, new = self._features[annotated], self._transform(tuple(posts.values()))
        if isinstance(asked, ChoiceTask):
            probabilities = self._predict(known, np.array(list(map(labels.index, gold))), new, len(labels))
        else:
            probabilities = np.column_stack(
                [self._predict(known, has.astype(int), new, 2)[:, 1] for has in presence(gold, labels).T]
            )
        return dict(zip(posts, probabilities.tolist(), strict=True))

    def _predict(self, known: Any, classes: np.ndarray, new: Any, class_count: int) -> np.ndarray:
        """[new posts, classes]. A class that no training post has gets probability 0."""
        from sklearn.linear_model import LogisticRegression

        result, seen = np.zeros((new.shape[0], class_count)), np.unique(classes)
        if len(seen) == 1:
            result[:, seen] = 1
        else:
            model = LogisticRegression(C=self._inverse_penalty, class_weight="balanced", max_iter=1000)
            result[:, seen] = model.fit(known, classes).predict_proba(new)
        return result
