"""The tokens and the GPU memory of a job, for each kind of system that has an estimate."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import pandas as pd

from riskfold.core.predictions import TRANSFER, Split
from riskfold.llm.sizes import Footprint, Shape
from riskfold.plan.forecast.token_counts import TRAINING, StudyTokens, TaskTokens, training_tokens
from riskfold.plan.system_plan import training_rows
from riskfold.systems.heads.recipe import FITTED_POSTS, SCORING_WORK, SinglePass, heads_memory, loaded_shape
from riskfold.systems.language.system import LanguageModel, scoring_work
from riskfold.systems.pretrained import TRAINING_WORK, Pretrained


@dataclass(frozen=True)
class Work:
    """What one job computes."""

    # By the name under which a job records its speed.
    tokens: dict[str, int]
    # The tokens of its longest example.
    longest: int


class Workload(ABC):
    """One system's jobs. A split of None stands for its training."""

    def __init__(self, inputs: StudyTokens, system: Pretrained) -> None:
        self._inputs, self._system = inputs, system

    @property
    def shape(self) -> Shape | None:
        """The part of the backbone that is loaded."""
        return self._inputs.facts(self._system.backbone).shape

    @abstractmethod
    def of_job(self, split: Split | None, fold: int) -> Work: ...

    @abstractmethod
    def of_new_posts(self, tasks: list[str], sample: pd.Series, posts: float) -> dict[str, int]:
        """Return the tokens of answering so many posts, whose texts are like the sample's."""

    @abstractmethod
    def memory(
        self, shape: Shape, split: Split | None, longest: int, gpu_bytes: float
    ) -> tuple[float, float]:
        """Return the bytes with the longest example alone, and with the job's budgets."""

    def _posts(self, split: Split | None, fold: int) -> pd.DataFrame:
        posts = self._inputs.posts(split or TRAINING)
        if split is None:
            return training_rows(posts, fold, self._system.entry.user_share)
        is_one_fold = split == "heldout" and self._system.traits.per_fold
        return self._inputs.plan.held_out_by(fold, posts) if is_one_fold else posts


class PromptedWorkload(Workload):
    """A language model reads each post once for each task, after that task's prompt."""

    _system: LanguageModel

    def of_job(self, split: Split | None, fold: int) -> Work:
        system, tasks = self._system, self._tasks(split, fold)
        if split:
            tokens = {scoring_work(task): counts.scoring for task, counts in tasks.items()}
        else:
            tokens = {TRAINING_WORK: training_tokens(list(tasks.values()), system.training, system.processes)}
        return Work(tokens, max(counts.longest for counts in tasks.values()))

    def _tasks(self, split: Split | None, fold: int) -> dict[str, TaskTokens]:
        system, rows, limit = self._system, self._posts(split, fold).index, self._system.max_post_tokens
        tasks = {
            task: self._inputs.tokens(system.backbone, task, split or TRAINING, limit).of_rows(rows)
            for task in system.tasks
        }
        if split is None and system.entry.teacher:
            for task in self._inputs.plan.lineup.taught_tasks(system.name):
                tasks[task] = tasks[task].with_taught(
                    self._inputs.tokens(system.backbone, task, TRANSFER, limit)
                )
        return tasks

    def of_new_posts(self, tasks: list[str], sample: pd.Series, posts: float) -> dict[str, int]:
        system, tokens = self._system, {}
        for task in tasks:
            counts = self._inputs.of_texts(system.backbone, task, sample, system.max_post_tokens)
            tokens[scoring_work(task)] = round(counts.trunk + posts * counts.branches.mean())
        return tokens

    def memory(
        self, shape: Shape, split: Split | None, longest: int, gpu_bytes: float
    ) -> tuple[float, float]:
        system, settings = self._system, self._system.backbone_settings
        footprint = Footprint(shape, settings, system.training, settings.resources.gpus or 1)
        budgets, step_size = footprint.fitted(gpu_bytes), system.training.examples_per_step
        if split:
            return footprint.scoring(longest, longest), footprint.scoring(
                budgets.token_budget, budgets.cache_budget
            )
        if system.traits.stores == "model":
            # It cannot lower its budget as it runs.
            share = math.ceil(step_size / system.processes) * longest
            needed = footprint.full_training(
                max(longest, min(share, settings.token_budget)), system.processes
            )
            return needed, needed
        return footprint.training(longest), footprint.training(min(budgets.token_budget, step_size * longest))


class HeadsWorkload(Workload):
    """A system with heads reads each post once for all its tasks, through the backbone's lower layers."""

    def __init__(self, inputs: StudyTokens, system: Pretrained, single_pass: SinglePass) -> None:
        super().__init__(inputs, system)
        self._recipe, self._layer_share = single_pass.training, single_pass.layer_share

    @property
    def shape(self) -> Shape | None:
        facts = self._inputs.facts(self._system.backbone)
        return facts.shape and loaded_shape(facts.shape, self._layer_share, not facts.is_known_decoder)

    def _lengths(self, split: Split) -> pd.Series:
        return self._inputs.lengths(self._system.backbone, split).clip(upper=self._system.max_post_tokens)

    def of_job(self, split: Split | None, fold: int) -> Work:
        system, posts = self._system, self._posts(split, fold)
        if split:
            lengths = self._lengths(split)[posts.index]
            return Work({SCORING_WORK: int(lengths.sum())}, max(lengths, default=0))
        lengths = self._lengths(TRAINING)[posts.dropna(subset=system.tasks, how="all").index]
        if system.entry.teacher:
            lengths = pd.concat([lengths, self._lengths(TRANSFER)])
        # The first stage reads posts too.
        readings = self._recipe.epochs + min(1, FITTED_POSTS / len(lengths))
        return Work({TRAINING_WORK: round(readings * lengths.sum())}, int(lengths.max()))

    def of_new_posts(self, tasks: list[str], sample: pd.Series, posts: float) -> dict[str, int]:
        lengths = sample.map(self._inputs.facts(self._system.backbone).count)
        return {SCORING_WORK: round(posts * lengths.clip(upper=self._system.max_post_tokens).mean())}

    def memory(
        self, shape: Shape, split: Split | None, longest: int, gpu_bytes: float
    ) -> tuple[float, float]:
        settings, recipe = self._system.backbone_settings, self._recipe
        footprint = Footprint(shape, settings, recipe, settings.resources.gpus or 1)
        budget = settings.token_budget
        if split:
            return heads_memory(footprint, longest), heads_memory(footprint, budget)
        trained = min(budget, recipe.examples_per_step * longest)
        return heads_memory(footprint, longest, longest), heads_memory(footprint, budget, trained)


def workload_of(inputs: StudyTokens, system: Pretrained) -> Workload | None:
    if isinstance(system, LanguageModel):
        return PromptedWorkload(inputs, system)
    return HeadsWorkload(inputs, system, system.single_pass) if system.single_pass else None
