"""Attention for all sequences of a pass in one call of FlashAttention, as torch ships it for CUDA."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from riskfold.llm.fast.attention import AttentionRule

WIDEST_HEAD = 256


def suits_flash(value: Tensor, rule: AttentionRule) -> bool:
    width = value.shape[-1]
    has_kernel = value.is_cuda and value.dtype == torch.bfloat16 and width % 8 == 0 and width <= WIDEST_HEAD
    return has_kernel and rule.softcap is None


def token_states(key: Tensor, value: Tensor) -> Tensor:
    """Join two of [1, heads, tokens, width] into [tokens, heads of keys and then of values, width]."""
    return torch.cat([key[0].transpose(0, 1).to(value.dtype), value[0].transpose(0, 1)], dim=1)


class Numbers:
    """Integers that are copied to each device of a model once, however many layers read them."""

    def __init__(self, values: Sequence[int] | np.ndarray, dtype: torch.dtype) -> None:
        self.on = cache(lambda device: torch.tensor(values, dtype=dtype, device=device))

    @classmethod
    def of_ranges(cls, ranges: Sequence[range]) -> "Numbers":
        return cls(np.concatenate([np.arange(span.start, span.stop) for span in ranges]), torch.long)


@dataclass(frozen=True)
class Segment:
    """One sequence of a pass: how many queries it has, and where the keys lie that they see."""

    queries: int
    # In the order of the text. The queries belong to the last of these keys.
    keys: Sequence[range]


class FlashPass:
    """Sequences whose queries lie end to end. Each gets a copy of its keys, so none can see another's."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        queries, keys = (
            [segment.queries for segment in segments],
            [sum(map(len, segment.keys)) for segment in segments],
        )
        self._longest = max(queries), max(keys)
        self._starts = [Numbers([0, *accumulate(counts)], torch.int32) for counts in (queries, keys)]
        self._seen = Numbers.of_ranges([places for segment in segments for places in segment.keys])

    def attend(self, query: Tensor, states: Tensor, rule: AttentionRule) -> Tensor:
        """Attend to the states of `token_states`. The query and the result are [tokens, heads, width]."""
        key, value = states.index_select(0, self._seen.on(states.device)).chunk(2, dim=1)
        # The operator behind torch's varlen_attn, whose own arguments and choice of kernel change by release.
        # It aligns the last query with the last key, and lets heads share keys.
        output, *_ = torch.ops.aten._flash_attention_forward(
            query.to(states.dtype),
            key,
            value,
            *(starts.on(states.device) for starts in self._starts),
            *self._longest,
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=rule.scale,
            window_size_left=rule.window - 1 if rule.window else -1,
            window_size_right=0,
        )
        return output
