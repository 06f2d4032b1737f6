"""The training loop."""

import csv
import logging
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch.optim.lr_scheduler import LRScheduler
from transformers import get_cosine_schedule_with_warmup

from riskfold.core.errors import NodeFault, NotFinite
from riskfold.core.recipes import Training
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import Example
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.memory import within_memory
from riskfold.llm.packing import Tree, split_by_budget
from riskfold.llm.progress import Progress

log = logging.getLogger(__name__)

Item = TypeVar("Item")
# A step's loss, and the norm of its gradient.
Outcome = tuple[float, float]


@dataclass(frozen=True)
class StepRecord:
    """One row of the log of losses."""

    step: int
    loss: float
    learning_rate: float
    gradient_norm: float


def plan_steps(examples: Sequence[Item], epochs: int, size: int, seed: int) -> list[list[Item]]:
    """Return the examples of every step of the run. An epoch's last step may be short."""
    shuffler = random.Random(seed)
    steps = []
    for _ in range(epochs):
        order = shuffler.sample(examples, len(examples))
        steps += [order[start : start + size] for start in range(0, len(order), size)]
    return steps


def passes(backbone: Backbone, examples: Sequence[Example]) -> list[list[Example]]:
    return list(split_by_budget(examples, backbone.settings.token_budget if backbone.uses_prefix_tree else 0))


def answer_logits(backbone: Backbone, group: Sequence[Example]) -> tuple[torch.Tensor, torch.Tensor]:
    """Run one pass, and return the logits at each answer with the token that is right there."""
    tree = Tree(group)
    backbone.checkpoint_as_needed(
        len(tree.tokens), len(tree.tokens) + sum(len(example.trunk) for example in group)
    )
    logits = backbone.logits(
        tree.tokens, tree.positions, tree.readouts, tree if backbone.uses_prefix_tree else None
    )
    return logits, backbone.tensor(
        [example.branch[answer] for example in group for answer in example.answers]
    )


def loss_share(
    backbone: Backbone, group: Sequence[Example], step: Sequence[Example], loss_mean: str
) -> torch.Tensor:
    """Return one pass's part of the step's loss."""
    answer_count = sum(len(example.answers) for example in step)

    def weight(example: Example) -> float:
        # Weights refer to the whole step, so splitting it cannot rescale the loss.
        return 1 / (len(step) * len(example.answers) if loss_mean == "examples" else answer_count)

    logits, targets = answer_logits(backbone, group)
    weights = logits.new_tensor([weight(example) for example in group for _ in example.answers])
    return (torch.nn.functional.cross_entropy(logits, targets, reduction="none") * weights).sum()


def accumulate_gradients(backbone: Backbone, step: Sequence[Example], loss_mean: str) -> float:
    """Add the gradient of the step's loss, in as many passes as the token budget needs."""
    total = 0.0
    for group in passes(backbone, step):
        loss = loss_share(backbone, group, step, loss_mean)
        loss.backward()
        total += loss.item()
    return total


class Run(ABC, Generic[Item]):
    """A training loop that can resume. The order of the data follows from the seed and the step."""

    def __init__(
        self,
        model: torch.nn.Module,
        steps: list[list[Item]],
        recipe: Any,
        schedule: Callable[..., LRScheduler],
        groups: Sequence[dict[str, Any]] = (),
        **options: Any,
    ) -> None:
        """Set up AdamW with these `options`, for the parameter `groups` or else all trained weights."""
        self._weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._gpus = list(dict.fromkeys(weight.device for weight in model.parameters() if weight.is_cuda))
        self._steps, self._max_grad_norm = steps, recipe.max_grad_norm or math.inf
        self._optimiser = torch.optim.AdamW(
            groups or self._weights.values(),
            recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            **options,
        )
        self._schedule = schedule(self._optimiser, math.ceil(recipe.warmup_share * len(steps)), len(steps))
        self.records: list[StepRecord] = []

    @abstractmethod
    def _gradients(self, step: Sequence[Item]) -> float:
        """Set the gradients to those of the step's loss, and return that loss."""

    def _begin(self) -> None:
        """Prepare for the first step. A run that resumes leaves this out."""

    def _clip(self) -> torch.Tensor:
        return torch.nn.utils.clip_grad_norm_(self._weights.values(), self._max_grad_norm)

    def _guarded(self, step: Callable[[], Outcome]) -> Outcome:
        """Run a step's passes. A model with fast paths deals with their faults here."""
        return step()

    def _loss_and_norm(self, step: Sequence[Item]) -> Outcome:
        loss, norm = self._gradients(step), self._clip().item()
        if not math.isfinite(loss + norm):
            raise NotFinite(
                f"The loss or its gradient is not finite at step {len(self.records) + 1}. "
                "Lower training.learning_rate, or set training.max_grad_norm."
            )
        return loss, norm

    def _take(self, step: Sequence[Item]) -> StepRecord:
        number, (loss, norm) = len(self.records) + 1, self._guarded(partial(self._loss_and_norm, step))
        self.records.append(StepRecord(number, loss, float(self._schedule.get_last_lr()[0]), norm))
        self._optimiser.step()
        self._schedule.step()
        self._optimiser.zero_grad()
        return self.records[-1]

    def train(self, checkpoint: Checkpoint | None = None) -> Iterator[StepRecord]:
        """Train, and yield the record of every step, those before a checkpoint too."""
        if checkpoint and (state := checkpoint.load()):
            self.restore(state)
            del state
            log.info("Resuming after step %d of %d", len(self.records), len(self._steps))
            yield from self.records
        else:
            self._begin()

        progress = Progress("step", len(self._steps), len(self.records))
        for step in self._steps[len(self.records) :]:
            record = self._take(step)
            if checkpoint and not checkpoint.is_trial:
                checkpoint.save_if_due(self.state)
            elif checkpoint and record.step == 1:
                self._save_and_resume(checkpoint)
            progress.update(record.step, f", loss {record.loss:.4f}")
            yield record

    def _save_and_resume(self, checkpoint: Checkpoint) -> None:
        checkpoint.save_if_due(self.state)
        # A job that resumes holds no moments yet, and a GPU may have no room for them twice.
        self._optimiser.state.clear()
        if not (state := checkpoint.load()):
            raise NodeFault(f"The checkpoint {checkpoint.path} cannot be read back. Check its disk.")
        self.restore(state)
        checkpoint.earlier_seconds = 0.0
        log.info("A checkpoint was written and read back.")

    def state(self) -> dict[str, Any]:
        return {
            "weights": {name: weight.detach() for name, weight in self._weights.items()},
            "optimiser": self._optimiser.state_dict(),
            "schedule": self._schedule.state_dict(),
            "records": [astuple(record) for record in self.records],
            "random": torch.get_rng_state(),
            "cuda_random": [torch.cuda.get_rng_state(gpu) for gpu in self._gpus] or None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        # Into the adapter that is being trained: loading it as a new one would leave it frozen.
        for name, weight in self._weights.items():
            weight.detach().copy_(state["weights"][name])
        self._optimiser.load_state_dict(state["optimiser"])
        self._schedule.load_state_dict(state["schedule"])
        self.records = [StepRecord(*record) for record in state["records"]]
        torch.set_rng_state(state["random"])
        # Version 0.1 stored one GPU's state, not a list.
        stored = state["cuda_random"]
        for gpu, random_state in zip(
            self._gpus, [stored] if torch.is_tensor(stored) else stored or [], strict=False
        ):
            torch.cuda.set_rng_state(random_state, gpu)


class LanguageRun(Run[Example]):
    """The training of a language model's answers, with AdamW and a cosine schedule."""

    # AdamW's argument. On a GPU, its default is faster, but copies all trained weights once more.
    _foreach: bool | None = None

    def __init__(self, backbone: Backbone, examples: Sequence[Example], settings: Training) -> None:
        backbone.prepare_for_length(max(len(example.trunk) + len(example.branch) for example in examples))
        steps = plan_steps(examples, settings.epochs, settings.examples_per_step, settings.seed)
        super().__init__(
            backbone.model, steps, settings, get_cosine_schedule_with_warmup, foreach=self._foreach
        )
        self._backbone, self._settings = backbone, settings

    def _gradients(self, step: Sequence[Example]) -> float:
        def attempt() -> float:
            self._optimiser.zero_grad()
            return accumulate_gradients(self._backbone, step, self._settings.loss_mean)

        return within_memory(self._backbone, attempt)

    def _guarded(self, step: Callable[[], Outcome]) -> Outcome:
        return self._backbone.fast_paths.with_fallback(step)


def train(
    backbone: Backbone, examples: Sequence[Example], settings: Training, checkpoint: Checkpoint | None = None
) -> Iterator[StepRecord]:
    """Train whichever of the backbone's weights are not frozen."""
    return LanguageRun(backbone, examples, settings).train(checkpoint)


def write_losses(path: Path, steps: Iterator[StepRecord]) -> list[StepRecord]:
    """Take the steps, and log each as soon as it ends."""
    taken = []
    with path.open("w", newline="", buffering=1) as file:
        losses = csv.writer(file, lineterminator="\n")
        losses.writerow(field.name for field in fields(StepRecord))
        for step in steps:
            losses.writerow(astuple(step))
            taken.append(step)
    return taken
