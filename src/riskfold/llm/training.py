"""The training loop."""

import logging
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import torch
from transformers import get_cosine_schedule_with_warmup

from riskfold.core.errors import Refusal
from riskfold.core.study import Training
from riskfold.llm.backbone import Backbone
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.encoding import Example
from riskfold.llm.memory import within_memory
from riskfold.llm.packing import Tree, split_by_budget
from riskfold.llm.progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepRecord:
    step: int
    loss: float
    learning_rate: float
    gradient_norm: float


def plan_steps(examples: Sequence[Example], settings: Training) -> list[list[Example]]:
    """Every step of the run. An epoch's last step may be short."""
    shuffler = random.Random(settings.seed)
    size = settings.examples_per_step
    steps = []
    for _ in range(settings.epochs):
        order = shuffler.sample(examples, len(examples))
        steps += [order[start : start + size] for start in range(0, len(order), size)]
    return steps


def accumulate_gradients(backbone: Backbone, step: Sequence[Example], loss_mean: str) -> float:
    """Adds the gradient of the step's loss, in as many passes as the token budget needs."""
    answer_count = sum(len(example.answers) for example in step)

    def weight(example: Example) -> float:
        # Weights refer to the whole step, so splitting it cannot rescale the loss.
        return 1 / (len(step) * len(example.answers) if loss_mean == "examples" else answer_count)

    total = 0.0
    for group in split_by_budget(step, backbone.settings.token_budget if backbone.packs else 0):
        tree = Tree(group)
        logits = backbone.logits(tree.tokens, tree.positions, tree.readouts, tree if backbone.packs else None)
        targets = backbone.tensor([example.branch[answer] for example in group for answer in example.answers])
        weights = logits.new_tensor([weight(example) for example in group for _ in example.answers])
        loss = (torch.nn.functional.cross_entropy(logits, targets, reduction="none") * weights).sum()
        loss.backward()
        total += loss.item()
    return total


class _Run:
    """All that changes as training goes on. The order of the data follows from the seed and the step."""

    def __init__(self, backbone: Backbone, settings: Training, step_count: int) -> None:
        self._backbone, self._settings = backbone, settings
        self._weights = {name: p for name, p in backbone.model.named_parameters() if p.requires_grad}
        self._optimiser = torch.optim.AdamW(
            self._weights.values(), lr=settings.learning_rate, weight_decay=settings.weight_decay
        )
        warmup = math.ceil(settings.warmup_share * step_count)
        self._schedule = get_cosine_schedule_with_warmup(self._optimiser, warmup, step_count)
        self.records: list[StepRecord] = []

    def take(self, step: Sequence[Example]) -> StepRecord:
        def gradients() -> float:
            self._optimiser.zero_grad()
            return accumulate_gradients(self._backbone, step, self._settings.loss_mean)

        number, loss = len(self.records) + 1, within_memory(self._backbone, gradients)
        limit = self._settings.max_grad_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), limit).item()
        if not math.isfinite(loss + norm):
            raise Refusal(
                f"The loss or its gradient is not finite at step {number}. "
                "Lower training.learning_rate, or set training.max_grad_norm."
            )
        self.records.append(StepRecord(number, loss, self._schedule.get_last_lr()[0], norm))
        self._optimiser.step()
        self._schedule.step()
        self._optimiser.zero_grad()
        return self.records[-1]

    def state(self) -> dict[str, Any]:
        return {
            "weights": {name: weight.detach() for name, weight in self._weights.items()},
            "optimiser": self._optimiser.state_dict(),
            "schedule": self._schedule.state_dict(),
            "records": [astuple(record) for record in self.records],
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if self._backbone.device.type == "cuda" else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        # Into the adapter that is being trained: loading it as a new one would leave it frozen.
        for name, weight in self._weights.items():
            weight.data.copy_(state["weights"][name])
        self._optimiser.load_state_dict(state["optimiser"])
        self._schedule.load_state_dict(state["schedule"])
        self.records = [StepRecord(*record) for record in state["records"]]
        torch.set_rng_state(state["random"])
        if state["cuda_random"] is not None and self._backbone.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_random"])


def train(
    backbone: Backbone, examples: Sequence[Example], settings: Training, checkpoint: Checkpoint | None = None
) -> Iterator[StepRecord]:
    """Trains the backbone's adapter, and yields every step, those before a checkpoint too."""
    backbone.check_length(max(len(example.trunk) + len(example.branch) for example in examples))
    steps = plan_steps(examples, settings)
    run = _Run(backbone, settings, len(steps))
    if checkpoint and (state := checkpoint.load()):
        run.restore(state)
        log.info("Resuming after step %d of %d", len(run.records), len(steps))
        yield from run.records

    progress = Progress("step", len(steps), len(run.records))
    for step in steps[len(run.records) :]:
        record = run.take(step)
        if checkpoint:
            checkpoint.save_if_due(run.state)
        progress.update(record.step, f", loss {record.loss:.4f}")
        yield record
