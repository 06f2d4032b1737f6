"""The choice between riskfold's fast paths and stock transformers, and the check that both compute the same.

The fast paths are the prefix tree and all that rests on it: FlashAttention, blockwise attention and joined
layers. They are taken or left together.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import cycle, islice
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from riskfold.core.errors import NotFinite, Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.families import longest_in_tree
from riskfold.llm.fast.attention import IMPLEMENTATION, takes_prefix_tree
from riskfold.llm.fast.comparison import TrialComparison

log = logging.getLogger(__name__)

Result = TypeVar("Result")
# For each pass of a trial: its logits, and the classes that a loss is taken against, if there is one.
Trial = Callable[[], Iterable[tuple[Tensor, Tensor | None]]]

# A trial cuts its posts to these lengths. They lie on both sides of the block sizes of the attention kernels.
TRIAL_TRUNK_TOKENS, TRIAL_POST_TOKENS = 96, (160, 70, 24)
# A GPU picks its kernels by length, and has the time. There the first post keeps up to this many tokens.
LONGEST_TRIAL_POST = {"cuda": 1024}
# How far a trial goes beyond a sliding window, if the job does.
TOKENS_BEYOND_WINDOW = 64
# Of the gradient, about this many evenly spaced values are compared. A whole copy may not fit in memory.
GRADIENT_SAMPLE = 1_000_000
# The relative difference that is allowed in float32.
FLOAT32_TOLERANCE = 1e-3
# In bfloat16 it is this multiple of the stock path's own rounding noise, up to a limit.
NOISE_MULTIPLE, MAX_TOLERANCE = 3, 0.5


class FastPaths:
    """A switch between the fast paths and stock transformers, for one loaded model."""

    def __init__(self, model: Any, settings: BackboneSettings) -> None:
        self._model, self._is_bfloat16 = model, settings.dtype == "bfloat16"
        self._stock_attention = model.config._attn_implementation
        if getattr(model.config, "attn_logit_softcapping", None):
            # transformers' default attention leaves out Gemma 2's cap on scores.
            self._stock_attention = "eager"
        self._is_allowed = settings.fast_paths
        # The last comparison of each kind of work.
        self._comparisons: dict[str, TrialComparison] = {}
        # The longest row that has been tried, by `_trial_key`.
        self._compared_tokens: Counter[tuple[str, int]] = Counter()
        # Why they were given up.
        self.problem: str | None = None
        # `riskfold gpu-check` turns this off, to measure what joined layers gain.
        self.joins_layers = True
        self._switch(self._is_allowed and takes_prefix_tree(model.config))

    def _switch(self, on: bool) -> None:
        self.are_on, attention = on, IMPLEMENTATION if on else self._stock_attention
        if attention != self._model.config._attn_implementation:
            self._model.set_attn_implementation(attention)

    def choose(self, tokens: int) -> None:
        """Switch them on, if they are allowed and the model takes a prefix tree at this length."""
        takes_tree = takes_prefix_tree(self._model.config, tokens)
        if self.are_on and not takes_tree:
            log.warning("This model cannot take a prefix tree of %d tokens: running unpacked.", tokens)
        self._switch(self._is_allowed and takes_tree)

    def forbid(self) -> None:
        self._is_allowed = False
        self._switch(False)

    def give_up(self, problem: str) -> None:
        log.warning("The fast paths %s. Going on with stock transformers, which is slower.", problem)
        self.problem = problem
        self.forbid()

    def with_fallback(self, work: Callable[[], Result]) -> Result:
        """Run `work`. If it raises on the fast paths, give them up and run it again."""
        if not self.are_on:
            return work()
        try:
            return work()
        except Exception as error:
            if not may_be_their_fault(error):
                raise
            log.warning("An error on the fast paths:", exc_info=True)
            self.give_up(describe_error(error))
        try:
            if self._model.device.type == "cuda":
                torch.cuda.synchronize()
        except RuntimeError:
            # After a kernel has crashed, CUDA does no more work in this process.
            raise Refusal(f"The fast paths {self.problem}. Set the backbone's fast_paths to false.") from None
        return work()

    def trial_rows(self, trunk: int, posts: Sequence[list[int]], longest: int) -> list[list[int]]:
        """Return tokens of these posts, cut or repeated to the lengths of a trial.

        `trunk` counts the tokens before each row, and `longest` those of the job's longest sequence.
        """
        config, lengths = self._model.config, list(TRIAL_POST_TOKENS)
        if most := LONGEST_TRIAL_POST.get(self._model.device.type):
            lengths[0] = max(lengths[0], min(most, longest - trunk))
        if (window := getattr(config, "sliding_window", None)) and window < longest:
            lengths[0] = max(lengths[0], window + TOKENS_BEYOND_WINDOW - trunk)
        context = getattr(config, "max_position_embeddings", None) or math.inf
        room = min(context, longest_in_tree(config.to_dict())) - trunk
        return [
            list(islice(cycle(tokens), int(max(0, min(length, room)))))
            for tokens, length in zip(cycle(posts), lengths)
        ]

    def check(self, name: str, tokens: int, trial: Trial) -> None:
        """Give the fast paths up unless they agree with stock on a trial of up to so many tokens a row."""
        self.choose(tokens)
        if self.are_on and tokens > self._compared_tokens[self._trial_key(name)]:
            self.with_fallback(lambda: self.compare(name, tokens, trial) if self.are_on else None)

    def _trial_key(self, name: str) -> tuple[str, int]:
        """Return what one trial holds for: all folds of a system, but no adapter of another shape."""
        return name, sum(weight.numel() for weight in self._model.parameters())

    def compare(self, name: str, tokens: int, trial: Trial) -> None:
        """Compare as `check` does, but leave an error on the fast paths to the caller."""
        started = time.monotonic()
        with _without_dropout(self._model):
            fast = _read(self._model, trial)
            self._switch(False)
            try:
                stock = _read(self._model, trial)
                tolerances = self._tolerances(trial, stock)
            finally:
                self._switch(True)
        comparison = TrialComparison(_differences(fast, stock), tolerances, time.monotonic() - started)
        self._comparisons[name], self._compared_tokens[self._trial_key(name)] = comparison, tokens
        if comparison.passed:
            log.info("%s", comparison.agreement(name))
        else:
            self.give_up(f"differ from stock transformers in {name}: {comparison}")

    def _tolerances(self, trial: Trial, stock: dict[str, Tensor]) -> dict[str, float]:
        """Measure the allowed differences on this model: rounding noise depends on depth and family."""
        if not self._is_bfloat16:
            return dict.fromkeys(stock, FLOAT32_TOLERANCE)
        with self._model.get_input_embeddings().register_forward_hook(_round_differently):
            noise = _differences(_read(self._model, trial), stock)
        return {
            name: min(MAX_TOLERANCE, max(FLOAT32_TOLERANCE, NOISE_MULTIPLE * size))
            for name, size in noise.items()
        }

    def record(self) -> dict[str, Any]:
        """Return what a job stores with its result."""
        checks = {name: asdict(comparison) for name, comparison in self._comparisons.items()}
        return {"used": self.are_on, "problem": self.problem, "checks": checks}


def may_be_their_fault(error: Exception) -> bool:
    is_met_by_stock_too = isinstance(error, (Refusal, OSError, MemoryError, torch.OutOfMemoryError))
    return isinstance(error, NotFinite) or not is_met_by_stock_too


def describe_error(error: Exception) -> str:
    if isinstance(error, NotFinite):
        return "gave a number that is not finite"
    first_line = str(error).strip().partition("\n")[0]
    return f"raised {type(error).__name__}: {first_line[:200]}"


def _read(model: Any, trial: Trial) -> dict[str, Tensor]:
    """Run a trial, and return its losses, gradient and probabilities as vectors on the CPU."""
    log_probabilities, losses, reading = [], [], {}
    model.zero_grad()
    try:
        for logits, targets in trial():
            # As centred logarithms, so that a confident answer hides no difference.
            log_probabilities.append((logits - logits.mean(dim=-1, keepdim=True)).detach().cpu())
            if targets is not None:
                loss = cross_entropy(logits, targets, reduction="none")
                loss.sum().backward()
                losses.append(loss.detach().cpu())
        if losses:
            reading = {"loss": torch.cat(losses), "gradient": _gradient_sample(model)}
    finally:
        model.zero_grad()
    return reading | {"probabilities": torch.cat(log_probabilities)}


def _gradient_sample(model: Any) -> Tensor:
    gradients = [
        torch.zeros_like(weight) if weight.grad is None else weight.grad
        for weight in model.parameters()
        if weight.requires_grad
    ]
    # Of a sharded model, each process compares its own share.
    gradients = [gradient.to_local() if hasattr(gradient, "to_local") else gradient for gradient in gradients]
    # Odd, so that it does not keep to a few columns of a matrix.
    stride = sum(gradient.numel() for gradient in gradients) // GRADIENT_SAMPLE | 1
    return torch.cat([gradient.flatten()[::stride].float().cpu() for gradient in gradients])


def _differences(reading: dict[str, Tensor], stock: dict[str, Tensor]) -> dict[str, float]:
    """Return the relative differences. One that is not finite counts as 1, since JSON cannot hold it."""
    ratios = {name: (reading[name] - stock[name]).norm() / (stock[name].norm() + 1e-30) for name in stock}
    return {name: ratio.nan_to_num(1, 1).item() for name, ratio in ratios.items()}


def _round_differently(module: Any, inputs: Any, embeddings: Tensor) -> Tensor:
    """Move the embeddings by about one rounding error of bfloat16."""
    noise = torch.rand(embeddings.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    factors = 1 + torch.finfo(torch.bfloat16).eps * noise.to(embeddings.device)
    return (embeddings * factors).to(embeddings.dtype)


@contextmanager
def _without_dropout(model: Any) -> Iterator[None]:
    """Turn off dropout, whose masks differ by path. `model.eval()` would turn off checkpointing too."""
    layers = [
        module for module in model.modules() if isinstance(module, torch.nn.Dropout) and module.training
    ]
    for layer in layers:
        layer.eval()
    try:
        yield
    finally:
        for layer in layers:
            layer.train()
