"""What riskfold reads of peft's LoRA layers, and the one option that it sets on them."""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor


def disable_input_casting(model: Any) -> None:
    """The fp32 adapter runs under autocast, so it needs no fp32 copy of its input."""
    for module in model.modules():
        if hasattr(module, "cast_input_dtype_enabled"):
            module.cast_input_dtype_enabled = False


def plain_adapter(layer: Any) -> str | None:
    """The name of a LoRA layer's adapter, if it has just one, which only adds a product."""
    names = [name for name in layer.active_adapters if name in layer.lora_A]
    if len(names) != 1 or layer.disable_adapters or layer.merged or layer.lora_variant:
        return None
    return None if layer.lora_bias[names[0]] else names[0]


def adapter_matrices(layer: Any) -> tuple[Tensor, Tensor]:
    """LoRA's A, and its B with the scaling. For a layer with no adapter, they have the rank 0."""
    if not isinstance(layer, LoraLayer):
        empty = partial(torch.empty, device=layer.weight.device)
        return empty(0, layer.in_features), empty(layer.out_features, 0)
    name = plain_adapter(layer)
    return layer.lora_A[name].weight, layer.lora_B[name].weight * layer.scaling[name]
