"""Causal attention on a CPU, in blocks of queries that skip the keys which lie ahead of them.

torch's fused CPU kernel computes most of those, gains nothing from bfloat16 instructions, and computes the
attention weights again in the backward pass. `attend_blockwise` stores them. Its scores are fp32 too.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# Few enough for a block's scores to stay in the processor's cache.
BLOCK_TOKENS = 64
# The same for torch's kernel, which splits a block further.
STEP_TOKENS = 128
# With more keys, the stored weights would outgrow a layer's other activations.
MOST_STORED_KEYS = 1024
# Private, but over four times as fast as public operations. A torch without it gets its own attention kernel.
SOFTMAX_BACKWARD: Any = getattr(torch, "_softmax_backward_data", None)
# Without them, its products are several times slower than torch's kernel.
HAS_BFLOAT16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def suits_blocks(value: Tensor) -> bool:
    small = value.shape[2] <= MOST_STORED_KEYS or not torch.is_grad_enabled()
    pays = HAS_BFLOAT16 if value.dtype == torch.bfloat16 else value.requires_grad
    return value.is_cpu and SOFTMAX_BACKWARD is not None and small and pays


def attend_in_steps(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Attend as `attend_blockwise` does, but through torch's kernel, which is faster with no gradient."""
    group, reach, outputs = query.shape[1] // key.shape[1], key.shape[2] - query.shape[2], []
    for block in query.split(STEP_TOKENS, dim=2):
        size = block.shape[2]
        future = value.new_full((group, size, reach + size), -torch.inf).triu_(reach + 1).flatten(0, 1)
        reach += size
        # Heads that share keys become further queries of one head.
        folded = block.reshape(1, key.shape[1], group * size, -1)
        output = scaled_dot_product_attention(
            folded, key[:, :, :reach], value[:, :, :reach], future, scale=scale
        )
        outputs.append(output.reshape(block.shape))
    return torch.cat(outputs, dim=2)


def attend_blockwise(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Attend on tensors of [1, heads, tokens, width]. The queries belong to the last of the keys."""
    group = query.shape[1] // key.shape[1]
    # Heads that share keys become further queries of one head, token by token.
    folded = query[0].unflatten(0, (-1, group)).transpose(1, 2).flatten(1, 2)
    output = _Blockwise.apply(folded.to(value.dtype), key[0].to(value.dtype), value[0], scale, group)
    return output.unflatten(1, (-1, group)).transpose(1, 2).flatten(0, 1)[None]


class _Blockwise(torch.autograd.Function):
    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, group: int) -> Tensor:
        queries, keys = query.float() * scale, key.float().mT
        future = torch.full((BLOCK_TOKENS, BLOCK_TOKENS), -torch.inf).triu(1).repeat_interleave(group, dim=0)
        reach, outputs, stored = key.shape[1] - query.shape[1] // group, [], []
        for block in queries.split(BLOCK_TOKENS * group, dim=1):
            size = block.shape[1] // group
            reach += size
            scores = torch.bmm(block, keys[..., :reach])
            scores[..., -size:].add_(future[: size * group, :size])
            weights = scores.softmax(dim=-1).to(value.dtype)
            outputs.append(torch.bmm(weights, value[:, :reach]))
            if any(ctx.needs_input_grad):
                stored.append(weights)
        ctx.save_for_backward(query, key, value, *stored)
        ctx.scale = scale
        return torch.cat(outputs, dim=1)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, *stored = ctx.saved_tensors
        sizes = [weights.shape[1] for weights in stored]
        of_queries, (of_key, of_value) = [], torch.zeros(2, *key.shape)
        for weights, block, of_output in zip(
            stored, query.split(sizes, 1), gradient.split(sizes, 1), strict=True
        ):
            reach = weights.shape[2]
            of_value[:, :reach].add_(torch.bmm(weights.mT, of_output))
            of_weights = torch.bmm(of_output, value[:, :reach].mT)
            of_scores = SOFTMAX_BACKWARD(of_weights, weights, -1, weights.dtype)
            of_queries.append(torch.bmm(of_scores, key[:, :reach]))
            of_key[:, :reach].add_(torch.bmm(of_scores.mT, block))
        return torch.cat(of_queries, dim=1) * ctx.scale, of_key * ctx.scale, of_value, None, None
