"""A system that prompts a language model."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfold.core.prompts import build_prompt
from riskfold.core.recipes import Training
from riskfold.core.storage import digest
from riskfold.systems.pretrained import Pretrained

# The keys of `scoring` that matter to one kind of task alone.
READ_OUT_KEYS = {"max_new_tokens": "spans", "yes_above": "checklist"}
# The name of training among a job's timed work.
TRAINING_WORK = "train"


def scoring_work(task: str) -> str:
    """The name of a task's scoring among a job's timed work."""
    return f"score {task}"


class LanguageModel(Pretrained):
    """A causal language model that answers the codebook's prompts, trained or not."""

    def training_overrides(self) -> list[Training]:
        """What wins over the `training` keys of the study and of the mix."""
        return []

    @cached_property
    def training(self) -> Training:
        """Its recipe. A system that does not train takes only the cut of the post from it."""
        return self.study.training.overridden(
            self.study.mixes[self.entry.mix].training, *self.training_overrides()
        )

    @property
    def max_post_tokens(self) -> int:
        return self.training.max_post_tokens

    @property
    def processes(self) -> int:
        """How many share its training."""
        return 1

    def result_settings(self) -> dict[str, Any]:
        prompts = {task: digest(asdict(build_prompt(self.codebook.tasks[task]))) for task in self.tasks}
        return self.entry.identity() | {"backbone": self.backbone_settings.identity(), "prompts": prompts}

    def read_out_settings(self) -> dict[str, Any]:
        kinds = {self.codebook.tasks[task].kind for task in self.tasks}
        unused = [key for key, kind in READ_OUT_KEYS.items() if kind not in kinds]
        return self.study.scoring.digested(without=[*unused, *self.study.scoring.neutral_keys])

    def check_base_model(self, folder: Path) -> None:
        from riskfold.systems.language.encoding import task_encoders

        task_encoders(folder, self.codebook, self.tasks, self.max_post_tokens)

    def seed_and_recipe(self) -> tuple[int, str] | None:
        if not self.traits.stores:
            return None
        recipe = [self.entry.kind, self.backbone, self.entry.mix, self.training.model_dump(exclude={"seed"})]
        return self.training.seed, repr(recipe)
