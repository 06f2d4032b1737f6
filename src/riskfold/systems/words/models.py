"""The shared parts of the TF-IDF kinds: fitting, scoring, and a stored form with no pickle or rare word."""

import json
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field
from safetensors.numpy import load, save

from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.digests import DataDigests
from riskfold.core.errors import Refusal
from riskfold.core.phrases import text_key
from riskfold.core.predictions import History, Output
from riskfold.core.tally import presence
from riskfold.core.timelines import Timelines
from riskfold.systems.base import Entry, System
from riskfold.systems.pooling import histories
from riskfold.systems.words.users import fit_to_users
from riskfold.systems.workspace import FROM_TEACHER, LEARNING_SECONDS, Posts, Scorer, Workspace

# A bundle holds no term that fewer users wrote: from the rare ones, posts can be pieced together.
FEWEST_USERS_TO_EXPORT = 5


class WordModelEntry(Entry):
    """The keys of both TF-IDF kinds."""

    # The vocabulary holds only what this many of the training users wrote.
    min_users: int = Field(1, ge=1)
    # scikit-learn's C. Each kind has its own default.
    inverse_penalty: float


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


@dataclass(frozen=True)
class TaskModel:
    """Fitted vectorisers, and one classifier for a choice or one for each label of a checklist."""

    vectorisers: tuple[Any, ...]
    classifiers: list[Classifier]
    # Only for a task of users, whose one classifier gives a post's logit for each label.
    sharpness: np.ndarray | None = None


class WordModel(System):
    """A linear model on TF-IDF. It is fitted whenever it is opened, and stored only in a bundle."""

    entry: WordModelEntry
    libraries = ("scikit-learn",)

    @abstractmethod
    def vectorisers(self, script_tokens: bool) -> list[Any]:
        """Return unfitted vectorisers, whose features are concatenated."""

    @abstractmethod
    def classifier(self) -> Any:
        """Return an unfitted linear classifier."""

    @abstractmethod
    def probabilities(self, classifier: Classifier, features: Any) -> np.ndarray:
        """Return [posts, the classifier's classes], of which there are at least two."""

    def vocabulary_posts(self, posts: pd.DataFrame, task: str) -> pd.DataFrame:
        """Return the training posts that the task's vocabulary comes from."""
        return posts

    def no_vocabulary(self, task: str) -> str:
        return f"{task}: the training posts have no word for {self.entry.kind}."

    def reported_settings(self) -> dict[str, object]:
        settings: dict[str, object] = {"C": self.entry.inverse_penalty}
        if self.entry.min_users > 1:
            settings["fewest writers of a feature"] = self.entry.min_users
        return settings | super().reported_settings()

    def _training_data(self, data: DataDigests, fold: int) -> dict[str, str]:
        posts = super()._training_data(data, fold)
        if data.script_tokens:
            posts["tokens"] = "by script"
        if self.entry.min_users > 1:
            posts["users"] = str(data.users)
            if self.entry.teacher:
                posts["transfer users"] = str(data.transfer)
        return posts

    def open(self, work: Workspace) -> Scorer:
        return _WordScorer(self, work, self._fitter(work))

    def _fitter(self, work: Workspace) -> Callable[[str], TaskModel]:
        """Return a function that fits a task's model. Tasks with the same posts share their vectorisers."""
        fitted: dict[tuple[str, ...], tuple[tuple[Any, ...], Any]] = {}

        def fit(task: str) -> TaskModel:
            posts = self.vocabulary_posts(work.training_posts(), task)
            if (key := tuple(posts.index)) not in fitted:
                fitted[key] = self._fit_vectorisers(posts, task, work.script_tokens)
            (vectorisers, features), asked = fitted[key], self.codebook.tasks[task]
            assert isinstance(asked, LabelledTask)
            if asked.unit == "user":
                weights, biases, sharpness = fit_to_users(
                    features, posts, task, asked, self.entry.inverse_penalty
                )
                classifier = Classifier(np.arange(len(biases)), weights.T, biases)
                return TaskModel(vectorisers, [classifier], np.full(len(biases), sharpness))
            annotated, labels = posts[task].notna().to_numpy(), list(asked.labels)
            gold, known = list(posts[task][annotated]), features[annotated]
            if isinstance(asked, ChoiceTask):
                targets = [np.array(list(map(labels.index, gold)))]
            else:
                targets = list(presence(gold, labels).T.astype(int))
            return TaskModel(vectorisers, [Classifier.fit(self.classifier(), known, y) for y in targets])

        def timed_fit(task: str) -> TaskModel:
            started, model = time.monotonic(), fit(task)
            work.record[LEARNING_SECONDS] = work.record.get(LEARNING_SECONDS, 0) + time.monotonic() - started
            return model

        return cache(timed_fit)

    def _fit_vectorisers(
        self, posts: pd.DataFrame, task: str, script_tokens: bool
    ) -> tuple[tuple[Any, ...], Any]:
        vectorisers, texts = self.vectorisers(script_tokens), list(posts["post"])
        features: list[Any] = []
        for vectoriser in vectorisers:
            try:
                known = vectoriser.fit_transform(texts)
            except ValueError:
                raise Refusal(self.no_vocabulary(task)) from None
            if (fewest := self.entry.min_users) > 1:
                common = vectoriser.get_feature_names_out()[_user_counts(known, posts) >= fewest]
                if not len(common) and features:
                    # Without spaces, users can share single characters and yet no longer piece.
                    break
                if not len(common):
                    raise Refusal(f"systems.{self.name}.min_users: no word has {fewest} training users.")
                known = vectoriser.set_params(vocabulary=list(common)).fit_transform(texts)
            features.append(known)
        return tuple(vectorisers[: len(features)]), side_by_side(features)

    def export(self, work: Workspace, tasks: Sequence[str], folder: Path) -> None:
        fit = self._fitter(work)
        for task in tasks:
            model = fit(task)
            self._refuse_rare_terms(model, self.vocabulary_posts(work.training_posts(), task))
            arrays = {f"idf.{index}": fitted.idf_ for index, fitted in enumerate(model.vectorisers)}
            for index, classifier in enumerate(model.classifiers):
                arrays |= {f"{name}.{index}": array for name, array in vars(classifier).items()}
            if model.sharpness is not None:
                arrays["sharpness"] = model.sharpness
            terms_file, numbers_file = _files(folder, task)
            terms = [list(vectoriser.get_feature_names_out()) for vectoriser in model.vectorisers]
            storage.write_json(terms_file, terms)
            storage.write_bytes(
                numbers_file, save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
            )

    def _refuse_rare_terms(self, model: TaskModel, posts: pd.DataFrame) -> None:
        users = _user_counts(transform(model.vectorisers, posts["post"]), posts)
        if rare := int((users < FEWEST_USERS_TO_EXPORT).sum()):
            raise Refusal(
                f"{self.name} has {rare:,} vocabulary entries that fewer than {FEWEST_USERS_TO_EXPORT} users "
                "wrote. Posts can be pieced together from them, and without them it would answer otherwise. "
                f"Set systems.{self.name}.min_users to {FEWEST_USERS_TO_EXPORT} and run the workflow again, "
                "which trains nothing on a GPU. The study then scores the model that you share."
            )

    def open_exported(self, work: Workspace) -> Scorer:
        # By their terms and weights, so that tasks which shared vectorisers do so again.
        shared: dict[bytes, tuple[Any, ...]] = {}

        def read(task: str) -> TaskModel:
            terms_file, numbers_file = _files(work.folder, task)
            terms, arrays = terms_file.read_bytes(), load(numbers_file.read_bytes())
            vocabularies = json.loads(terms)
            vectorisers = self.vectorisers(work.script_tokens)[: len(vocabularies)]
            for index, vocabulary in enumerate(vocabularies):
                vectorisers[index].set_params(vocabulary=vocabulary).idf_ = arrays[f"idf.{index}"]
            key = terms + b"".join(vectoriser.idf_.tobytes() for vectoriser in vectorisers)
            classifiers = [
                Classifier(*(arrays[f"{name}.{index}"] for name in ("classes", "weights", "biases")))
                for index in range(sum(name.startswith("classes.") for name in arrays))
            ]
            return TaskModel(shared.setdefault(key, tuple(vectorisers)), classifiers, arrays.get("sharpness"))

        return _WordScorer(self, work, cache(read))


class _WordScorer(Scorer):
    def __init__(self, system: WordModel, work: Workspace, model_of: Callable[[str], TaskModel]) -> None:
        super().__init__(system.codebook, work)
        self._system, self._model_of = system, model_of
        # All tasks of a job answer the same posts.
        self._transform = lru_cache(maxsize=1)(transform)

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked, model = self.codebook.tasks[task], self._model_of(task)
        features = self._transform(model.vectorisers, tuple(posts.values()))
        if isinstance(asked, ChoiceTask):
            probabilities = self._probabilities(model.classifiers[0], features, len(asked.labels))
        else:
            present = [self._probabilities(classifier, features, 2)[:, 1] for classifier in model.classifiers]
            probabilities = np.column_stack(present)
        return dict(zip(posts, probabilities.tolist(), strict=True))

    def histories(self, task: str, posts: Posts, timelines: Timelines) -> Iterable[History]:
        model, is_choice = self._model_of(task), isinstance(self.codebook.tasks[task], ChoiceTask)
        assert model.sharpness is not None
        features, [classifier] = self._transform(model.vectorisers, tuple(posts.values())), model.classifiers
        logits = features @ classifier.weights.T + classifier.biases
        return histories(logits, list(posts), timelines, model.sharpness, is_choice)

    def _probabilities(self, classifier: Classifier, features: Any, class_count: int) -> np.ndarray:
        """Return [posts, classes]. A class that no training post has gets probability 0."""
        result, seen = np.zeros((features.shape[0], class_count)), classifier.classes
        result[:, seen] = 1 if len(seen) == 1 else self._system.probabilities(classifier, features)
        return result


def _files(folder: Path, task: str) -> tuple[Path, Path]:
    return folder / f"{task}.vocabulary.json", folder / f"{task}.safetensors"


def _user_counts(features: Any, posts: pd.DataFrame) -> np.ndarray:
    """Count the users who wrote each term. Copies of a text have one writer, whatever their users."""
    # One person can stand in two files under two names, so the files' counts are not added.
    files = posts.groupby(FROM_TEACHER).indices.values() if FROM_TEACHER in posts else [np.arange(len(posts))]
    users = np.max([_group_counts(features[rows], posts["user"].iloc[rows]) for rows in files], axis=0)
    return np.minimum(users, _group_counts(features, posts["post"].map(text_key)))


def _group_counts(features: Any, groups: pd.Series) -> np.ndarray:
    """Count the groups of posts that hold each term."""
    from scipy.sparse import csr_array

    numbers, posts = pd.factorize(groups)[0], np.arange(len(groups))
    members = csr_array((np.ones(len(groups)), (numbers, posts)))
    return np.asarray((members @ features > 0).sum(axis=0)).ravel()


def side_by_side(features: Sequence[Any]) -> Any:
    from scipy.sparse import hstack

    return hstack(features).tocsr()


def transform(vectorisers: Sequence[Any], posts: Sequence[str]) -> Any:
    """Return the features, [posts, terms]."""
    return side_by_side([_transform(vectoriser, posts) for vectoriser in vectorisers])


def _transform(vectoriser: Any, posts: Sequence[str]) -> Any:
    """Return `vectoriser.transform(posts)`. For n-grams within words, it cuts each word up only once."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    if vectoriser.analyzer != "char_wb" or not any(post.strip() for post in posts):
        return vectoriser.transform(posts)
    words = CountVectorizer(analyzer=str.split)
    counts = words.fit_transform(posts) @ CountVectorizer.transform(vectoriser, words.get_feature_names_out())
    # The same order of sums gives the same bits.
    counts.sort_indices()
    weighting = TfidfTransformer(norm=vectoriser.norm, sublinear_tf=vectoriser.sublinear_tf)
    weighting.idf_ = vectoriser.idf_
    return weighting.transform(counts)
