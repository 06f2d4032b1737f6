"""What any real system must beat: TF-IDF with a linear model, and the majority label."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union

from riskfold.core.codebook import ChecklistTask, ChoiceTask, LabelledTask, Task
from riskfold.core.metrics import presence


def majority_answer(task: Task, gold: list) -> str | list[str]:
    """The commonest label (the first, of equals); the labels of over half the posts; no phrase."""
    gold = [answer for answer in gold if answer is not None]
    match task:
        case ChoiceTask():
            return max(task.labels, key=gold.count)
        case ChecklistTask():
            return [label for label in task.labels if 2 * sum(label in own for own in gold) > len(gold)]
    return []


class Tfidf:
    """Fitted on the training posts alone, the vocabulary too."""

    def __init__(self, training_posts: Sequence[str], posts: Sequence[str], inverse_penalty: float) -> None:
        features = make_union(
            TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        )
        self._known, self._new = features.fit_transform(training_posts), features.transform(posts)
        self._inverse_penalty = inverse_penalty

    def probabilities(self, task: LabelledTask, gold: list) -> np.ndarray:
        """[posts, labels]. A training post whose `gold` is None was not annotated, and is not learnt from."""
        labels, rows = list(task.labels), [row for row, answer in enumerate(gold) if answer is not None]
        known, gold = self._known[rows], [gold[row] for row in rows]
        if isinstance(task, ChoiceTask):
            return self._fit(known, np.array([labels.index(label) for label in gold]), len(labels))
        return np.column_stack(
            [self._fit(known, has.astype(int), 2)[:, 1] for has in presence(gold, labels).T]
        )

    def _fit(self, known: csr_matrix, classes: np.ndarray, count: int) -> np.ndarray:
        """A class that no training post has gets probability 0."""
        result, seen = np.zeros((self._new.shape[0], count)), np.unique(classes)
        if len(seen) == 1:
            result[:, seen] = 1
        else:
            model = LogisticRegression(C=self._inverse_penalty, class_weight="balanced", max_iter=1000)
            result[:, seen] = model.fit(known, classes).predict_proba(self._new)
        return result
