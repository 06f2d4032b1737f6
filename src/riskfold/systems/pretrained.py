"""What the kinds share that start from one of the study's backbones."""

from pathlib import Path
from typing import Any, ClassVar

from riskfold.core.recipes import BackboneSettings, Resources
from riskfold.systems.base import Entry, Step, System
from riskfold.systems.workspace import Workspace

SMOKE_STEPS = 2


class PretrainedEntry(Entry):
    """The keys of a system that names a backbone."""

    backbone: str


class Pretrained(System):
    """A system on a pretrained model. Its jobs go to the cluster's GPUs."""

    entry: PretrainedEntry
    libraries: ClassVar[tuple[str, ...]] = ("torch", "transformers", "peft", "bitsandbytes", "tokenizers")

    @property
    def backbone(self) -> str:
        return self.entry.backbone

    @property
    def backbone_settings(self) -> BackboneSettings:
        settings = self.study.backbones[self.backbone]
        # Weights that are trained cannot be quantised.
        return (
            settings.model_copy(update={"quantisation": "none"})
            if self.traits.stores == "model"
            else settings
        )

    def settings_in(self, work: Workspace) -> BackboneSettings:
        """The backbone's settings, on the device that the caller asks for."""
        settings = self.backbone_settings
        return settings.model_copy(update={"device": work.device or settings.device})

    @property
    def max_post_tokens(self) -> int:
        """Where it cuts a post."""
        return self.study.training.max_post_tokens

    def result_settings(self) -> dict[str, Any]:
        return super().result_settings() | {"backbone": self.backbone_settings.identity()}

    def resources(self, step: Step) -> Resources:
        settings = self.backbone_settings
        if settings.resources.gpus is not None:
            return settings.resources
        return settings.resources.model_copy(update={"gpus": 0 if settings.device == "cpu" else 1})

    def describe(self) -> list[str]:
        settings = self.backbone_settings
        path = Path(settings.model)
        # The path of a local model can hold its owner's name.
        model = path.name if path.expanduser().is_dir() or path.is_absolute() else settings.model
        return [
            self.entry.kind,
            model,
            f"revision {settings.revision}",
            f"quantisation {settings.quantisation}",
        ]
