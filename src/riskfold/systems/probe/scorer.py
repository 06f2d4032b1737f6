"""A probe at work on posts: fitting its tasks' models, and answering with them."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskfold.core.codebook import ChoiceTask, Codebook, LabelledTask, SpansTask
from riskfold.core.errors import Refusal
from riskfold.core.evidence import gold_spans
from riskfold.core.predictions import History, Output, ScoredEvidence, Split
from riskfold.core.tally import label_matrix
from riskfold.core.timelines import Timelines, annotated_timelines
from riskfold.systems.pretrained import annotated_rows
from riskfold.systems.probe.model import LinearProbe, Readings
from riskfold.systems.probe.questions import TaskStatements, questions
from riskfold.systems.probe.reading import StateSource
from riskfold.systems.probe.regression import drawn_order
from riskfold.systems.probe.sentences import sentence_texts, sentences
from riskfold.systems.probe.users import fit_to_users, histories
from riskfold.systems.workspace import FROM_TEACHER, POSTS_CUT, READING, Posts, Scorer, Workspace

log = logging.getLogger(__name__)

# A task has a model of its posts. Evidence has one of their sentences too.
OF_POSTS, OF_SENTENCES = "posts", "sentences"


class ProbeScorer(Scorer):
    """A fold's linear models. `arrays` are empty until they are fitted, and in a study without labels."""

    def __init__(
        self,
        codebook: Codebook,
        work: Workspace,
        sources: Sequence[StateSource],
        arrays: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__(codebook, work)
        self._sources, self._arrays = sources, arrays
        self._cut: dict[str, bool] = {}

    def _read(self, tasks: Sequence[str], posts: Sequence[str]) -> None:
        """Make sure that every state which these tasks need is at hand."""
        asked = questions([TaskStatements.of(self.codebook, task) for task in tasks], posts)
        seconds = Counter[str]()
        for source in self._sources:
            source.turn_to(set(posts))
            for texts, statements in asked:
                source.read_missing(texts, statements, self.work)
                seconds.update(source.stored_seconds(texts, statements))
        any_statement = TaskStatements.of(self.codebook, tasks[0]).asked[0]
        is_cut = np.any([source.states(posts, any_statement).is_cut for source in self._sources], axis=0)
        self._cut = dict(zip(posts, is_cut.tolist(), strict=True))
        self.work.record.update({POSTS_CUT: int(is_cut.sum()), READING: dict(seconds)})

    def _readings(self, texts: Sequence[str]) -> Readings:
        return [partial(source.states, texts) for source in self._sources]

    def fit(self, tasks: Sequence[str], posts: pd.DataFrame, seed: int) -> dict[str, np.ndarray]:
        """Return the arrays of all tasks' models."""
        self._read(tasks, list(posts["post"]))
        arrays, tunings = dict[str, np.ndarray](), {}
        for task in tasks:
            annotated = posts.iloc[annotated_rows(task, posts[task], "training")]
            statements = TaskStatements.of(self.codebook, task)
            examples = (
                [_users(statements, posts, task)]
                if statements.task.unit == "user"
                else _posts(statements, annotated, task)
            )
            for unit, texts, targets, users, sizes in examples:
                given = statements, self._readings(texts), targets, drawn_order(users, seed)
                model, tuning = LinearProbe.fitted(*given) if sizes is None else fit_to_users(*given, sizes)
                arrays |= {f"{task}/{unit}/{name}": array for name, array in model.arrays.items()}
                tunings[f"{task}/{unit}"] = {
                    key: value for key, value in asdict(tuning).items() if value is not None
                }
                log.info("%s, from %d %s: %s", task, len(texts), unit, tuning)
        self.work.record["tuning"] = tunings
        return arrays

    def _model(self, task: str, unit: str) -> LinearProbe:
        start = f"{task}/{unit}/"
        arrays = {
            name.removeprefix(start): array for name, array in self._arrays.items() if name.startswith(start)
        }
        return LinearProbe(TaskStatements.of(self.codebook, task), arrays)

    def _probabilities(self, task: str, unit: str, texts: Sequence[str]) -> np.ndarray:
        return self._model(task, unit).probabilities(self._readings(texts))

    def score(
        self, tasks: Iterable[str], posts: Posts, split: Split, timelines: Timelines = ()
    ) -> dict[str, pd.DataFrame]:
        self._read(tasks := list(tasks), list(posts.values()))
        return super().score(tasks, posts, split, timelines)

    def histories(self, task: str, posts: Posts, timelines: Timelines) -> Iterable[History]:
        return histories(
            self._model(task, OF_POSTS), self._readings(list(posts.values())), list(posts), timelines
        )

    def quotes(self, task: str, label: str, posts: Posts) -> Mapping[str, str] | None:
        asked = self.codebook.tasks[task]
        assert isinstance(asked, LabelledTask)
        statement, texts = asked.statement_of(label), sentence_texts(list(posts.values()))
        if not (statement and texts):
            return {} if statement else None
        for source in self._sources:
            source.turn_to(set(texts))
            source.read_missing(texts, [statement], self.work)
        answers = np.mean([source.states(texts, statement).answers for source in self._sources], axis=0)
        support = dict(zip(texts, answers, strict=True))
        of_posts = {row_id: sentence_texts([post]) for row_id, post in posts.items()}
        return {row_id: max(found, key=support.__getitem__) for row_id, found in of_posts.items() if found}

    def is_cut(self, post: str) -> bool:
        return self._cut[post]

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        texts = list(posts.values())
        of_posts = self._probabilities(task, OF_POSTS, texts).tolist()
        if not isinstance(self.codebook.tasks[task], SpansTask):
            return dict(zip(posts, of_posts, strict=True))
        quotable = sentence_texts(texts)
        of_sentences = iter(
            self._probabilities(task, OF_SENTENCES, quotable)[:, 0].tolist() if quotable else []
        )
        return {
            row_id: ScoredEvidence(has_evidence, dict(zip(sentences(post), of_sentences, strict=False)))
            for (row_id, post), [has_evidence] in zip(posts.items(), of_posts, strict=True)
        }


class _Examples(NamedTuple):
    """What one of a task's models learns from."""

    unit: str
    texts: list[str]
    targets: np.ndarray
    # Of each target.
    users: np.ndarray
    # For a task of users: how many texts each has.
    sizes: np.ndarray | None = None


def _targets(task: LabelledTask, gold: Iterable[Any]) -> np.ndarray:
    """Return [regressions, answers, logits]."""
    present = label_matrix(task, gold)
    return present[None] if isinstance(task, ChoiceTask) else present.T[..., None]


def _users(statements: TaskStatements, posts: pd.DataFrame, name: str) -> _Examples:
    assert isinstance(statements.task, LabelledTask)
    timelines = annotated_timelines(posts, name)
    texts = list(posts.loc[[row_id for timeline in timelines for row_id in timeline], "post"])
    targets = _targets(statements.task, posts.loc[[timeline[-1] for timeline in timelines], name])
    return _Examples(OF_POSTS, texts, targets, np.arange(len(timelines)), np.array(list(map(len, timelines))))


def _posts(statements: TaskStatements, posts: pd.DataFrame, name: str) -> Iterator[_Examples]:
    task, texts, gold = statements.task, list(posts["post"]), list(posts[name])
    # Each file numbers its own users.
    users = (
        posts.groupby(list(posts.columns.intersection(["user", FROM_TEACHER])), dropna=False)
        .ngroup()
        .to_numpy()
    )
    if not isinstance(task, SpansTask):
        yield _Examples(OF_POSTS, texts, _targets(task, gold), users)
    else:
        yield _Examples(OF_POSTS, texts, np.array([[[bool(answer)] for answer in gold]]), users)
        # Whether a post has any evidence is the first model's to say, so only those that do are here.
        rows = [
            (post[start:end], any(first < end and start < last for first, last in spans), user)
            for post, answer, user in zip(texts, gold, users, strict=True)
            if (spans := gold_spans(post, answer))
            for start, end in sentences(post)
        ]
        if not rows:
            raise Refusal(f"No training post has {name} phrases that can be found in it.")
        quoted, is_evidence, of_users = zip(*rows, strict=True)
        yield _Examples(OF_SENTENCES, list(quoted), np.array(is_evidence)[None, :, None], np.array(of_users))
