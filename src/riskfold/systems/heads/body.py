"""The lower layers of a backbone, with a LoRA adapter: tokens in, one state for each token out."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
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
from riskfold.llm.attention import IMPLEMENTATION, takes_prefix_tree
from riskfold.llm.backbone import absent_modules, autocast
from riskfold.llm.chat import Example
from riskfold.llm.families import family_of, is_default
from riskfold.llm.loading import for_token_states, load_config, load_model
from riskfold.llm.lora import fuse_adapters
from riskfold.llm.packing import Tree
from riskfold.systems.heads.windows import Windows

# A language model's upper layers serve the next token. Its middle ones say more about the text.
LANGUAGE_LAYER_SHARE = 0.5


def _lower_layers(folder: Path, settings: BackboneSettings, share: float) -> Any:
    config = load_config(folder)
    kept, family = max(1, round(share * config.num_hidden_layers)), family_of(config.to_dict())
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

    def __init__(
        self,
        folder: Path,
        settings: BackboneSettings,
        windows: Windows,
        share: float | None,
        recipe: Training,
    ) -> None:
        super().__init__()
        model = _lower_layers(folder, settings, share or (1 if windows.is_encoder else LANGUAGE_LAYER_SHARE))
        self._windows, self._settings, self.device = windows, settings, model.device
        self.width: int = model.config.hidden_size
        self.is_packed = takes_prefix_tree(model.config, len(windows.before) + recipe.max_post_tokens)
        if self.is_packed:
            model.set_attn_implementation(IMPLEMENTATION)
        if settings.gradient_checkpointing and model.supports_gradient_checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": False})
        adapter = LoraConfig(
            r=recipe.lora_rank,
            lora_alpha=recipe.lora_alpha,
            lora_dropout=recipe.lora_dropout,
            target_modules=_adapted_modules(model, recipe),
        )
        self.model = get_peft_model(model, adapter)
        fuse_adapters(self.model)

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
