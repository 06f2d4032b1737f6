"""The shared parts of the TF-IDF kinds: fitting, scoring, and a bundle's files, which hold no rare word."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from riskfold import __version__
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
from riskfold.systems.words.features import Vectoriser, Vocabulary
from riskfold.systems.words.post_words import PostWords
from riskfold.systems.words.task_model import Classifier, StoredModel, TaskModel
from riskfold.systems.words.users import fit_to_users
from riskfold.systems.workspace import FROM_TEACHER, LEARNING_SECONDS, Posts, Scorer, Workspace

# A bundle holds no term that fewer users wrote: from the rare ones, posts can be pieced together.
FEWEST_USERS_TO_EXPORT = 5
# All folds and tasks weigh the words of the same posts in turn.
_post_words = lru_cache(maxsize=1)(PostWords)


class WordModelEntry(Entry):
    """The keys of both TF-IDF kinds."""

    min_users: int = Field(1, ge=1)
    """Keeps only the terms that at least this many training users wrote."""
    inverse_penalty: float
    """Sets scikit-learn's `C`; a larger value means less regularisation."""


class WordModel(System):
    """A linear model on TF-IDF. It is fitted when it is opened, unless an earlier job has left that fit."""

    entry: WordModelEntry
    libraries = ("scikit-learn",)
    local_imports = ("sklearn.feature_extraction.text", "sklearn.linear_model")

    @abstractmethod
    def vectorisers(self, script_tokens: bool) -> list[Vectoriser]:
        """Return the vectorisers, whose features are concatenated."""

    @abstractmethod
    def classifiers(self, features: Any, targets: Sequence[np.ndarray]) -> list[Classifier]:
        """Fit a linear classifier to each of `targets`, which gives every post's class."""

    @abstractmethod
    def probabilities(self, margins: np.ndarray, class_count: int) -> np.ndarray:
        """Return [posts, classes] from a classifier's margins. It has seen at least two classes."""

    @abstractmethod
    def splitter(self, script_tokens: bool) -> Callable[[str], list[str]]:
        """Return the function that cuts a post into the words to which its terms are credited."""

    def class_scores(self, margins: np.ndarray, class_count: int) -> np.ndarray:
        """Return a score for each of three or more classes. It must be linear in the margins."""
        return margins

    def vocabulary_posts(self, posts: pd.DataFrame, task: str) -> pd.DataFrame:
        """Return the training posts that the task's vocabulary comes from."""
        return posts

    def no_vocabulary(self, task: str) -> str:
        return f"{task}: the training posts have no word for {self.entry.kind}."

    def reported_settings(self) -> dict[str, object]:
        settings: dict[str, object] = {"inverse regularisation strength C": self.entry.inverse_penalty}
        if self.entry.min_users > 1:
            settings["minimum number of writers per feature"] = self.entry.min_users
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
        """Return a function that fits a task's model. Tasks with the same posts share their vocabularies."""
        fitted: dict[tuple[str, ...], tuple[Sequence[Vocabulary], Any]] = {}

        def fit(task: str) -> TaskModel:
            posts = self.vocabulary_posts(work.training_posts(), task)
            if (key := tuple(posts.index)) not in fitted:
                fitted[key] = self._fit_vocabularies(posts, task, work.script_tokens)
            (vocabularies, features), asked = fitted[key], self.codebook.tasks[task]
            assert isinstance(asked, LabelledTask)
            if asked.unit == "user":
                weights, biases, sharpness = fit_to_users(
                    features, posts, task, asked, self.entry.inverse_penalty
                )
                classifier = Classifier(np.arange(len(biases)), weights.T, biases)
                return TaskModel(vocabularies, [classifier], np.full(len(biases), sharpness))
            annotated, labels = posts[task].notna().to_numpy(), list(asked.labels)
            gold, known = list(posts[task][annotated]), features[annotated]
            if isinstance(asked, ChoiceTask):
                targets = [np.array(list(map(labels.index, gold)))]
            else:
                targets = list(presence(gold, labels).T.astype(int))
            return TaskModel(vocabularies, self.classifiers(known, targets))

        def timed_fit(task: str) -> TaskModel:
            started, model = time.monotonic(), self._kept_or_fitted(work, task, fit)
            work.record[LEARNING_SECONDS] = work.record.get(LEARNING_SECONDS, 0) + time.monotonic() - started
            return model

        return cache(timed_fit)

    def _kept_or_fitted(self, work: Workspace, task: str, fit: Callable[[str], TaskModel]) -> TaskModel:
        """Reuse the fit of another split's job, if it had these very posts, labels and settings."""
        if not (path := work.kept_fit(task)):
            return fit(task)
        posts = work.training_posts().drop(columns=list(self.codebook.tasks.keys() - {task}), errors="ignore")
        asked = self.codebook.tasks[task]
        settings = [self.entry.identity(), asked.kind, asked.unit, self.labels(task), work.script_tokens]
        made_from = storage.digest([__version__, settings, posts.to_json(orient="split")])
        with suppress(Refusal, OSError):
            stored = StoredModel(**storage.read_table(path, made_from).iloc[0])
            return TaskModel.restore(stored, self.vectorisers(work.script_tokens))
        model = fit(task)
        # Only a job writes to the results folder.
        if work.checkpoint:
            storage.write_table(path, pd.DataFrame([model.stored()]), made_from)
        return model

    def _fit_vocabularies(
        self, posts: pd.DataFrame, task: str, script_tokens: bool
    ) -> tuple[Sequence[Vocabulary], Any]:
        """Return the vocabularies, and the training posts' features."""
        from scipy.sparse import hstack

        fitted: list[tuple[Vocabulary, Any]] = []
        for vectoriser in self.vectorisers(script_tokens):
            found = vectoriser.candidates(list(posts["post"]))
            if not len(found.terms):
                raise Refusal(self.no_vocabulary(task))
            if (fewest := self.entry.min_users) > 1:
                found = found.take(np.flatnonzero(_user_counts(found.matrix, posts) >= fewest))
                if not len(found.terms) and fitted:
                    # Without spaces, users can share single characters and yet no longer piece.
                    break
                if not len(found.terms):
                    raise Refusal(
                        f"systems.{self.name}.min_users: no word was used by {fewest} training users."
                    )
            fitted.append(vectoriser.fit(found))
        vocabularies, features = zip(*fitted, strict=True)
        return vocabularies, hstack(features, format="csr")

    def export(self, work: Workspace, tasks: Sequence[str], folder: Path) -> None:
        fit = self._fitter(work)
        for task in tasks:
            model = fit(task)
            self._refuse_rare_terms(model, self.vocabulary_posts(work.training_posts(), task))
            for path, content in zip(_files(folder, task), model.stored(), strict=True):
                storage.write_bytes(path, content)

    def _refuse_rare_terms(self, model: TaskModel, posts: pd.DataFrame) -> None:
        rare = 0
        for vocabulary in model.vocabularies:
            found = vocabulary.vectoriser.ngrams.count(list(posts["post"]))
            rare_terms = found.terms.filter(_user_counts(found.matrix, posts) < FEWEST_USERS_TO_EXPORT)
            rare += len(set(rare_terms.to_pylist()).intersection(vocabulary.terms.to_pylist()))
        if rare:
            raise Refusal(
                f"{self.name} has {rare:,} vocabulary entries that fewer than {FEWEST_USERS_TO_EXPORT} users "
                "wrote. Posts can be pieced together from them, and without them it would answer otherwise. "
                f"Set systems.{self.name}.min_users to {FEWEST_USERS_TO_EXPORT} and run the workflow again, "
                "which trains nothing on a GPU. The study then scores the model that you share."
            )

    def open_exported(self, work: Workspace) -> Scorer:
        def read(task: str) -> TaskModel:
            stored = StoredModel(*(path.read_bytes() for path in _files(work.folder, task)))
            return TaskModel.restore(stored, self.vectorisers(work.script_tokens))

        return _WordScorer(self, work, cache(read))


class _WordScorer(Scorer):
    def __init__(self, system: WordModel, work: Workspace, model_of: Callable[[str], TaskModel]) -> None:
        super().__init__(system.codebook, work)
        self._system, self._model_of = system, model_of

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked, model = self.codebook.tasks[task], self._model_of(task)
        scored = list(zip(model.classifiers, model.margins(list(posts.values())), strict=True))
        if isinstance(asked, ChoiceTask):
            probabilities = self._probabilities(*scored[0], len(asked.labels))
        else:
            probabilities = np.column_stack([self._probabilities(*of_label, 2)[:, 1] for of_label in scored])
        return dict(zip(posts, probabilities.tolist(), strict=True))

    def histories(self, task: str, posts: Posts, timelines: Timelines) -> Iterable[History]:
        model, is_choice = self._model_of(task), isinstance(self.codebook.tasks[task], ChoiceTask)
        assert model.sharpness is not None
        [logits] = model.margins(list(posts.values()))
        return histories(logits, list(posts), timelines, model.sharpness, is_choice)

    def word_weights(self, task: str, posts: Posts) -> pd.DataFrame:
        labels, model = self._system.labels(task), self._model_of(task)
        words = _post_words(tuple(posts.values()), self._system.splitter(self.work.script_tokens))
        weighed = list(zip(model.classifiers, model.margins_by_word(words), strict=True))
        if isinstance(self.codebook.tasks[task], ChoiceTask):
            weights = self._class_scores(*weighed[0], len(labels))
        else:
            weights = np.column_stack([self._class_scores(*of_label, 2)[:, 1] for of_label in weighed])
        return pd.DataFrame(weights, words.index(list(posts)), labels)

    def _class_scores(self, classifier: Classifier, margins: np.ndarray, class_count: int) -> np.ndarray:
        """Return [rows, classes]. No word weighs for a class that no training post has, or that all have."""
        scores, seen = np.zeros((len(margins), class_count)), classifier.classes
        if len(seen) == 2:
            # The one margin is that of the second class.
            scores[:, seen] = margins * [-1, 1]
        elif len(seen) > 2:
            scores[:, seen] = self._system.class_scores(margins, len(seen))
        return scores

    def _probabilities(self, classifier: Classifier, margins: np.ndarray, class_count: int) -> np.ndarray:
        """Return [posts, classes]. A class that no training post has gets probability 0."""
        result, seen = np.zeros((len(margins), class_count)), classifier.classes
        result[:, seen] = 1 if len(seen) == 1 else self._system.probabilities(margins, len(seen))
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
