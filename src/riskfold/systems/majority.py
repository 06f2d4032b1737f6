"""The floor: the same answer for every post."""

from collections.abc import Mapping
from typing import Any, Literal

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Task
from riskfold.core.predictions import Output, hard_output
from riskfold.systems.base import Entry, System, Traits
from riskfold.systems.workspace import Posts, Scorer, Workspace


class MajorityEntry(Entry):
    """The keys of a majority system."""

    first_keys = ("kind", "mix")

    kind: Literal["majority"] = "majority"


class Majority(System):
    """The commonest answer of the training posts."""

    entry: MajorityEntry
    traits = Traits(hard_answers=True, decided=True, is_floor=True)

    def open(self, work: Workspace) -> Scorer:
        return _MajorityScorer(self.codebook, work)


class _MajorityScorer(Scorer):
    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked = self.codebook.tasks[task]
        answer = majority_answer(asked, list(self.work.training_posts()[task]))
        return {row_id: hard_output(answer, asked, post) for row_id, post in posts.items()}


def majority_answer(task: Task, gold: list[Any]) -> str | list[str]:
    """The commonest label (the first, of equals); the labels of over half the posts; no phrase."""
    gold = [answer for answer in gold if answer is not None]
    match task:
        case ChoiceTask():
            return max(task.labels, key=gold.count)
        case ChecklistTask():
            return [label for label in task.labels if 2 * sum(label in given for given in gold) > len(gold)]
    return []
