"""One task's fitted TF-IDF model, and its stored form, which has no pickle."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from safetensors.numpy import load, save

from riskfold.systems.words.features import Vectoriser, Vocabulary
from riskfold.systems.words.ngrams import TEXT
from riskfold.systems.words.post_words import PostWords


@dataclass(frozen=True)
class Classifier:
    """A linear model's numbers, as scikit-learn lays them out. With one class, it has no weights."""

    classes: np.ndarray
    weights: np.ndarray
    biases: np.ndarray

    @classmethod
    def fit(cls, model: Any, features: Any, classes: np.ndarray) -> Self:
        if len(seen := np.unique(classes)) == 1:
            return cls(seen, np.zeros((0, features.shape[1])), np.zeros(0))
        weights = model.fit(features, classes).coef_
        return cls(seen, weights if isinstance(weights, np.ndarray) else weights.toarray(), model.intercept_)


class StoredModel(NamedTuple):
    """The two files of a `TaskModel`."""

    # JSON: a list of terms for each vocabulary.
    terms: bytes
    # In the safetensors format.
    numbers: bytes


@dataclass(frozen=True)
class TaskModel:
    """Vocabularies, and one classifier for a choice or one for each label of a checklist."""

    vocabularies: Sequence[Vocabulary]
    classifiers: list[Classifier]
    # Only for a task of users, whose one classifier gives a post's logit for each label.
    sharpness: np.ndarray | None = None

    @cached_property
    def _weights(self) -> list[np.ndarray]:
        """For each vocabulary: [its terms, the rows of weights of all classifiers]."""
        weights = np.vstack([classifier.weights for classifier in self.classifiers]).T.copy()
        return np.split(weights, np.cumsum([len(vocabulary.terms) for vocabulary in self.vocabularies])[:-1])

    def margins(self, posts: Sequence[str]) -> list[np.ndarray]:
        """Return each classifier's decision function, as [posts, its rows of weights]."""
        margins = np.hstack([classifier.biases for classifier in self.classifiers])
        for vocabulary, weights in zip(self.vocabularies, self._weights, strict=True):
            margins = margins + vocabulary.features_times(posts, weights)
        return self._by_classifier(margins)

    def margins_by_word(self, words: PostWords) -> list[np.ndarray]:
        """Return what each word adds to `margins`. Only the biases come from no word."""
        parts = [
            vocabulary.features_times_by_word(words, weights)
            for vocabulary, weights in zip(self.vocabularies, self._weights, strict=True)
        ]
        return self._by_classifier(np.sum(parts, axis=0))

    def _by_classifier(self, margins: np.ndarray) -> list[np.ndarray]:
        sizes = [len(classifier.biases) for classifier in self.classifiers]
        return np.split(margins, np.cumsum(sizes)[:-1], axis=1)

    def stored(self) -> StoredModel:
        arrays = {f"idf.{index}": vocabulary.idf for index, vocabulary in enumerate(self.vocabularies)}
        for index, classifier in enumerate(self.classifiers):
            arrays |= {f"{name}.{index}": array for name, array in vars(classifier).items()}
        if self.sharpness is not None:
            arrays["sharpness"] = self.sharpness
        terms = json.dumps([vocabulary.terms.to_pylist() for vocabulary in self.vocabularies])
        return StoredModel(
            terms.encode(), save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        )

    @classmethod
    def restore(cls, stored: StoredModel, vectorisers: Sequence[Vectoriser]) -> Self:
        arrays = load(stored.numbers)
        vocabularies = [
            Vocabulary(vectorisers[index], pa.array(terms, TEXT), arrays[f"idf.{index}"])
            for index, terms in enumerate(json.loads(stored.terms))
        ]
        classifiers = [
            Classifier(*(arrays[f"{name}.{index}"] for name in ("classes", "weights", "biases")))
            for index in range(sum(name.startswith("classes.") for name in arrays))
        ]
        return cls(vocabularies, classifiers, arrays.get("sharpness"))
