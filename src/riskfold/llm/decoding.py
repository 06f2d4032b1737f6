"""A batch of sequences that share a trunk and grow together, with their keys and values cached."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from riskfold.llm.attention import attend_causally, fused_kernels
from riskfold.llm.backbone import Backbone


class Batch(Protocol):
    def extend(self, rows: Sequence[list[int]]) -> Tensor:
        """Appends tokens to every row; returns the logits of each row's next token."""
        ...

    def keep(self, rows: list[int]) -> None:
        """Drops all other rows."""
        ...


class Trunk:
    """The tokens that all posts of a task follow, computed once."""

    def __init__(self, backbone: Backbone, tokens: Sequence[int]) -> None:
        self.backbone, self.tokens = backbone, tokens
        # Per layer: [keys and values, heads, tokens, width].
        self.cache: dict[int, Tensor] = {}
        if backbone.packs:
            backbone.logits(tokens, range(len(tokens)), [0], self)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.cache[layer] = torch.cat([key, value])
        return attend_causally(query, key, value, scale)

    def batch(self, room: int) -> Batch:
        """`room` is the most tokens that a row gains after the first `extend`, padding included."""
        return _TreeBatch(self, room) if self.backbone.packs else _UnpackedBatch(self)


class _TreeBatch:
    def __init__(self, trunk: Trunk, room: int) -> None:
        self._trunk, self._room = trunk, room
        self._lengths: list[int] = []
        # Per layer: [keys and values, rows, heads, tokens, width].
        self._cache: dict[int, Tensor] = {}

    def extend(self, rows: Sequence[list[int]]) -> Tensor:
        sizes = [len(row) for row in rows]
        layout: _Prefill | _Append
        if self._lengths:
            width = max(sizes)
            layout = _Append(
                self._cache, self._trunk.backbone.tensor(self._lengths), width, max(self._lengths)
            )
            # Padding lands past the row's end, where it is masked and later overwritten.
            rows = [row + row[-1:] * (width - len(row)) for row in rows]
        else:
            self._lengths = [len(self._trunk.tokens)] * len(rows)
            layout = _Prefill(self._trunk, sizes, self._cache, self._room)
        tokens = [token for row in rows for token in row]
        positions = [
            start + i for start, row in zip(self._lengths, rows, strict=True) for i in range(len(row))
        ]
        starts = accumulate(map(len, rows), initial=0)
        readouts = [start + size - 1 for start, size in zip(starts, sizes, strict=False)]
        self._lengths = [length + size for length, size in zip(self._lengths, sizes, strict=True)]
        return self._trunk.backbone.logits(tokens, positions, readouts, layout)

    def keep(self, rows: list[int]) -> None:
        self._lengths = [self._lengths[row] for row in rows]
        index = self._trunk.backbone.tensor(rows)
        for layer, cache in self._cache.items():
            self._cache[layer] = cache[:, index]


class _Prefill:
    """Posts of any length, end to end with no padding."""

    def __init__(self, trunk: Trunk, sizes: list[int], cache: dict[int, Tensor], room: int) -> None:
        self._trunk, self._sizes, self._cache, self._room = trunk, sizes, cache, room

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        trunk = self._trunk.cache[layer]
        if self._room:
            capacity = trunk.shape[2] + max(self._sizes) + self._room
            self._cache[layer] = key.new_zeros(2, len(self._sizes), key.shape[1], capacity, key.shape[3])
        outputs = []
        branches = torch.cat([key, value]).split(self._sizes, dim=2)
        for row, (queries, branch) in enumerate(zip(query.split(self._sizes, dim=2), branches, strict=True)):
            seen = torch.cat([trunk, branch], dim=2)
            if self._room:
                self._cache[layer][:, row, :, : seen.shape[2]] = seen
            outputs.append(attend_causally(queries, seen[:1], seen[1:], scale))
        return torch.cat(outputs, dim=2)


class _Append:
    """The same few new tokens for every row, in one attention call."""

    def __init__(self, cache: dict[int, Tensor], lengths: Tensor, count: int, longest: int) -> None:
        self._cache, self._end = cache, longest + count
        self._rows = torch.arange(len(lengths), device=lengths.device)[:, None]
        self._places = lengths[:, None] + torch.arange(count, device=lengths.device)
        self._mask = torch.arange(self._end, device=lengths.device) <= self._places[:, None, :, None]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        rows, count = self._places.shape
        heads, shared_heads, width = query.shape[1], key.shape[1], key.shape[3]
        keys, values = self._cache[layer]
        keys[self._rows, :, self._places] = key[0].transpose(0, 1).unflatten(0, (rows, count))
        values[self._rows, :, self._places] = value[0].transpose(0, 1).unflatten(0, (rows, count))
        # Heads that share keys go in as further queries of one head, so the cache is never repeated.
        queries = query[0].unflatten(1, (rows, count)).transpose(0, 1).reshape(rows, shared_heads, -1, width)
        mask = self._mask.repeat(1, 1, heads // shared_heads, 1)
        with fused_kernels(query):
            output = scaled_dot_product_attention(
                queries, keys[:, :, : self._end], values[:, :, : self._end], attn_mask=mask, scale=scale
            )
        return output.reshape(rows, heads, count, width).transpose(0, 1).flatten(1, 2)[None]


class _UnpackedBatch:
    """One row at a time, through the model's own attention and cache."""

    def __init__(self, trunk: Trunk) -> None:
        self._trunk = trunk
        self._caches: list[Any] = []

    def extend(self, rows: Sequence[list[int]]) -> Tensor:
        if self._caches:
            # Recurrent layers continue from a cache by one token only.
            chunks = [[[token] for token in row] for row in rows]
        else:
            chunks = [[[*self._trunk.tokens, *row]] for row in rows]
            self._caches = [None] * len(rows)
        return torch.stack([[self._feed(row, chunk) for chunk in own][-1] for row, own in enumerate(chunks)])

    def _feed(self, row: int, tokens: list[int]) -> Tensor:
        backbone = self._trunk.backbone
        with backbone.autocast():
            output = backbone.model(
                input_ids=backbone.tensor(tokens)[None],
                cache=self._caches[row],
                use_cache=True,
                logits_to_keep=1,
            )
        self._caches[row] = output.cache
        return output.logits[0, -1].float()

    def keep(self, rows: list[int]) -> None:
        self._caches = [self._caches[row] for row in rows]
