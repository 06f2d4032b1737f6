"""The lower layers of a backbone, with a LoRA adapter: tokens in, one state for each token out."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from heapq import nlargest
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import rms_norm
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.llm.adapters import disable_input_casting
from riskfold.llm.backbone import absent_modules, autocast
from riskfold.llm.chat import Example
from riskfold.llm.families import family_of, is_default
from riskfold.llm.fast_paths import TRIAL_POST_TOKENS, FastPaths
from riskfold.llm.loading import for_token_states, load_config, load_model
from riskfold.llm.packing import Tree
from riskfold.systems.heads.recipe import kept_layers
from riskfold.systems.heads.windows import Windows

# Of the random head on which the fast paths are tried: a new head is zero, and would pass on no gradient.
TRIAL_CLASSES = 16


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


def _adapted_modules(model: Any, recipe: Training) -> list[str] | str:
    """Every linear layer, unless the study names some."""
    if is_default(recipe.lora_modules):
        return "all-linear"
    if absent := absent_modules(model, recipe.lora_modules):
        raise Refusal(f"training.lora_modules: the backbone has no {', '.join(absent)}.")
    return recipe.lora_modules


class Body(torch.nn.Module):
    """What the heads sit on."""

    def __init__(self, model: Any, settings: BackboneSettings, windows: Windows, recipe: Training) -> None:
        super().__init__()
        self._windows, self._settings, self.device = windows, settings, model.device
        self.width: int = model.config.hidden_size
        self._longest = len(windows.before) + recipe.max_post_tokens
        self.fast_paths = FastPaths(model, settings)
        self.fast_paths.choose(self._longest)
        if settings.gradient_checkpointing and model.supports_gradient_checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": False})
        adapter = LoraConfig(
            r=recipe.lora_rank,
            lora_alpha=recipe.lora_alpha,
            lora_dropout=recipe.lora_dropout,
            target_modules=_adapted_modules(model, recipe),
        )
        self.model = get_peft_model(model, adapter)
        disable_input_casting(self.model)

    @property
    def is_packed(self) -> bool:
        return self.fast_paths.are_on

    def check_fast_paths(self, windows: Sequence[list[int]], *, training: bool) -> None:
        """Hold them against stock transformers, on the longest of the windows that a job will read."""
        if not (self.is_packed and windows):
            return
        longest, start = nlargest(len(TRIAL_POST_TOKENS), windows, key=len), len(self._windows.before)
        rows = self.fast_paths.trial_rows(start, longest, self._longest)
        head = torch.randn(self.width, TRIAL_CLASSES, generator=torch.Generator().manual_seed(0))
        targets = torch.tensor([token % TRIAL_CLASSES for row in rows for token in row], device=self.device)

        def trial() -> Iterator[tuple[Tensor, Tensor | None]]:
            with self.training_attention() if training else nullcontext():
                logits = torch.cat(self(rows)) @ head.to(self.device) / self.width**0.5
                yield logits, targets if training else None

        self.train(training)
        with torch.set_grad_enabled(training):
            self.fast_paths.check("training" if training else "scoring", start + len(rows[0]), trial)

    def forward(self, windows: Sequence[list[int]]) -> list[Tensor]:
        """For each window: [its tokens, width] in fp32. No window sees another."""
        with autocast(self.device, self._settings):
            states = self._packed(windows) if self.is_packed else self._padded(windows)
        return [rms_norm(of_window.float(), (self.width,)) for of_window in states]

    def training_attention(self) -> AbstractContextManager[Any]:
        """For a forward and a backward pass. A CPU's fused attention is slow to differentiate."""
        return (
            sdpa_kernel(SDPBackend.MATH)
            if self.device.type == "cpu" and not self.is_packed
            else nullcontext()
        )

    def _packed(self, windows: Sequence[list[int]]) -> list[Tensor]:
        trunk = tuple(self._windows.before)
        # A tree leaves out the last token of a branch, which in training is only predicted.
        tree = Tree([Example(trunk, [*window, 0], []) for window in windows])
        tokens, positions = (torch.tensor([row], device=self.device) for row in (tree.tokens, tree.positions))
        output = self.model(input_ids=tokens, position_ids=positions, layout=tree, use_cache=False)
        return list(output.last_hidden_state[0, len(trunk) :].split(list(map(len, windows))))

    def _padded(self, windows: Sequence[list[int]]) -> list[Tensor]:
        before, after, states = self._windows.before, self._windows.after, {}
        for group in _of_like_length(windows):
            rows = [torch.tensor([*before, *windows[index], *after], device=self.device) for index in group]
            tokens = pad_sequence(rows, batch_first=True, padding_value=self._windows.padding)
            mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
            output = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
            for index, row in zip(group, output, strict=True):
                states[index] = row[len(before) : len(before) + len(windows[index])]
        return [states[index] for index in range(len(windows))]


def _of_like_length(windows: Sequence[list[int]]) -> Iterator[list[int]]:
    """Groups of indices, in each of which at most a fifth is padding."""
    group: list[int] = []
    for index in sorted(range(len(windows)), key=lambda index: -len(windows[index])):
        lengths = [len(windows[member]) for member in [*group, index]]
        if len(lengths) * lengths[0] > 1.25 * sum(lengths):
            yield group
            group = []
        group.append(index)
    yield group
