"""Merged layers whose products are in 8-bit integers. They are faster on a CPU, and not exact.

A few channels of a language model's activations are far larger than the rest, and would take all 255 steps.
So activations and weights are both rotated first, which spreads each channel over its neighbours and leaves
the product as it is (Ashkboos et al., arXiv:2404.00456). Each token has its own scale: nothing is calibrated.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import tee
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import Tensor

from riskfold.core.errors import Refusal
from riskfold.llm.fast.attention import AttentionRule, ByHeads, attend_causally
from riskfold.llm.fast.joined import Layer, Projection, run_layers
from riskfold.llm.fast.merged import MergedLayer

ROTATED_CHANNELS = 32
# Without VNNI, a CPU adds two products in 16 bits. Weights of 7 bits keep that sum from overflowing.
LARGEST_WEIGHT, LARGEST_INPUT = 63, 127
# oneDNN takes unsigned inputs.
ZERO_POINT = 128
# Adding this rounds a float32 to an integer, which is then its lowest byte. That is faster than a cast.
TO_LOWEST_BYTE = torch.tensor(2.0**23 + ZERO_POINT)


def _integer_product(weight: Tensor, scales: Tensor) -> Projection:
    """Return the product of unsigned bytes with these integers, times the scale of each output."""
    packed = (
        torch.ops.onednn.qlinear_prepack(weight, None),
        scales,
        torch.zeros(len(weight), dtype=torch.long),
    )
    return lambda inputs: torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, ZERO_POINT, *packed, None, 1.0, 0, torch.float32, "none", [], ""
    )


def require_sound_kernel() -> None:
    """Refuse a machine whose integer products differ from those with which a bundle was measured."""
    # With the largest values, which would overflow first.
    weight = torch.tensor([LARGEST_WEIGHT, -LARGEST_WEIGHT, 1.0]).repeat(16)[:, None].expand(-1, 64)
    inputs = torch.tensor([LARGEST_INPUT, -LARGEST_INPUT, 3.0]).repeat(16)[:, None].expand(-1, 64)
    with suppress(AttributeError, RuntimeError):
        product = _integer_product(weight.to(torch.int8).contiguous(), torch.ones(len(weight)))
        if torch.equal(product((inputs + ZERO_POINT).to(torch.uint8)), inputs @ weight.T):
            return
    raise Refusal("torch cannot compute in int8 on this machine. Export the bundle without --int8.")


class Int8Product:
    """A linear layer in integers."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        channels = math.gcd(weight.shape[1], ROTATED_CHANNELS)
        self._rotation, self._bias = torch.tensor(hadamard(channels) / channels**0.5).float(), bias
        rotated, scales = self._rotated(weight, LARGEST_WEIGHT)
        self._product = _integer_product(rotated.div_(scales).round_().to(torch.int8), scales.flatten())

    def _rotated(self, rows: Tensor, largest: int) -> tuple[Tensor, Tensor]:
        """Return the rotated rows, and the size of each one's step."""
        rotated = (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)
        reach = torch.maximum(rotated.amax(dim=1, keepdim=True), -rotated.amin(dim=1, keepdim=True))
        return rotated, reach.clamp_(min=1e-20) / largest

    def __call__(self, inputs: Tensor) -> Tensor:
        rotated, scales = self._rotated(inputs, LARGEST_INPUT)
        integers = rotated.mul_(1 / scales).add_(TO_LOWEST_BYTE).view(torch.int32).to(torch.uint8)
        output = self._product(integers).mul_(scales)
        return output if self._bias is None else output.add_(self._bias)


class _Int8Layer(MergedLayer):
    """A layer for trees that all have one trunk. Its first pass must be of that trunk alone, and is exact.

    The trunk's first token has by far the largest activations, and all other tokens attend to it.
    """

    _of_trunk: Tensor | None = None

    def projections(self, tokens: int) -> list[Projection]:
        return [self._project_heads, *self._products[1:]]

    def _project_heads(self, inputs: Tensor) -> Tensor:
        projected = self._products[0](inputs)
        if self._of_trunk is None:
            self._of_trunk = projected.clone()
            self._products = [Int8Product(*weights) for weights in self._weights]
            # Frees the copy in float32 once this pass ends.
            self._weights = []
        else:
            projected[: len(self._of_trunk)] = self._of_trunk
        return projected


class _OneSequence(ByHeads):
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        return attend_causally(query, key, value, rule)


def int8_layers(decoder: Any, trunk: Sequence[int]) -> list[Layer]:
    """Return a decoder's layers with its present adapter, for trees that have this one trunk."""
    require_sound_kernel()
    # Each is built just before its first pass, so that only one is held in float32.
    in_turn, layers = tee(map(_Int8Layer, decoder.layers))
    run_layers(decoder, in_turn, torch.tensor(trunk), torch.arange(len(trunk)), _OneSequence())
    return list(layers)
