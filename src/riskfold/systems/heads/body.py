"""The lower layers of a backbone, with a LoRA adapter: tokens in, one state for each token out."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from heapq import nlargest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import rms_norm
from transformers import AutoModel

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.llm.adapters import add_lora
from riskfold.llm.backbone import autocast
from riskfold.llm.chat import Example
from riskfold.llm.families import family_of, is_default
from riskfold.llm.fast.choice import TRIAL_POST_TOKENS, FastPaths
from riskfold.llm.fast.int8 import int8_layers
from riskfold.llm.fast.joined import Layer, apply_norm, can_join, run_layers
from riskfold.llm.fast.merged import MergedLayer, suits_merging
from riskfold.llm.loading import for_token_states, load_config, load_model
from riskfold.llm.packing import Tree
from riskfold.systems.heads.batching import batch_by_length, pad_batch, padded_size
from riskfold.systems.heads.recipe import kept_layers
from riskfold.systems.heads.windows import Tokenised, Windows

# Of the random head on which the fast paths are tried: a new head is zero, and would pass on no gradient.
TRIAL_CLASSES = 16
# A longer pass through merged layers would leave the processor's cache.
MERGED_PASS_TOKENS = 1024


def load_lower_layers(folder: Path, settings: BackboneSettings, share: float | None, is_encoder: bool) -> Any:
    config = load_config(folder)
    kept, family = kept_layers(config.num_hidden_layers, share, is_encoder), family_of(config.to_dict())
    if family and not family.is_uniform:
        # The sizes of its weights depend on its depth, so it is cut only once it is loaded.
        model = load_model(folder, config, settings, AutoModel)
        del model.layers[kept:]
        return model
    config.num_hidden_layers = kept
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:kept]
    return for_token_states(load_model(folder, config, settings, AutoModel))


def checkpoint_activations(model: Any, settings: BackboneSettings) -> None:
    if settings.gradient_checkpointing and model.supports_gradient_checkpointing:
        model.activation_checkpointing_enable({"use_reentrant": False})


class Body(torch.nn.Module):
    """The lower layers of a backbone, with their adapter."""

    def __init__(self, model: Any, settings: BackboneSettings, windows: Windows, recipe: Training) -> None:
        super().__init__()
        self._windows, self._settings, self.device = windows, settings, model.device
        self.width: int = model.config.hidden_size
        self._longest = len(windows.before) + recipe.max_post_tokens
        self.fast_paths = FastPaths(model, settings)
        self.fast_paths.choose(self._longest)
        checkpoint_activations(model, settings)
        modules = None if is_default(recipe.lora_modules) else recipe.lora_modules
        self.model = add_lora(model, settings, recipe, modules)
        self._merged: list[Layer] = []

    @property
    def pass_tokens(self) -> float:
        """The most tokens that are worth reading in one pass."""
        return MERGED_PASS_TOKENS if self._merged else math.inf

    @property
    def is_packed(self) -> bool:
        return self.fast_paths.are_on

    def check_fast_paths(self, posts: Sequence[Tokenised], *, training: bool) -> None:
        """Compare them with stock transformers, on the longest of these posts' first windows."""
        if not (self.is_packed and posts):
            return
        windows = [post.windows[0] for post in posts]
        longest, start = nlargest(len(TRIAL_POST_TOKENS), windows, key=len), len(self._windows.before)
        rows = self.fast_paths.trial_rows(start, longest, self._longest)
        head = torch.randn(self.width, TRIAL_CLASSES, generator=torch.Generator().manual_seed(0))
        targets = torch.tensor([token % TRIAL_CLASSES for row in rows for token in row], device=self.device)

        def logits() -> Tensor:
            return torch.cat(self(rows)) @ head.to(self.device) / self.width**0.5

        def trial() -> Iterator[tuple[Tensor, Tensor | None]]:
            with self.training_attention() if training else nullcontext():
                yield (unmerged := logits()), targets if training else None
            # Training reads through them too, in its first stage.
            with self.merged():
                merged = logits() if self._merged else unmerged
            yield merged, None

        self.train(training)
        with torch.set_grad_enabled(training):
            self.fast_paths.check("training" if training else "scoring", start + len(rows[0]), trial)

    def forward(self, windows: Sequence[list[int]]) -> list[Tensor]:
        """Return each window's states, [tokens, width] in fp32. No window sees another."""
        with autocast(self.device, self._settings):
            states = self._packed(windows) if self.is_packed else self._padded(windows)
        return [rms_norm(of_window.float(), (self.width,)) for of_window in states]

    @contextmanager
    def merged(self, *, in_int8: bool = False) -> Iterator[None]:
        """Read through merged layers where they suit the model. Meanwhile the adapter must not change."""
        decoder = self.model.get_base_model()
        try:
            with torch.no_grad():
                if in_int8:
                    if not (self.is_packed and can_join(decoder)):
                        problem = self.fast_paths.problem or "do not suit this model"
                        raise Refusal(f"int8 needs the fast paths, which {problem}. Export without --int8.")
                    self._merged = int8_layers(decoder, self._windows.before)
                elif self.is_packed and suits_merging(decoder):
                    self._merged = list(map(MergedLayer, decoder.layers))
                yield
        finally:
            self._merged = []

    def training_attention(self) -> AbstractContextManager[Any]:
        """Choose the attention for training's two passes. A CPU's fused one is slow to differentiate."""
        return (
            sdpa_kernel(SDPBackend.MATH)
            if self.device.type == "cpu" and not self.is_packed
            else nullcontext()
        )

    def _packed(self, windows: Sequence[list[int]]) -> list[Tensor]:
        trunk = tuple(self._windows.before)
        # A tree leaves out the last token of a branch, which in training is only predicted.
        tree = Tree([Example(trunk, [*window, 0], []) for window in windows])
        tokens, positions = (torch.tensor(row, device=self.device) for row in (tree.tokens, tree.positions))
        if self._merged:
            decoder = self.model.get_base_model()
            states = apply_norm(decoder.norm, run_layers(decoder, self._merged, tokens, positions, tree))
        else:
            output = self.model(
                input_ids=tokens[None], position_ids=positions[None], layout=tree, use_cache=False
            )
            states = output.last_hidden_state[0]
        return list(states[len(trunk) :].split(list(map(len, windows))))

    def _padded(self, windows: Sequence[list[int]]) -> list[Tensor]:
        start, states = len(self._windows.before), {}
        # At most a fifth of a batch is padding.
        for batch in batch_by_length(
            list(map(len, windows)), lambda rows: padded_size(rows) <= 1.25 * sum(rows)
        ):
            rows = [self._windows.framed(windows[index]) for index in batch]
            tokens, mask = pad_batch(rows, self._windows.padding, self.device)
            output = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
            for index, row in zip(batch, output, strict=True):
                states[index] = row[start : start + len(windows[index])]
        return [states[index] for index in range(len(windows))]
