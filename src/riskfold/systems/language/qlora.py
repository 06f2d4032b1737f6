"""The paper's system: a LoRA adapter on a quantised language model."""

import logging
import time
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from riskfold.core.recipes import Training
from riskfold.llm.families import adapted_projections
from riskfold.systems.base import Traits
from riskfold.systems.language.system import LanguageModel
from riskfold.systems.pretrained import (
    SMOKE_STEPS,
    PretrainedEntry,
    adaptation_name,
    lora_settings,
    optimiser_settings,
)
from riskfold.systems.workload import TRAINING_WORK
from riskfold.systems.workspace import Scorer, Workspace

log = logging.getLogger(__name__)


class QloraEntry(PretrainedEntry):
    """The keys of an adapter system."""

    # The digests of the default kind have never named it.
    neutral_keys = ("kind", "mix")

    kind: Literal["qlora"] = "qlora"
    """Fine-tunes a LoRA adapter on a prompted language model."""
    training: Training = Training()


class Qlora(LanguageModel):
    """One adapter for each fold, which learns all tasks of its mix at once."""

    entry: QloraEntry
    traits = Traits(stores="adapter", prompted=True)

    def training_overrides(self) -> list[Training]:
        return [*super().training_overrides(), self.entry.training]

    def result_settings(self) -> dict[str, Any]:
        return super().result_settings() | {"training": self.training.identity()}

    def read_out_settings(self) -> dict[str, Any]:
        settings = super().read_out_settings()
        # Version 0.1 trained an adapter on the head, but left it out of the labels' probabilities.
        if "lm_head" in self.training.lora_modules and any(map(self.labels, self.tasks)):
            settings["with_head_adapter"] = True
        return settings

    @property
    def row(self) -> str:
        return f"{self.backbone} ({self.name})"

    def summary(self, script_tokens: bool) -> str:
        return (
            "a pretrained language model that was prompted with each task, and fine-tuned by "
            f"{adaptation_name(self.backbone_settings.quantisation)}. "
            "The training loss covered only the tokens of the answer"
        )

    def reported_settings(self) -> dict[str, object]:
        return optimiser_settings(self.training) | lora_settings(self.training) | super().reported_settings()

    def check_base_model(self, folder: Path) -> None:
        from transformers import AutoModelForCausalLM

        from riskfold.llm.loading import load_config
        from riskfold.systems.model_checks import require_projections

        super().check_base_model(folder)
        config = load_config(folder)
        projections = adapted_projections(config.to_dict(), self.training.lora_modules)
        require_projections(config, AutoModelForCausalLM, projections)

    def fit(self, posts: pd.DataFrame, work: Workspace) -> None:
        from riskfold.llm.fast.trials import check_training
        from riskfold.llm.training import train, write_losses
        from riskfold.systems.devices import on_device, timed
        from riskfold.systems.language.engine import load_backbone, training_plan

        examples, recipe = training_plan(self, posts, work)
        backbone = load_backbone(self, work)
        with on_device(backbone.settings, work):
            backbone.add_adapter(recipe)
            check_training(backbone, examples)
        started = time.monotonic()
        with timed(TRAINING_WORK, backbone, work):
            steps = write_losses(work.loss_log, train(backbone, examples, recipe, work.checkpoint))
        if work.is_smoke:
            seconds = (time.monotonic() - started) / SMOKE_STEPS
            log.info("A step of the longest examples takes %.1f s.", seconds)
            work.record.update(seconds_per_longest_step=round(seconds, 2), loss=steps[0].loss)
        backbone.save_adapter(work.folder, work.base_commit)

    def open(self, work: Workspace) -> Scorer:
        from riskfold.systems.language.engine import LanguageScorer, load_backbone

        backbone = load_backbone(self, work)
        backbone.load_adapter(work.folder)
        return LanguageScorer(self, work, backbone)
