"""Attention over a flat run of tokens, where a layout says which tokens see which.

No mask over the whole run is ever built: each branch attends to its trunk and itself alone, so branches
cannot leak and cost grows with their number, not its square.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from riskfold.llm.families import longest_in_tree
from riskfold.llm.fast.blockwise import attend_blockwise, attend_in_steps, suits_blocks

IMPLEMENTATION = "riskfold_tree"
# Capped scores have no fused kernel. Those of this many queries are held at once.
CAPPED_BLOCK_TOKENS = 256


@dataclass(frozen=True)
class AttentionRule:
    """The scale, sliding window and soft cap of one layer's attention."""

    scale: float
    # A query sees only this many tokens, itself included.
    window: int | None = None
    # Scores are squeezed into this range around 0, as in Gemma 2.
    softcap: float | None = None

    def capped(self, scores: Tensor) -> Tensor:
        return scores if self.softcap is None else self.softcap * torch.tanh(scores / self.softcap)

    def sees(self, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        behind = query_positions - key_positions
        return (behind >= 0) & (behind < self.window) if self.window else behind >= 0


class AttentionLayout(Protocol):
    """A layout says which tokens of a pass attend to which."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        """Attend. All tensors are [1, heads, tokens, width]; keys and values may have fewer heads."""
        ...


class ByHeads(AttentionLayout):
    """A layout that also serves joined layers, whose tensors are [tokens, heads, width]."""

    def attend_states(self, layer: int, query: Tensor, states: Tensor, rule: AttentionRule) -> Tensor:
        query, key, value = (part.transpose(0, 1)[None] for part in (query, *states.chunk(2, dim=1)))
        return self.attend(layer, query, key, value, rule)[0].transpose(0, 1)


def takes_prefix_tree(config: Any, tokens: int = 1) -> bool:
    """Return whether a tree gives what the stock model gives, for sequences of up to so many tokens."""
    return tokens <= longest_in_tree(config.to_dict())


def fused_kernels(tensor: Tensor) -> AbstractContextManager[Any]:
    """Allow only fused kernels on CUDA: the fallback would store every attention weight."""
    if not tensor.is_cuda:
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])


def attend_causally(query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
    """Attend within one sequence, whose queries belong to the last of the keys."""
    queries, keys = query.shape[2], key.shape[2]
    slides = rule.window is not None and rule.window < keys
    if not slides and rule.softcap is None:
        if suits_blocks(value):
            return attend_blockwise(query, key, value, rule.scale)
        if value.is_cpu and value.dtype == torch.float32:
            return attend_in_steps(query, key, value, rule.scale)
    group = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    if rule.softcap is not None:
        blocks = query.split(CAPPED_BLOCK_TOKENS, dim=2)
        starts = range(keys - queries, keys, CAPPED_BLOCK_TOKENS)
        # The backward pass computes each block's weights again, so that none is stored.
        outputs = [
            checkpoint(_attend_capped, block, key, value, rule, start, use_reentrant=False)
            for block, start in zip(blocks, starts, strict=True)
        ]
        return torch.cat(outputs, dim=2)
    mask = _visible(rule, keys - queries, query, key) if slides else causal_lower_right(queries, keys)
    with fused_kernels(query):
        return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=rule.scale)


def _visible(rule: AttentionRule, first_query: int, query: Tensor, key: Tensor) -> Tensor:
    """Return the attention mask, [queries, keys]."""
    positions = torch.arange(key.shape[2], device=key.device)
    return rule.sees(positions[first_query : first_query + query.shape[2], None], positions)


def _attend_capped(
    query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule, first_query: int
) -> Tensor:
    with torch.autocast(query.device.type, enabled=False):
        scores = rule.capped(query.float() @ key.float().mT * rule.scale)
        scores = scores.where(_visible(rule, first_query, query, key), -torch.inf)
        return scores.softmax(dim=-1).to(value.dtype) @ value


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    *,
    scaling: float,
    layout: AttentionLayout,
    softcap: float | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    # Qwen2-MoE's layers know their window, but do not pass it on.
    window = others.get("sliding_window", getattr(module, "sliding_window", None))
    rule = AttentionRule(scaling, window, softcap)
    return layout.attend(module.layer_idx, query, key, value, rule).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _attention)
