"""Joined layers for scoring on a CPU: a copy of the weights in float32, with the adapter added in.

A CPU spends a third of a stock pass beside the frozen weights' products: on the adapter, on unpacking NF4,
and on tensors that outgrow its cache. The sum is never quantised again, so only rounding differs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import bitsandbytes as bnb
import torch
from torch import Tensor

from riskfold.llm.adapters import adapter_matrices
from riskfold.llm.fast.joined import Layer, Projection, base_layer, can_join, joined_bias, projection_groups
from riskfold.llm.fast.onednn import linear

# A larger model is not copied, so that a job's memory hardly grows. The copy then takes 2 GiB.
MOST_MERGED_WEIGHTS = 2**29
# So many tokens reach the full rate of a product, and their activations stay in the processor's cache.
BLOCK_TOKENS = 512


def suits_merging(model: Any) -> bool:
    if not (model.device.type == "cpu" and model.dtype == torch.float32 and can_join(model)):
        return False
    groups = [group for layer in model.get_decoder().layers for group in projection_groups(layer)]
    return (
        sum(part.in_features * part.out_features for group in groups for part in group) <= MOST_MERGED_WEIGHTS
    )


@torch.no_grad()
def merged_matrix(group: Sequence[Any]) -> Tensor:
    """Return the weights of a group of projections with their adapters, one below the other."""
    heights = [part.out_features for part in group]
    matrix = torch.empty(sum(heights), group[0].in_features)
    for part, rows in zip(group, matrix.split(heights), strict=True):
        weight, (narrow, widen) = base_layer(part).weight, adapter_matrices(part)
        if state := getattr(weight, "quant_state", None):
            weight = bnb.functional.dequantize_4bit(weight.data, state)
        torch.addmm(weight.float(), widen.float(), narrow.float(), out=rows)
    return matrix


class MergedLayer(Layer):
    """A layer with the adapter as it is now. It computes no gradient."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        groups = projection_groups(layer)
        self._weights = [(merged_matrix(group), joined_bias(group, torch.float32)) for group in groups]
        self._products: list[Projection] = [
            partial(linear, weight=weight, bias=bias) for weight, bias in self._weights
        ]

    def projections(self, tokens: int) -> list[Projection]:
        return self._products

    def blocks(self, hidden: Tensor) -> Sequence[Tensor]:
        return hidden.tensor_split(-(-len(hidden) // BLOCK_TOKENS))
