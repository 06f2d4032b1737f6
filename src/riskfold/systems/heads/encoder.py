"""A BERT-like encoder with a head for one task."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from riskfold.core.codebook import SpansTask
from riskfold.core.digests import DataDigests
from riskfold.core.errors import Refusal
from riskfold.core.metrics import METRICS
from riskfold.core.recipes import Resources
from riskfold.llm.tokenizer import load_tokenizer, longest_input, require_offsets, runs_as_encoder
from riskfold.systems.base import Step, Traits
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.heads.windows import Truncation
from riskfold.systems.pretrained import (
    SMOKE_STEPS,
    LabelledPosts,
    Pretrained,
    PretrainedEntry,
    Preview,
    optimiser_settings,
)
from riskfold.systems.workspace import Scorer, Workspace

if TYPE_CHECKING:
    from riskfold.systems.heads.encoder_model import Encoder

FEWEST_FOLDS = 3


def validation_fold(fold: int, count: int) -> int:
    return (fold + 1) % count


class EncoderEntry(PretrainedEntry):
    """The keys of an encoder system."""

    kind: Literal["encoder"] = "encoder"
    """Fine-tunes all weights of a BERT-like encoder on one task."""
    training: EncoderTraining = EncoderTraining()


class EncoderSystem(Pretrained):
    """One fold is held out, the next selects the epoch and the thresholds, and the others train.

    In a study with a validation part, that part selects, and all of the training part trains.
    """

    entry: EncoderEntry
    traits = Traits(stores="model", decided=True, chooses_epoch=True)

    @property
    def max_post_tokens(self) -> int:
        return self.entry.training.max_tokens

    def result_settings(self) -> dict[str, Any]:
        task = self.codebook.tasks[self.tasks[0]]
        selection: dict[str, Any] = {"metric": task.metric}
        if METRICS[task.metric].needs_high_risk:
            selection["positive"] = task.high_risk
        if isinstance(task, SpansTask):
            selection["matching"] = task.matching.identity()
        return super().result_settings() | {
            "training": self.entry.training.for_task(task).identity(),
            "selection": selection,
        }

    def training_identity(self, data: DataDigests, fold: int) -> dict[str, Any]:
        selecting = data.folds[validation_fold(fold, len(data.folds))]
        places = data.all_folds[fold].gold_spans(self.tasks)
        labels = {name: selecting.validation.get(name) for name in [*self.tasks, *places]}
        validation = labels if data.training else selecting.rows
        return super().training_identity(data, fold) | {"validation": validation} | places

    def resources(self, step: Step) -> Resources:
        """Ask for one GPU at most: an encoder is never spread over several."""
        usual = super().resources(step)
        return usual.model_copy(update={"gpus": min(usual.gpus or 0, 1)})

    def seed_and_recipe(self) -> tuple[int, str]:
        return self.entry.training.seed, self.entry.model_dump_json(exclude={"training": {"seed"}})

    def summary(self, script_tokens: bool) -> str:
        return (
            "a pretrained transformer encoder with all weights fine-tuned. The best epoch was selected on "
            "posts that were not used for training"
        )

    def reported_settings(self) -> dict[str, object]:
        recipe = self.entry.training.for_task(self.codebook.tasks[self.tasks[0]])
        return optimiser_settings(recipe) | super().reported_settings()

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if len(self.tasks) > 1:
            mix = self.entry.mix
            yield f"systems.{self.name}.mix: an encoder learns one task, and {mix!r} has {len(self.tasks)}"

    def fold_problems(self, fold_count: int) -> Iterator[str]:
        # One fold is a training part with a validation part.
        if 1 < fold_count < FEWEST_FOLDS:
            why = "one to train on, one to select with and one to hold out"
            yield f"systems.{self.name}: an encoder needs {FEWEST_FOLDS} folds: {why}"

    def check_base_model(self, folder: Path) -> None:
        from riskfold.llm.loading import load_config
        from riskfold.systems.model_checks import require_token_states

        super().check_base_model(folder)
        require_token_states(load_config(folder))
        tokenizer = load_tokenizer(folder)
        if tokenizer.pad_token is None or (tokenizer.cls_token is None and not runs_as_encoder(folder)):
            raise Refusal(
                f"{self.name} needs a BERT-like encoder, with a classification and a padding token."
            )
        if isinstance(self.codebook.tasks[self.tasks[0]], SpansTask):
            require_offsets(tokenizer)
        if self.max_post_tokens > (limit := longest_input(folder, tokenizer)):
            raise Refusal(f"it reads {limit} tokens. Lower systems.{self.name}.training.max_tokens.")

    def preview(self, folder: Path, task: str, posts: LabelledPosts) -> Preview | None:
        from riskfold.systems.heads.encoder_heads import build_head
        from riskfold.systems.heads.network import first_example

        head = build_head(self.codebook.tasks[task], width=1, settings=self.entry.training)
        return first_example(Truncation(folder, self.max_post_tokens), head, posts)

    def _load(self, work: Workspace) -> "Encoder":
        from riskfold.systems.heads.encoder_model import Encoder

        assert work.base_model
        tasks = {task: self.codebook.tasks[task] for task in self.tasks}
        return Encoder(work.base_model, self.settings_in(work), tasks, self.entry.training)

    def fit(self, posts: pd.DataFrame, work: Workspace) -> None:
        from riskfold.llm.training import write_losses
        from riskfold.systems.devices import on_device
        from riskfold.systems.heads.encoder_model import EncoderRun

        (task,), selecting = self.tasks, validation_fold(work.fold, work.fold_count)
        training, validation = posts[posts["fold"] != selecting], posts[posts["fold"] == selecting]
        if work.validation_posts:
            training, validation = posts, work.validation_posts().sort_index()
        with on_device(self.settings_in(work), work):
            encoder = self._load(work)
            if work.is_smoke:
                encoder.recipe = encoder.recipe.model_copy(update={"epochs": SMOKE_STEPS})
                annotated = posts.dropna(subset=task)
                longest = annotated["post"].str.len().nlargest(encoder.recipe.examples_per_step)
                training = validation = annotated.loc[longest.index]
            examples = encoder.examples(training)
            run = EncoderRun(encoder, examples, validation)
            write_losses(work.loss_log, run.train(work.checkpoint))
        run.keep_best()
        encoder.save(work.folder / self.model_file)
        work.record.update(
            examples={task: len(examples)},
            validation_fold=selecting,
            validation_scores=run.scores,
            best_epoch=run.best_epoch,
            token_budget=encoder.settings.token_budget,
        )

    def open(self, work: Workspace) -> Scorer:
        from riskfold.systems.devices import on_device
        from riskfold.systems.heads.network import NetworkScorer

        with on_device(self.settings_in(work), work):
            encoder = work.last_model.get(self.name, lambda: self._load(work))
            encoder.load(work.folder / self.model_file)
        return NetworkScorer(self.codebook, work, encoder)
