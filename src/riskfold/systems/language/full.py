"""Full fine-tuning of a language model, sharded over the GPUs of one node."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from riskfold.core.recipes import Resources, Training
from riskfold.systems.base import Step, Traits
from riskfold.systems.language.system import LanguageModel
from riskfold.systems.language.workload import PromptedWorkload
from riskfold.systems.pretrained import PretrainedEntry, optimiser_settings
from riskfold.systems.workload import FactsOf
from riskfold.systems.workspace import Scorer, Workspace

# The study's learning rate is meant for adapters.
DEFAULT_TRAINING = Training(learning_rate=1e-5)
ADAPTER_KEYS = [key for key in Training.model_fields if key.startswith("lora_")]


class FullEntry(PretrainedEntry):
    """The keys of a fully fine-tuned system."""

    neutral_keys = ("mix", "processes", "checkpoint_seconds", "resources")

    kind: Literal["full"] = "full"
    """Fine-tunes all weights of a prompted language model."""
    training: Training = Training()
    """Takes no `lora_` keys. The study's and the mix's `learning_rate` are ignored."""
    # The keys below change speed and memory; results move by rounding at most.
    processes: int = Field(8, ge=1, le=64)
    """Training processes, with one GPU each."""
    checkpoint_seconds: float = Field(1800, ge=0)
    """Time between checkpoints."""
    resources: Resources = Resources()
    """Overrides the backbone's, for training. It takes neither `gpus` nor `score_minutes`."""

    @model_validator(mode="after")
    def _refuse_keys_without_effect(self) -> Self:
        for key in self.training.model_fields_set.intersection(ADAPTER_KEYS):
            raise ValueError(f"training.{key}: full fine-tuning has no adapter")
        for key in self.resources.model_fields_set & {"gpus", "score_minutes"}:
            raise ValueError(f"resources.{key}: training has a GPU per process; scoring uses the backbone's")
        return self


class Full(LanguageModel):
    """The control for adapters: every weight is trained, on the same examples."""

    entry: FullEntry
    traits = Traits(stores="model", prompted=True)
    model_file = "config.json"

    def training_overrides(self) -> list[Training]:
        return [*super().training_overrides(), DEFAULT_TRAINING, self.entry.training]

    def result_settings(self) -> dict[str, Any]:
        recipe = self.training.digested(without=[*ADAPTER_KEYS, *Training.neutral_keys])
        return super().result_settings() | {"training": recipe}

    def resources(self, step: Step) -> Resources:
        usual = super().resources(step)
        if step == "score":
            return usual
        gpus = self.entry.processes if usual.gpus and self.backbone_settings.device != "cpu" else 0
        # Each process needs the cores that one job of the backbone has.
        needs = {"gpus": gpus, "threads": usual.threads * max(gpus, 1)}
        return usual.model_copy(update=needs | self.entry.resources.model_dump(exclude_unset=True))

    def summary(self, script_tokens: bool) -> str:
        return (
            "a pretrained language model that was prompted with each task, with all weights fine-tuned. "
            "The training loss covered only the tokens of the answer"
        )

    def reported_settings(self) -> dict[str, object]:
        return optimiser_settings(self.training) | super().reported_settings()

    def workload(self, facts: FactsOf, labelled: pd.DataFrame) -> PromptedWorkload:
        return replace(super().workload(facts, labelled), processes=self.entry.processes)

    def check_weights(self, folder: Path) -> None:
        from riskfold.systems.model_checks import require_readable_by_rows

        require_readable_by_rows(folder)

    def fit(self, posts: pd.DataFrame, work: Workspace) -> None:
        from riskfold.llm.sharding.full import FullTraining
        from riskfold.systems.devices import on_device, record_fast_paths
        from riskfold.systems.language.engine import training_plan

        assert work.base_model
        examples, recipe = training_plan(self, posts, work)
        settings, checkpoint, saving = self.settings_in(work), work.checkpoint, None
        if checkpoint:
            seconds = 0 if checkpoint.is_trial else self.entry.checkpoint_seconds
            saving = checkpoint.path, checkpoint.made_from, seconds, checkpoint.is_trial
        with on_device(settings, work):
            reports = FullTraining(
                work.base_model,
                settings,
                recipe,
                examples,
                self.entry.processes,
                work.folder,
                work.loss_log,
                saving,
            ).run()
        if checkpoint:
            checkpoint.earlier_seconds = reports[0]["earlier_seconds"]
        record_fast_paths(reports[0]["fast_paths"], work)
        work.record.update(processes=reports, token_budget=settings.token_budget)

    def open(self, work: Workspace) -> Scorer:
        from riskfold.systems.language.engine import LanguageScorer, load_backbone

        return LanguageScorer(self, work, load_backbone(self, work, work.folder))
