"""The training loop."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from transformers import get_cosine_schedule_with_warmup

from riskfold.core.errors import Refusal
from riskfold.core.study import Training
from riskfold.llm.backbone import Backbone
from riskfold.llm.encoding import Example
from riskfold.llm.packing import Tree, split_by_budget
from riskfold.llm.progress import Progress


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


def train(backbone: Backbone, examples: Sequence[Example], settings: Training) -> Iterator[StepRecord]:
    """Trains the backbone's adapter, and yields after each step."""
    backbone.check_length(max(len(example.trunk) + len(example.branch) for example in examples))
    steps = plan_steps(examples, settings)
    parameters = [parameter for parameter in backbone.model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(parameters, lr=settings.learning_rate, weight_decay=settings.weight_decay)
    warmup = math.ceil(settings.warmup_share * len(steps))
    schedule = get_cosine_schedule_with_warmup(optimiser, warmup, len(steps))
    progress = Progress("step", len(steps))

    for number, step in enumerate(steps, start=1):
        loss = accumulate_gradients(backbone, step, settings.loss_mean)
        norm = torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm or math.inf).item()
        if not math.isfinite(loss + norm):
            raise Refusal(
                f"The loss or its gradient is not finite at step {number}. "
                "Lower training.learning_rate, or set training.max_grad_norm."
            )
        record = StepRecord(number, loss, schedule.get_last_lr()[0], norm)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        progress.update(number, f", loss {loss:.4f}")
        yield record
