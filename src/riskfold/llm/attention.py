"""Attention over a flat run of tokens, where a layout says which tokens see which.

No mask over the whole run is ever built: each branch attends to its trunk and itself in a call
of its own, so branches cannot leak and cost grows with their number, not its square.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from riskfold.llm.blockwise import attend_blockwise, suits_blocks
from riskfold.llm.sizes import TREE_MODEL_TYPES

IMPLEMENTATION = "riskfold_tree"


class AttentionLayout(Protocol):
    """Which tokens of a pass attend to which."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """All tensors are [1, heads, tokens, width]; keys and values may have fewer heads."""
        ...


def takes_prefix_tree(config: Any) -> bool:
    # Dynamic rotary embeddings would depend on the longest post in a batch.
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    return (
        config.model_type in TREE_MODEL_TYPES
        and not getattr(config, "sliding_window", None)
        and not config.attention_dropout
        and rope_type not in ("dynamic", "longrope")
    )


def fused_kernels(tensor: Tensor) -> AbstractContextManager[Any]:
    """On CUDA, fail rather than fall back to the kernel that stores every attention weight."""
    if not tensor.is_cuda:
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])


def attend_causally(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The queries belong to the last of the keys."""
    if suits_blocks(value):
        return attend_blockwise(query, key, value, scale)
    group = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    mask = causal_lower_right(query.shape[2], key.shape[2])
    with fused_kernels(query):
        return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    *,
    scaling: float,
    layout: AttentionLayout,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    return layout.attend(module.layer_idx, query, key, value, scaling).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _attention)
