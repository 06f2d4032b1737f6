"""The engine's GPU path with real numbers on a CPU. Only FlashAttention's kernel has a stand-in."""

from contextlib import ExitStack, contextmanager
from itertools import pairwise
from unittest.mock import patch

import torch

from riskfold.llm import decoding, packing


def documented_attention(
    query, key, value, query_starts, key_starts, most_queries, most_keys, dropout, is_causal, _, **options
):
    """As FlashAttention documents its kernel for sequences of any length, with that kernel's checks."""
    assert query.dtype == key.dtype == value.dtype
    assert query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
    assert query_starts.dtype == key_starts.dtype == torch.int32
    assert (query_starts[-1], key_starts[-1]) == (len(query), len(key))
    assert (query_starts.diff().max(), key_starts.diff().max()) == (most_queries, most_keys)
    assert (dropout, is_causal, options["window_size_right"]) == (0, True, 0)
    key, value = (
        tensor.repeat_interleave(query.shape[1] // tensor.shape[1], dim=1) for tensor in (key, value)
    )
    outputs = []
    for queries, keys in zip(pairwise(query_starts.tolist()), pairwise(key_starts.tolist()), strict=True):
        with torch.autocast("cpu", enabled=False):
            scores = torch.einsum("qhw,khw->hqk", query[slice(*queries)].float(), key[slice(*keys)].float())
            # Query i sees the keys from i + offset - left to i + offset.
            offset, left = scores.shape[2] - scores.shape[1], options["window_size_left"]
            visible = torch.ones(scores.shape[1:], dtype=torch.bool).tril(offset)
            visible = visible.triu(offset - left) if left >= 0 else visible
            weights = (scores * options["scale"]).masked_fill(~visible, -torch.inf).softmax(dim=-1)
            outputs.append(torch.einsum("hqk,khw->qhw", weights, value[slice(*keys)].float()))
    return torch.cat(outputs).to(query.dtype), *torch.empty(4, 0)


@contextmanager
def choosing_flash():
    with ExitStack() as stack:
        for module in (decoding, packing):
            stack.enter_context(patch.object(module, "suits_flash", lambda _, rule: rule.softcap is None))
        yield


@contextmanager
def flash_on_cpu():
    """Gives a list that grows by one at each call of the kernel."""
    calls = []

    def kernel(*arguments, **options):
        calls.append(1)
        return documented_attention(*arguments, **options)

    with choosing_flash(), torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", kernel, "AutogradCPU")
        yield calls
