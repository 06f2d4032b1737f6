"""The floor: the same answer for every post."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, Task
from riskfold.core.predictions import History, Output, hard_output
from riskfold.core.storage import write_json
from riskfold.core.timelines import Timelines
from riskfold.systems.base import Entry, System, Traits
from riskfold.systems.workspace import Posts, Scorer, Workspace

ANSWERS_FILE = "answers.json"


class MajorityEntry(Entry):
    """The keys of a majority system."""

    kind: Literal["majority"] = "majority"
    """A baseline that always predicts the most common label."""


class Majority(System):
    """The commonest answer of the training posts."""

    entry: MajorityEntry
    traits = Traits(hard_answers=True, decided=True, is_floor=True, reads_users=True)

    def summary(self, script_tokens: bool) -> str:
        return (
            "a trivial baseline that ignores the text, and predicts what is most common in the training data"
        )

    def open(self, work: Workspace) -> Scorer:
        return _MajorityScorer(self.codebook, work, self._answers(work, self.tasks))

    def _answers(self, work: Workspace, tasks: Sequence[str]) -> dict[str, str | list[str]]:
        posts = work.training_posts()
        return {task: majority_answer(self.codebook.tasks[task], list(posts[task])) for task in tasks}

    def export(self, work: Workspace, tasks: Sequence[str], folder: Path) -> None:
        write_json(folder / ANSWERS_FILE, self._answers(work, tasks))

    def open_exported(self, work: Workspace) -> Scorer:
        return _MajorityScorer(self.codebook, work, json.loads((work.folder / ANSWERS_FILE).read_bytes()))


class _MajorityScorer(Scorer):
    def __init__(self, codebook: Codebook, work: Workspace, answers: Mapping[str, str | list[str]]) -> None:
        super().__init__(codebook, work)
        self._answers = answers

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked, answer = self.codebook.tasks[task], self._answers[task]
        return {row_id: hard_output(answer, asked, post) for row_id, post in posts.items()}

    def histories(self, task: str, posts: Posts, timelines: Timelines) -> Iterator[History]:
        outputs = self.outputs(task, posts)
        for timeline in timelines:
            answers = np.array([outputs[row_id] for row_id in timeline])
            yield History(timeline, answers, np.full_like(answers, np.nan))


def majority_answer(task: Task, gold: list[Any]) -> str | list[str]:
    """Return the commonest label (the first, of equals); the labels of over half the posts; no phrase."""
    gold = [answer for answer in gold if answer is not None]
    match task:
        case ChoiceTask():
            return max(task.labels, key=gold.count)
        case ChecklistTask():
            return [label for label in task.labels if 2 * sum(label in given for given in gold) > len(gold)]
    return []
