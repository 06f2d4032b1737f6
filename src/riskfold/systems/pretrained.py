"""The base class of the kinds that start from one of the study's backbones."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings, Resources, Training
from riskfold.systems.base import Entry, Step, System, model_name
from riskfold.systems.workload import FactsOf, Workload
from riskfold.systems.workspace import Workspace

log = logging.getLogger(__name__)

SMOKE_STEPS = 2
# Each post with its gold answer to one task.
LabelledPosts = Iterable[tuple[str, Any]]


@dataclass(frozen=True)
class Preview:
    """One training example, decoded from its tokens."""

    text: str
    # Empty for a system that is not trained.
    taught: str


def decode(tokenizer: Any, tokens: Sequence[int]) -> str:
    """Return the text of these tokens, control tokens included."""
    return tokenizer.decode(list(tokens), skip_special_tokens=False, clean_up_tokenization_spaces=False)


def annotated_rows(task: str, gold: pd.Series, role: str) -> list[int]:
    """Return the positions of the posts that are annotated for the task, and refuse if there are none."""
    if not (rows := gold.notna().to_numpy().nonzero()[0].tolist()):
        raise Refusal(f"No {role} post is annotated for {task}. Use fewer folds, or annotate more posts.")
    return rows


def training_targets(
    task: str, posts: Sequence[Any], gold: pd.Series, target_of: Callable[[Any, Any], Any]
) -> dict[int, Any]:
    """Return the target of each annotated post by its position, without those whose target is None."""
    targets = {row: target_of(posts[row], gold.iloc[row]) for row in annotated_rows(task, gold, "training")}
    if not (usable := {row: target for row, target in targets.items() if target is not None}):
        raise Refusal(f"No training post has {task} phrases that can be found in it.")
    if skipped := len(targets) - len(usable):
        log.warning("%s: %d post(s) left out, as none of their phrases is in the text read.", task, skipped)
    return usable


def stored_quantisation(folder: Path) -> str:
    """Return how a model's files hold its weights: `none`, `nf4`, or another method's name."""
    config = json.loads((folder / "config.json").read_bytes())
    # MLX has the second key.
    keys = config.get("quantization_config") or config.get("quantization")
    if not (keys := keys or (config.get("text_config") or {}).get("quantization_config")):
        return "none"
    if keys.get("load_in_4bit"):
        return keys.get("bnb_4bit_quant_type", "fp4")
    return "int8" if keys.get("load_in_8bit") else keys.get("quant_method", "an unknown format")


def optimiser_settings(recipe: Any) -> dict[str, object]:
    """Return what a paper reports of the optimisation, from a `Training` or an `EncoderTraining`."""
    return {
        "epochs": recipe.epochs,
        "batch size": recipe.examples_per_step,
        "learning rate": recipe.learning_rate,
        "warm-up proportion": recipe.warmup_share,
        "weight decay": recipe.weight_decay,
        "gradient clipping": recipe.max_grad_norm or "none",
        "seed": recipe.seed,
    }


def adaptation_name(quantisation: str) -> str:
    """Return the name and source of the fine-tuning method, for a paper's methods."""
    if quantisation == "none":
        return "low-rank adaptation (LoRA; Hu et al., 2022)"
    return "quantised low-rank adaptation (QLoRA; Dettmers et al., 2023)"


def lora_settings(recipe: Training) -> dict[str, object]:
    """Return what a paper reports of an adapter."""
    return {
        "LoRA rank": recipe.lora_rank,
        "LoRA alpha": recipe.lora_alpha,
        "LoRA dropout": recipe.lora_dropout,
    }


class PretrainedEntry(Entry):
    """The keys of a system that names a backbone."""

    backbone: str
    """A name from `backbones`."""


class Pretrained(System):
    """A system on a pretrained model. Its jobs go to the cluster's GPUs."""

    entry: PretrainedEntry
    libraries: ClassVar[tuple[str, ...]] = ("torch", "transformers", "peft", "bitsandbytes", "tokenizers")

    @property
    def default_training(self) -> Training:
        """Return its recipe where all `training` keys are silent."""
        return Training()

    @property
    def backbone(self) -> str:
        return self.entry.backbone

    def on_backbone(self, name: str) -> Self:
        """Return the system as if it had only this one of its backbones."""
        return self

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
        """Return the backbone's settings, on the device that the caller asks for."""
        settings = self.backbone_settings
        if work.in_int8:
            return settings.model_copy(update={"device": "cpu", "dtype": "float32"})
        return settings.model_copy(update={"device": work.device or settings.device})

    def has_int8(self, folder: Path) -> bool:
        """Return whether it can score in 8-bit integers on this backbone."""
        return False

    def training_overrides(self) -> list[Training]:
        """Return the `training` keys that change its default recipe. Later ones win."""
        return [self.study.training, self.study.mixes[self.entry.mix].training]

    @cached_property
    def training(self) -> Training:
        """Return its recipe. A system that does not train takes only `max_post_tokens` from it."""
        return self.default_training.overridden(*self.training_overrides())

    @property
    def max_post_tokens(self) -> int:
        """Return the number of tokens after which it cuts a post."""
        return self.training.max_post_tokens

    @property
    def scales_rate(self) -> bool:
        """Return whether its adapter's learning rate falls with the backbone's width."""
        return False

    def result_settings(self) -> dict[str, Any]:
        return super().result_settings() | {"backbone": self.backbone_settings.identity()}

    def check_base_model(self, folder: Path) -> None:
        """Refuse weights that cannot be trained, or that are not quantised as every record will say."""
        stored = stored_quantisation(folder)
        if stored in ("none", self.backbone_settings.quantisation):
            return
        if stored == "nf4" and self.traits.stores != "model":
            raise Refusal(
                f"its weights are stored as nf4. Set backbones.{self.backbone}.quantisation to nf4."
            )
        raise Refusal(
            f"its weights are already quantised, as {stored}, and {self.name} cannot use those. "
            "Name the model's unquantised release."
        )

    def check_weights(self, folder: Path) -> None:
        """Refuse a backbone by the names in its files of weights, once those are on disk."""

    def preview(self, folder: Path, task: str, posts: LabelledPosts) -> Preview | None:
        """Return the first of these posts that it would learn from."""
        raise Refusal(f"The kind {self.entry.kind} has no preview.")

    def resources(self, step: Step) -> Resources:
        settings = self.backbone_settings
        if settings.resources.gpus is not None:
            return settings.resources
        return settings.resources.model_copy(update={"gpus": 0 if settings.device == "cpu" else 1})

    def workload(self, facts: FactsOf, labelled: pd.DataFrame) -> Workload | None:
        """Return the estimates for its jobs, if its kind has any. `labelled` holds all training posts."""
        return None

    def reported_settings(self) -> dict[str, object]:
        quantisation = self.backbone_settings.quantisation
        settings: dict[str, object] = {
            "quantisation": quantisation,
            "maximum post length in tokens": self.max_post_tokens,
        }
        return settings | super().reported_settings()

    def describe(self) -> list[str]:
        settings = self.backbone_settings
        return [
            self.entry.kind,
            model_name(settings.model, Path(settings.model).is_dir()),
            f"revision {settings.revision}",
            f"quantisation {settings.quantisation}",
        ]
