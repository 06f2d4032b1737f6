"""A BERT-like encoder with a head for one task, trained whole and selected on validation posts."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model, save_model
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import get_linear_schedule_with_warmup

from riskfold.core import recipes
from riskfold.core.codebook import Codebook, Task
from riskfold.core.errors import Refusal
from riskfold.core.predictions import Output
from riskfold.core.storage import atomic
from riskfold.llm.backbone import autocast
from riskfold.llm.gpus import pick_device
from riskfold.llm.loading import load_trainable_encoder
from riskfold.llm.memory import within_memory
from riskfold.llm.tokenizer import encode_by_word, framing_tokens, load_tokenizer, runs_as_encoder
from riskfold.llm.training import Run, StepRecord, plan_steps
from riskfold.systems.devices import on_device
from riskfold.systems.heads.encoder_heads import Encoded, build_head
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.workspace import POSTS_CUT, Posts, Scorer, Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    """A training post as tokens, with its target and its weight in the loss."""

    encoded: Encoded
    target: Any
    weight: float


def _annotated(posts: Sequence[str], gold: Sequence[Any], role: str) -> tuple[list[str], list[Any]]:
    if not (rows := [row for row, answer in enumerate(gold) if answer is not None]):
        raise Refusal(f"No {role} post is annotated for this task. Use fewer folds, or annotate more posts.")
    return [posts[row] for row in rows], [gold[row] for row in rows]


class PostReader:
    """An encoder's tokenizer, which cuts each post to the length that is read."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        # A post that holds <mask> or </s> stays text.
        self.tokenizer, self._max_tokens = load_tokenizer(folder, split_special_tokens=True), max_tokens
        # The offsets of the encoder's own tokens.
        self._before, self._after = ([(0, 0)] * len(tokens) for tokens in framing_tokens(self.tokenizer))

    def encode(self, post: str) -> Encoded:
        has_offsets = self.tokenizer.is_fast
        cut = self.tokenizer(
            post, truncation=True, max_length=self._max_tokens, return_offsets_mapping=has_offsets
        )
        if has_offsets:
            return Encoded(post, cut["input_ids"], cut["offset_mapping"])
        count = len(cut["input_ids"]) - len(self._before) - len(self._after)
        offsets = encode_by_word(self.tokenizer, post)[1][:count]
        return Encoded(post, cut["input_ids"], [*self._before, *offsets, *self._after])

    def cuts(self, post: str) -> bool:
        """Whether the post is longer than what is read."""
        limit = self._max_tokens
        return len(self.tokenizer(post, truncation=True, max_length=limit + 1)["input_ids"]) > limit


class Encoder(torch.nn.Module):
    """A pretrained encoder and the head of its task."""

    def __init__(
        self, folder: Path, settings: recipes.BackboneSettings, task: Task, training: EncoderTraining
    ) -> None:
        super().__init__()
        self.settings, self.recipe = settings, training.for_task(task)
        self.device = pick_device(settings)
        self._reader = PostReader(folder, self.recipe.max_tokens)
        self.encode, self.cuts = self._reader.encode, self._reader.cuts
        self.body = load_trainable_encoder(folder)
        torch.manual_seed(training.seed)
        self.head = build_head(task, self.body.config.hidden_size, self.recipe)
        self.head.pools_by_mean = runs_as_encoder(folder)
        if settings.gradient_checkpointing and self.body.supports_gradient_checkpointing:
            self.body.activation_checkpointing_enable({"use_reentrant": False})
        self.to(self.device)

    def examples(self, posts: Sequence[str], gold: Sequence[Any]) -> list[Labelled]:
        posts, gold = _annotated(posts, gold, "training")
        pairs = [
            (one, self.head.target(one, answer))
            for one, answer in zip(map(self.encode, posts), gold, strict=True)
        ]
        if not (kept := [(one, target) for one, target in pairs if target is not None]):
            raise Refusal("No training post has phrases that can be found in it.")
        weights = self.head.weights([target for _, target in kept])
        return [Labelled(*pair, weight) for pair, weight in zip(kept, weights, strict=True)]

    def _groups(self, posts: Sequence[Encoded]) -> Iterator[list[int]]:
        """Indices of posts of like length, within the token budget. At most a third of a pass is padding."""
        group: list[int] = []
        for index in sorted(range(len(posts)), key=lambda index: -len(posts[index].tokens)):
            padded = (len(group) + 1) * len(posts[(group or [index])[0]].tokens)
            real = sum(len(posts[member].tokens) for member in [*group, index])
            if group and padded > min(self.settings.token_budget, 1.5 * real):
                yield group
                group = []
            group.append(index)
        yield group

    def _states(self, posts: Sequence[Encoded]) -> tuple[Tensor, Tensor]:
        rows = [torch.tensor(one.tokens, device=self.device) for one in posts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=self._reader.tokenizer.pad_token_id)
        mask = pad_sequence([torch.ones_like(row, dtype=torch.bool) for row in rows], batch_first=True)
        with autocast(self.device, self.settings):
            states = self.body(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        return states.float(), mask

    def set_gradients(self, step: Sequence[Labelled]) -> float:
        self.train()
        self.zero_grad()
        total, step_weight = 0.0, sum(example.weight for example in step)
        for indices in self._groups([example.encoded for example in step]):
            group = [step[index] for index in indices]
            losses = self.head.losses(
                *self._states([one.encoded for one in group]), [one.target for one in group]
            )
            loss = losses @ losses.new_tensor([one.weight / step_weight for one in group])
            loss.backward()
            total += loss.item()
        return total

    @torch.no_grad()
    def read(self, posts: Sequence[Encoded]) -> list[Any]:
        """Per post: a probability for each label, or its spans."""
        self.eval()

        def read_all() -> list[Any]:
            outputs: dict[int, Any] = {}
            for indices in self._groups(posts):
                group = [posts[index] for index in indices]
                outputs |= zip(indices, self.head.read(*self._states(group), group), strict=True)
            return [outputs[index] for index in range(len(posts))]

        return within_memory(self, read_all)

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            save_model(self, str(scratch))

    def load(self, path: Path) -> None:
        load_model(self, path)


class EncoderRun(Run[Labelled]):
    """Validates after each epoch, and remembers the best epoch's weights: the first, of equals."""

    def __init__(
        self, encoder: Encoder, examples: Sequence[Labelled], posts: Sequence[str], gold: list[Any]
    ) -> None:
        recipe = encoder.recipe
        assert recipe.epochs and recipe.learning_rate
        steps = plan_steps(examples, recipe.epochs, recipe.examples_per_step, recipe.seed)
        super().__init__(encoder, steps, recipe.max_grad_norm)
        self._encoder, self._epoch_steps = encoder, len(steps) // recipe.epochs
        posts, gold = _annotated(posts, gold, "validation")
        self._validation, self._gold = [encoder.encode(post) for post in posts], gold
        self._optimiser = torch.optim.AdamW(
            self._weights.values(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        warmup = math.ceil(recipe.warmup_share * len(steps))
        self._schedule = get_linear_schedule_with_warmup(self._optimiser, warmup, len(steps))
        self.scores: list[float] = []
        self.best_epoch = 0
        self._best: dict[str, Tensor] = {}

    def _gradients(self, step: Sequence[Labelled]) -> float:
        return within_memory(self._encoder, partial(self._encoder.set_gradients, step))

    def _take(self, step: Sequence[Labelled]) -> StepRecord:
        record = super()._take(step)
        if record.step % self._epoch_steps == 0:
            self._validate()
        return record

    def _validate(self) -> None:
        encoder = self._encoder
        score = encoder.head.validate(encoder.read(self._validation), self._validation, self._gold)
        # A correlation is undefined while every answer is the same.
        self.scores.append(0.0 if math.isnan(score) else score)
        log.info(
            "Epoch %d: %s %.4f on the validation fold", len(self.scores), encoder.head.task.metric, score
        )
        if self.scores[-1] > max(self.scores[:-1], default=-math.inf):
            self.best_epoch = len(self.scores)
            self._best = {name: tensor.to("cpu", copy=True) for name, tensor in encoder.state_dict().items()}

    def keep_best(self) -> None:
        self._encoder.load_state_dict(self._best)

    def state(self) -> dict[str, Any]:
        selection = {"scores": self.scores, "best_epoch": self.best_epoch, "best": self._best}
        return super().state() | selection | {"head": self._encoder.head.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._encoder.head.load_state_dict(state["head"])
        self.scores, self.best_epoch, self._best = state["scores"], state["best_epoch"], state["best"]


class EncoderScorer(Scorer):
    """Reads posts with a trained encoder."""

    def __init__(self, codebook: Codebook, work: Workspace, encoder: Encoder) -> None:
        super().__init__(codebook, work)
        self._encoder = encoder

    def is_cut(self, post: str) -> bool:
        return self._encoder.cuts(post)

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        with on_device(self._encoder.settings, self.work):
            outputs = self._encoder.read(list(map(self._encoder.encode, posts.values())))
        self.work.record["token_budget"] = self._encoder.settings.token_budget
        self.work.record[POSTS_CUT] = sum(map(self._encoder.cuts, posts.values()))
        return dict(zip(posts, outputs, strict=True))
