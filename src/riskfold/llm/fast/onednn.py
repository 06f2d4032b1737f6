"""Linear layers in float32 by oneDNN, on AMD processors with AVX-512.

torch gives such products to MKL, which runs there at under half of oneDNN's rate. Only rounding differs.
"""

import logging
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from riskfold.core.recipes import BackboneSettings

log = logging.getLogger(__name__)

_CPU = torch.cpu.get_capabilities()
IS_FASTER_HERE = "AMD" in _CPU["cpu_name"] and _CPU.get("avx512_f") and torch.backends.mkldnn.is_available()
# For fewer multiplications, oneDNN's fixed cost of a call outweighs its rate.
FEWEST_MULTIPLICATIONS = 2**21
# The most by which a product may differ from torch's own, relative to its norm.
TOLERANCE = 1e-4


def _onednn_product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # It misreads a bias that is a slice or is expanded.
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class CheckedProduct:
    """oneDNN's product, until it fails or differs from torch's. Each layout of operands is compared once.

    The operator is private to torch. A job's trial of its fast paths cannot check it, as both sides use it.
    """

    def __init__(self) -> None:
        self._is_trusted = True
        self._compared: set[tuple[object, ...]] = set()

    def __call__(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._is_trusted:
            try:
                return self._checked(inputs, weight, bias)
            except Exception as error:
                self._is_trusted = False
                log.warning("oneDNN failed (%s). Going on with torch's products, which are slower.", error)
        return torch.nn.functional.linear(inputs, weight, bias)

    def _checked(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        result = _onednn_product(inputs, weight, bias)
        # Not its shape: in a weight's gradient, that changes with the number of tokens.
        layout = len(weight), weight.is_contiguous(), inputs.is_contiguous(), bias is None
        if layout not in self._compared:
            expected = torch.nn.functional.linear(inputs, weight, bias)
            if not (result - expected).norm() <= TOLERANCE * expected.norm():
                raise ArithmeticError("its product differs from torch's")
            # Zeros show nothing, and a new adapter's first gradients are zeros.
            if expected.any():
                self._compared.add(layout)
        return result


_product = CheckedProduct()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # A frozen layer need not keep its inputs.
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), (of_inputs, of_weight, of_bias) = context.saved_tensors, context.needs_input_grad
        return (
            _product(gradient, weight.T) if of_inputs else None,
            _product(gradient.T, inputs.contiguous().T) if of_weight else None,
            gradient.sum(dim=0) if of_bias else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return what torch's `linear` does, by the faster library."""
    is_float32 = inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = inputs.numel() * len(weight) >= FEWEST_MULTIPLICATIONS
    if not (inputs.is_cpu and is_float32 and is_large and IS_FASTER_HERE):
        return torch.nn.functional.linear(inputs, weight, bias)
    return _Linear.apply(inputs.reshape(-1, inputs.shape[-1]), weight, bias).view(*inputs.shape[:-1], -1)


class OneDnnLinear(torch.nn.Linear):
    """torch's linear layer, with the product of `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_in_linear_layers(model: torch.nn.Module, settings: BackboneSettings) -> None:
    for module in model.modules() if IS_FASTER_HERE and settings.fast_paths else []:
        if type(module) is torch.nn.Linear and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = OneDnnLinear
