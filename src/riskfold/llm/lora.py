"""peft's LoRA layers, with fewer passes over their output."""

import weakref
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn.functional import linear


def fuse_adapters(model: Any) -> None:
    """The only place that changes peft's layers. Any set-up but one plain adapter takes peft's own path."""
    for module in model.modules():
        # The fp32 adapter runs under autocast, so it needs no fp32 copy of its input.
        if hasattr(module, "cast_input_dtype_enabled"):
            module.cast_input_dtype_enabled = False
        if isinstance(module, LoraLayer) and isinstance(module.base_layer, torch.nn.Linear):
            # Weakly, so that an adapter that is unloaded frees its memory at once.
            module.forward = partial(_forward, weakref.proxy(module))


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


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    """peft copies the base layer's output, scales the update and adds it; here one product does all three."""
    if not (name := plain_adapter(layer)):
        return layer.__class__.forward(layer, inputs)
    rows = inputs.flatten(0, -2)
    base = layer.base_layer(rows)
    narrow = linear(layer.lora_dropout[name](rows), layer.lora_A[name].weight).to(base.dtype)
    widen = layer.lora_B[name].weight.to(base.dtype).T
    # Autograd forbids changing the output of bitsandbytes' own function, if that is a view.
    add = torch.addmm if base.requires_grad else Tensor.addmm_
    return add(base, narrow, widen, alpha=layer.scaling[name]).unflatten(0, inputs.shape[:-1])
