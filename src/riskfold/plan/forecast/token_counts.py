"""About how many tokens the engine computes for a job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import pandas as pd

from riskfold.core.codebook import Task
from riskfold.core.predictions import Split
from riskfold.core.prompts import JOINT_TOKENS, build_prompt, write_phrases
from riskfold.core.recipes import Training
from riskfold.plan.forecast.model_facts import ModelFacts
from riskfold.plan.prepare import Prepared

# A chat template's tokens before and after the user's text: rendering one would need transformers.
OPENING_TOKENS, HANDOVER_TOKENS = 24, 5
# Stands in for a split.
TRAINING = "training"


@dataclass(frozen=True)
class TaskTokens:
    """The tokens of one task's shared instruction, and of each post's branch."""

    trunk: int
    # Per post: its text, the rest of the prompt, and the answer.
    branches: pd.Series
    annotated: pd.Series

    @property
    def longest(self) -> int:
        return self.trunk + int(self.branches.max())

    @property
    def scoring(self) -> int:
        return self.trunk + int(self.branches.sum())

    def of_rows(self, rows: pd.Index) -> "TaskTokens":
        return TaskTokens(self.trunk, self.branches[rows], self.annotated[rows])

    def with_taught(self, other: "TaskTokens") -> "TaskTokens":
        """These posts, and others that a teacher has answered."""
        annotated = pd.concat([self.annotated, pd.Series(True, other.branches.index)], ignore_index=True)
        return TaskTokens(
            self.trunk, pd.concat([self.branches, other.branches], ignore_index=True), annotated
        )


class StudyTokens:
    """What several systems share, worked out once."""

    def __init__(self, prepared: Prepared) -> None:
        self.plan = prepared.plan
        self._frames = {made_from: frame for _, frame, made_from in prepared.tables}
        self.facts, self.tokens, self.lengths = cache(self._facts), cache(self._tokens), cache(self._lengths)

    def posts(self, split: Split) -> pd.DataFrame:
        """`TRAINING` gives all the posts that some fold learns from."""
        data = self.plan.data
        return self._frames[
            (data.training or data.labelled) if split == TRAINING else str(data.stored(split))
        ]

    def _facts(self, backbone: str) -> ModelFacts:
        return ModelFacts.of(self.plan, self.plan.study.backbones[backbone])

    def _lengths(self, backbone: str, split: Split) -> pd.Series:
        return self.posts(split)["post"].map(self.facts(backbone).count)

    def _tokens(self, backbone: str, task: str, split: Split, max_post_tokens: int) -> TaskTokens:
        return self.of_texts(backbone, task, self.posts(split)["post"], max_post_tokens)

    def of_texts(self, backbone: str, task: str, posts: pd.Series, max_post_tokens: int) -> TaskTokens:
        gold = self.posts(TRAINING)[task]
        return _task_tokens(
            self.plan.codebook.tasks[task], posts, gold, self.facts(backbone), max_post_tokens
        )


def _task_tokens(
    task: Task, posts: pd.Series, gold: pd.Series, model: ModelFacts, max_post_tokens: int
) -> TaskTokens:
    """`gold` holds the labelled posts' answers. Generated evidence is taken to be as long, on average."""
    prompt, count = build_prompt(task), model.count
    answer: float = sum(count(f"{slot.lead} {slot.options[0]}") for slot in prompt.slots) - 1
    if not prompt.slots:
        written = (write_phrases(list(phrases), prompt.none_word) for phrases in gold.dropna())
        answer = count(prompt.lead) + fmean(map(count, written))
    rest = JOINT_TOKENS + count(prompt.after_post) + HANDOVER_TOKENS + answer
    branches = posts.map(count).clip(upper=max_post_tokens) + rest
    trunk = OPENING_TOKENS + count(prompt.before_post) - JOINT_TOKENS
    annotated = gold.reindex(posts.index).notna()
    return (
        TaskTokens(trunk, branches, annotated)
        if model.uses_prefix_tree
        else TaskTokens(0, trunk + branches, annotated)
    )


def training_tokens(tasks: Sequence[TaskTokens], recipe: Training, processes: int = 1) -> int:
    """Every branch once an epoch, and a trunk in each step that draws an example of its task."""
    examples = sum(int(task.annotated.sum()) for task in tasks)
    drawn = math.ceil(recipe.examples_per_step / processes)
    total = 0.0
    for task in tasks:
        chance = 1 - (1 - task.annotated.sum() / examples) ** drawn
        total += math.ceil(examples / drawn) * chance * task.trunk + task.branches[task.annotated].sum()
    return round(recipe.epochs * total)
