"""A LoRA adapter on the lower layers of a backbone, with a linear head for each task."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from riskfold.core.digests import DataDigests
from riskfold.core.recipes import Training
from riskfold.llm.families import is_default
from riskfold.systems.base import Traits
from riskfold.systems.heads.recipe import FULL_RATE_WIDTH, RECIPE, USER_RECIPE, HeadsEntry, rate_factor
from riskfold.systems.heads.windows import Windows
from riskfold.systems.heads.workload import HeadsWorkload
from riskfold.systems.pooling import POOLING
from riskfold.systems.pretrained import (
    LabelledPosts,
    Pretrained,
    Preview,
    adaptation_name,
    lora_settings,
    optimiser_settings,
)
from riskfold.systems.workload import FactsOf
from riskfold.systems.workspace import Scorer, Workspace

if TYPE_CHECKING:
    from riskfold.systems.heads.model import HeadsModel


class Heads(Pretrained):
    """A system that reads each post once, with no prompt. It takes a language model or an encoder."""

    entry: HeadsEntry
    traits = Traits(stores="adapter", reads_users=True)
    libraries = (*Pretrained.libraries, "scikit-learn")

    @property
    def default_training(self) -> Training:
        return USER_RECIPE if self.user_tasks else RECIPE

    def training_overrides(self) -> list[Training]:
        return [*super().training_overrides(), self.entry.training]

    @property
    def scales_rate(self) -> bool:
        """Return whether the learning rate falls with the backbone's width. Only the default rate does."""
        is_given = any("learning_rate" in keys.model_fields_set for keys in self.training_overrides())
        return self.backbone_settings.scale_rate and not is_given

    @property
    def max_post_tokens(self) -> int:
        return self.training.max_post_tokens * self.entry.max_windows

    def result_settings(self) -> dict[str, Any]:
        recipe = self.training.digested(without=["loss_mean"])
        return super().result_settings() | {
            "training": recipe | ({"scale_rate": True} if self.scales_rate else {})
        }

    def training_identity(self, data: DataDigests, fold: int) -> dict[str, Any]:
        return super().training_identity(data, fold) | {"places": data.all_folds[fold].gold_spans(self.tasks)}

    def seed_and_recipe(self) -> tuple[int, str]:
        recipe = [self.entry.model_dump(exclude={"training"}), self.training.model_dump(exclude={"seed"})]
        return self.training.seed, repr([*recipe, self.scales_rate])

    @property
    def row(self) -> str:
        return f"{self.backbone} ({self.name})"

    def summary(self, script_tokens: bool) -> str:
        pooled = f". For users, {POOLING}" * bool(self.user_tasks)
        adaptation = adaptation_name(self.backbone_settings.quantisation)
        layers = "Only the lower half of its layers was used (all layers, if it is an encoder model)"
        if self.entry.layer_share:
            layers = f"The lowest {self.entry.layer_share:.0%} of its layers were used"
        scaling = (
            f". For models with a hidden size above {FULL_RATE_WIDTH}, the LoRA learning rate was multiplied "
            f"by {FULL_RATE_WIDTH} / hidden size"
        )
        return (
            f"a pretrained language model with a linear classification head for each task, fine-tuned by "
            f"{adaptation}. {layers}{scaling * self.scales_rate}{pooled}"
        )

    def reported_settings(self) -> dict[str, object]:
        return optimiser_settings(self.training) | lora_settings(self.training) | super().reported_settings()

    def workload(self, facts: FactsOf, labelled: pd.DataFrame) -> HeadsWorkload:
        return HeadsWorkload(
            facts(self.backbone),
            self.backbone_settings,
            self.training,
            self.tasks,
            self.entry,
            self.user_tasks,
        )

    def _windows(self, folder: Path) -> Windows:
        return Windows(folder, self.training.max_post_tokens, self.entry.max_windows)

    def check_base_model(self, folder: Path) -> None:
        from transformers import AutoModel

        from riskfold.llm.loading import load_config
        from riskfold.systems.model_checks import require_projections, require_token_states

        super().check_base_model(folder)
        config = load_config(folder)
        require_token_states(config)
        self._windows(folder)
        if not is_default(self.training.lora_modules):
            require_projections(config, AutoModel, self.training.lora_modules)

    def has_int8(self, folder: Path) -> bool:
        from riskfold.llm.fast.attention import takes_prefix_tree
        from riskfold.llm.fast.joined import has_joined_layers
        from riskfold.llm.loading import load_config

        config = load_config(folder)
        return self.backbone_settings.fast_paths and has_joined_layers(config) and takes_prefix_tree(config)

    def preview(self, folder: Path, task: str, posts: LabelledPosts) -> Preview | None:
        from riskfold.systems.heads.layers import build_head
        from riskfold.systems.heads.network import first_example

        return first_example(self._windows(folder), build_head(self.codebook.tasks[task], width=1), posts)

    def _load(self, work: Workspace) -> "HeadsModel":
        from riskfold.systems.heads.model import HeadsModel

        assert work.base_model
        tasks = {task: self.codebook.tasks[task] for task in sorted(self.tasks)}
        return HeadsModel.from_folder(
            work.base_model, self.settings_in(work), tasks, self.entry, self.training
        )

    def fit(self, posts: pd.DataFrame, work: Workspace) -> None:
        from riskfold.systems.devices import loading, on_device
        from riskfold.systems.heads.training import train_heads

        model = loading(lambda: self._load(work), self.settings_in(work), work)
        with on_device(model.settings, work):
            train_heads(model, posts, work, rate_factor(model.body.width) if self.scales_rate else 1)
        model.save(work.folder, work.base_commit)

    def open(self, work: Workspace) -> Scorer:
        from riskfold.systems.devices import loading
        from riskfold.systems.heads.users import HeadsScorer

        # A fold's weights replace all that is trained, so the folds share one model.
        shared = partial(work.last_model.get, self.name, lambda: self._load(work))
        model = loading(shared, self.settings_in(work), work)
        model.load(work.folder)
        model.in_int8 = work.in_int8
        return HeadsScorer(self.codebook, work, model)
