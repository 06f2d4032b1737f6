"""The tokens and the GPU memory of a language model, which reads each post once for each task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import pandas as pd

from riskfold.core.codebook import Task
from riskfold.core.prompts import JOINT_TOKENS, build_prompt, write_phrases
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.llm.sizes import Footprint
from riskfold.systems.workload import TRAINING_WORK, BackboneFacts, Work, Workload

# A chat template's tokens before and after the user's text: rendering one would need transformers.
OPENING_TOKENS, HANDOVER_TOKENS = 24, 5


def scoring_work(task: str) -> str:
    """Return the name under which a job records the speed of scoring this task."""
    return f"score {task}"


@dataclass
class PromptedWorkload(Workload):
    """The estimates for a prefix tree, with a task's instruction as trunk and a branch for each post."""

    backbone: BackboneFacts
    settings: BackboneSettings
    recipe: Training
    tasks: Mapping[str, Task]
    # Generated evidence is taken to be as long as that of these posts, on average.
    labelled: pd.DataFrame
    # The processes of full fine-tuning. None for an adapter.
    processes: int | None = None

    def __post_init__(self) -> None:
        self.shape, self._count = self.backbone.shape, cache(self.backbone.count)

    def _tree(self, task: str, posts: pd.Series) -> tuple[int, pd.Series]:
        """Return the tokens of the trunk, and of each post's branch with its answer."""
        prompt, count = build_prompt(self.tasks[task]), self._count
        answer: float = sum(count(f"{slot.lead} {slot.options[0]}") for slot in prompt.slots) - 1
        if not prompt.slots:
            gold = self.labelled[task].dropna()
            written = (write_phrases(list(phrases), prompt.none_word) for phrases in gold)
            answer = count(prompt.lead) + fmean(map(count, written))
        rest = JOINT_TOKENS + count(prompt.after_post) + HANDOVER_TOKENS + answer
        branches = posts.map(count).clip(upper=self.recipe.max_post_tokens) + rest
        trunk = OPENING_TOKENS + count(prompt.before_post) - JOINT_TOKENS
        return (trunk, branches) if self.backbone.uses_prefix_tree else (0, trunk + branches)

    def training(self, posts: pd.DataFrame) -> Work:
        """Count every branch once an epoch, and a trunk in each step that draws an example of its task."""
        annotated = posts[list(self.tasks)].notna()
        examples = int(annotated.sum(axis=None))
        drawn = math.ceil(self.recipe.examples_per_step / (self.processes or 1))
        total, longest = 0.0, 0
        for task in self.tasks:
            trunk, branches = self._tree(task, posts["post"])
            chance = 1 - (1 - annotated[task].sum() / examples) ** drawn
            total += math.ceil(examples / drawn) * chance * trunk + branches[annotated[task]].sum()
            longest = max(longest, trunk + int(branches.max()))
        return Work({TRAINING_WORK: round(self.recipe.epochs * total)}, longest)

    def scoring(self, tasks: Sequence[str], posts: pd.Series, repeats: float = 1) -> Work:
        tokens, longest = {}, 0
        for task in tasks:
            trunk, branches = self._tree(task, posts)
            tokens[scoring_work(task)] = trunk + int(repeats * branches.sum())
            longest = max(longest, trunk + int(branches.max()))
        return Work(tokens, longest)

    def memory(self, work: Work, gpu_bytes: float) -> tuple[float, float]:
        assert self.shape
        footprint = Footprint(self.shape, self.settings, self.recipe, self.settings.resources.gpus or 1)
        budgets, step_size, longest = footprint.fitted(gpu_bytes), self.recipe.examples_per_step, work.longest
        if TRAINING_WORK not in work.tokens:
            usual = footprint.scoring(budgets.token_budget, budgets.cache_budget)
            return footprint.scoring(longest, longest), usual
        if self.processes:
            # Full fine-tuning cannot lower its budget as it runs.
            share = min(math.ceil(step_size / self.processes) * longest, self.settings.token_budget)
            needed = footprint.full_training(max(longest, share), self.processes)
            return needed, needed
        return footprint.training(longest), footprint.training(min(budgets.token_budget, step_size * longest))
