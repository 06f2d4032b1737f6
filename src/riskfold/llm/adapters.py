"""LoRA adapters through peft: adding one, naming its base model, and reading its matrices."""

import copy
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings, Training


def add_lora(
    model: Any, settings: BackboneSettings, recipe: Training, modules: list[str] | None, **options: Any
) -> Any:
    """Return the model with a new adapter on these modules, or with None on every linear layer.

    Not through prepare_model_for_kbit_training, which casts the embeddings and head to fp32.
    """
    present = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    if absent := [name for name in modules or [] if name not in present]:
        raise Refusal(f"training.lora_modules: {settings.model} has no {', '.join(absent)}.")
    config = LoraConfig(
        r=recipe.lora_rank,
        lora_alpha=recipe.lora_alpha,
        lora_dropout=recipe.lora_dropout,
        target_modules=modules or "all-linear",
        **options,
    )
    return disable_input_casting(get_peft_model(model, config))


def portable_config(model: Any, settings: BackboneSettings, revision: str | None) -> Any:
    """Return the adapter's config for storing: with the model's name, not this machine's path to it."""
    config = copy.copy(model.peft_config["default"])
    config.base_model_name_or_path, config.revision = settings.model, revision
    config.target_modules = sorted(config.target_modules)
    return config


def disable_input_casting(model: Any) -> Any:
    """Return the model, set to make no fp32 copy of an adapter's input: the adapter runs under autocast."""
    for module in model.modules():
        if hasattr(module, "cast_input_dtype_enabled"):
            module.cast_input_dtype_enabled = False
    return model


def plain_adapter(layer: Any) -> str | None:
    """Return the name of a LoRA layer's adapter, if it has just one, which only adds a product."""
    names = [name for name in layer.active_adapters if name in layer.lora_A]
    if len(names) != 1 or layer.disable_adapters or layer.merged or layer.lora_variant:
        return None
    return None if layer.lora_bias[names[0]] else names[0]


def adapter_matrices(layer: Any) -> tuple[Tensor, Tensor]:
    """Return LoRA's A, and its B with the scaling. For a layer with no adapter, they have the rank 0."""
    if not isinstance(layer, LoraLayer):
        empty = partial(torch.empty, device=layer.weight.device)
        return empty(0, layer.in_features), empty(layer.out_features, 0)
    name = plain_adapter(layer)
    return layer.lora_A[name].weight, layer.lora_B[name].weight * layer.scaling[name]
