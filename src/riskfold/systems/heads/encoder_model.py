"""A BERT-like encoder with a head for one task, trained whole and selected on validation posts."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_model, save_model
from torch import Tensor
from transformers import AutoModel

from riskfold.core.codebook import ChoiceTask, Task
from riskfold.core.predictions import Output
from riskfold.core.recipes import BackboneSettings
from riskfold.core.storage import atomic
from riskfold.llm import loading
from riskfold.llm.backbone import autocast
from riskfold.llm.gpus import pick_device
from riskfold.llm.tokenizer import runs_as_encoder
from riskfold.llm.training import StepRecord, plan_steps
from riskfold.systems.heads.batching import pad_batch, padded_size
from riskfold.systems.heads.body import checkpoint_activations
from riskfold.systems.heads.encoder_heads import build_head
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.heads.network import LabelledPost, Network, NetworkRun
from riskfold.systems.heads.windows import Tokenised, Truncation
from riskfold.systems.pretrained import annotated_rows

log = logging.getLogger(__name__)

# All weights are trained, so they are loaded in fp32. The backbone's dtype is that of autocast.
LOADED_AS = {"dtype": "float32", "quantisation": "none", "device": "cpu"}


class Encoder(Network):
    """A pretrained encoder and the head of its one task."""

    def __init__(
        self, folder: Path, settings: BackboneSettings, tasks: Mapping[str, Task], training: EncoderTraining
    ) -> None:
        super().__init__()
        ((self.task, task),) = tasks.items()
        self.settings, self.recipe, self.device = settings, training.for_task(task), pick_device(settings)
        self.reader = Truncation(folder, self.recipe.max_tokens)
        config, loaded_as = loading.load_config(folder), settings.model_copy(update=LOADED_AS)
        self.body = loading.for_token_states(loading.load_model(folder, config, loaded_as, AutoModel))
        checkpoint_activations(self.body, settings)
        torch.manual_seed(training.seed)
        self.head = build_head(task, self.body.config.hidden_size, self.recipe)
        self.head.pools_by_mean = runs_as_encoder(folder)
        self.heads = {self.task: self.head}
        self.to(self.device)

    def examples(self, posts: pd.DataFrame) -> list[LabelledPost]:
        """Return the training posts. In a choice, each weighs the inverse of its label's frequency."""
        examples = super().examples(posts)
        if isinstance(self.head.task, ChoiceTask):
            labels = [int(example.targets[self.task]) for example in examples]
            counts = Counter(labels)
            for example, label in zip(examples, labels, strict=True):
                example.weight = 1 / counts[label]
        return examples

    def fits_one_pass(self, lengths: list[int]) -> bool:
        # At most a third of a pass is padding.
        return padded_size(lengths) <= min(self.settings.token_budget, 1.5 * sum(lengths))

    def _states(self, posts: Sequence[Tokenised]) -> tuple[Tensor, Tensor]:
        """Return the states, [posts, tokens, width], and the mask that is false at padding."""
        rows = [post.windows[0] for post in posts]
        tokens, mask = pad_batch(rows, self.reader.tokenizer.pad_token_id, self.device)
        with autocast(self.device, self.settings):
            states = self.body(input_ids=tokens, attention_mask=mask).last_hidden_state
        return states.float(), mask.bool()

    def batch_loss(self, batch: Sequence[LabelledPost], step_weight: float) -> Tensor:
        states, mask = self._states([example.post for example in batch])
        losses = self.head.losses(states, mask, [example.targets[self.task] for example in batch])
        return losses @ losses.new_tensor([example.weight / step_weight for example in batch])

    def batch_outputs(self, batch: Sequence[Tokenised]) -> dict[str, list[Output]]:
        return {self.task: self.head.read(*self._states(batch), batch)}

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            save_model(self, str(scratch))

    def load(self, path: Path) -> None:
        load_model(self, path)


class EncoderRun(NetworkRun):
    """A run that validates after each epoch, and keeps the best epoch's weights. The first wins a tie."""

    _model: Encoder

    def __init__(self, encoder: Encoder, examples: Sequence[LabelledPost], validation: pd.DataFrame) -> None:
        recipe = encoder.recipe
        assert recipe.epochs
        steps = plan_steps(examples, recipe.epochs, recipe.examples_per_step, recipe.seed)
        super().__init__(encoder, steps, recipe)
        self._epoch_steps = len(steps) // recipe.epochs
        annotated = validation.iloc[annotated_rows(encoder.task, validation[encoder.task], "validation")]
        self._validation = list(map(encoder.reader.tokenise, annotated["post"]))
        self._gold = list(annotated[encoder.task])
        self.scores: list[float] = []
        self.best_epoch = 0
        self._best: dict[str, Tensor] = {}

    def _take(self, step: Sequence[LabelledPost]) -> StepRecord:
        record = super()._take(step)
        if record.step % self._epoch_steps == 0:
            self._validate()
        return record

    def _validate(self) -> None:
        encoder = self._model
        outputs = encoder.run(partial(encoder.read, self._validation))[encoder.task]
        score = encoder.head.validate(outputs, self._validation, self._gold)
        # A correlation is undefined while every answer is the same.
        self.scores.append(0.0 if math.isnan(score) else score)
        log.info(
            "Epoch %d: %s %.4f on the validation fold", len(self.scores), encoder.head.task.metric, score
        )
        if self.scores[-1] > max(self.scores[:-1], default=-math.inf):
            self.best_epoch = len(self.scores)
            self._best = {name: tensor.to("cpu", copy=True) for name, tensor in encoder.state_dict().items()}

    def keep_best(self) -> None:
        self._model.load_state_dict(self._best)

    def state(self) -> dict[str, Any]:
        selection = {"scores": self.scores, "best_epoch": self.best_epoch, "best": self._best}
        return super().state() | selection | {"head": self._model.head.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._model.head.load_state_dict(state["head"])
        self.scores, self.best_epoch, self._best = state["scores"], state["best_epoch"], state["best"]
