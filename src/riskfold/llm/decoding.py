"""A batch of sequences that share a trunk and grow together, with their keys and values cached."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor

from riskfold.core.errors import Refusal
from riskfold.llm.attention import attend_causally
from riskfold.llm.backbone import Backbone


class Batch(Protocol):
    """Rows of tokens that follow one trunk, and that the model extends together."""

    def extend(self, rows: Sequence[list[int]], drafts: Sequence[list[int]] = ()) -> Tensor:
        """Appends tokens to every row, and then its draft.

        Returns, row by row, the logits that follow its own last token and each drafted one.
        """
        ...

    def retract(self, counts: list[int]) -> None:
        """Takes back so many drafted tokens of each row."""
        ...

    def keep(self, rows: list[int]) -> None:
        """Drops all other rows, and puts these in this order. It is cheap if most keep their place."""
        ...


def finite(logits: Tensor) -> Tensor:
    if not logits.amax(dim=-1).isfinite().all():
        raise Refusal("The model's output is not finite. Its weights or adapter may be damaged.")
    return logits


class Trunk:
    """The tokens that all posts of a task follow, computed once."""

    def __init__(self, backbone: Backbone, tokens: Sequence[int]) -> None:
        self.backbone, self.tokens = backbone, tokens
        # Per layer: [keys and values, heads, tokens, width].
        self.cache: dict[int, Tensor] = {}
        if backbone.uses_prefix_tree:
            backbone.logits(tokens, range(len(tokens)), [0], self)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.cache[layer] = torch.cat([key, value])
        return attend_causally(query, key, value, scale)

    def batch(self, room: int) -> Batch:
        """`room` is the most tokens that a row gains after the first `extend`, padding included."""
        return _TreeBatch(self, room) if self.backbone.uses_prefix_tree else _UnpackedBatch(self)


class _TreeBatch:
    def __init__(self, trunk: Trunk, room: int) -> None:
        self._trunk, self._room = trunk, room
        self._lengths: list[int] = []
        # Per layer: [keys and values, rows, heads, tokens, width], without the trunk.
        self._cache: dict[int, Tensor] = {}

    def extend(self, rows: Sequence[list[int]], drafts: Sequence[list[int]] = ()) -> Tensor:
        drafts = drafts or [[]] * len(rows)
        rows = [row + drafted for row, drafted in zip(rows, drafts, strict=True)]
        sizes = [len(row) for row in rows]
        layout: _Prefill | _Append
        if self._lengths:
            width = max(sizes)
            layout = _Append(self._trunk, self._cache, self._lengths, width)
            # Padding lands past the row's end, where it is masked and later overwritten.
            rows = [row + row[-1:] * (width - len(row)) for row in rows]
        else:
            self._lengths = [0] * len(rows)
            layout = _Prefill(self._trunk, sizes, self._cache, self._room)
        tokens = [token for row in rows for token in row]
        positions = [
            len(self._trunk.tokens) + start + i
            for start, row in zip(self._lengths, rows, strict=True)
            for i in range(len(row))
        ]
        starts = accumulate(map(len, rows), initial=0)
        readouts = [
            place
            for start, size, drafted in zip(starts, sizes, drafts, strict=False)
            for place in range(start + size - 1 - len(drafted), start + size)
        ]
        self._lengths = [length + size for length, size in zip(self._lengths, sizes, strict=True)]
        self._trunk.backbone.useful_tokens -= len(tokens) - sum(sizes)
        return self._trunk.backbone.logits(tokens, positions, readouts, layout)

    def retract(self, counts: list[int]) -> None:
        self._lengths = [length - count for length, count in zip(self._lengths, counts, strict=True)]
        self._trunk.backbone.useful_tokens -= sum(counts)

    def keep(self, rows: list[int]) -> None:
        self._lengths = [self._lengths[row] for row in rows]
        moved = [place for place, row in enumerate(rows) if place != row]
        places, sources = map(self._trunk.backbone.tensor, (moved, [rows[place] for place in moved]))
        for layer, cache in self._cache.items():
            cache[:, places] = cache[:, sources]
            self._cache[layer] = cache[:, : len(rows)]


class _Prefill:
    """Posts of any length, end to end with no padding."""

    def __init__(self, trunk: Trunk, sizes: list[int], cache: dict[int, Tensor], room: int) -> None:
        self._trunk, self._sizes, self._cache, self._room = trunk, sizes, cache, room

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        trunk = self._trunk.cache[layer]
        if self._room:
            shape = 2, len(self._sizes), key.shape[1], max(self._sizes) + self._room, key.shape[3]
            # A CPU would otherwise convert the whole cache at every step.
            self._cache[layer] = key.new_zeros(shape, dtype=torch.float32 if key.is_cpu else value.dtype)
        outputs = []
        branches = torch.cat([key, value]).split(self._sizes, dim=2)
        for row, (queries, branch) in enumerate(zip(query.split(self._sizes, dim=2), branches, strict=True)):
            seen = torch.cat([trunk, branch], dim=2)
            if self._room:
                self._cache[layer][:, row, :, : branch.shape[2]] = branch
            outputs.append(attend_causally(queries, seen[:1], seen[1:], scale))
        return torch.cat(outputs, dim=2)


class _Append:
    """The same few new tokens for every row. All rows read the one copy of the trunk."""

    def __init__(self, trunk: Trunk, cache: dict[int, Tensor], lengths: list[int], count: int) -> None:
        self._trunk, self._cache, self._end = trunk, cache, max(lengths) + count
        numbers = trunk.backbone.tensor
        self._rows = numbers(range(len(lengths)))[:, None]
        self._places = numbers(lengths)[:, None] + numbers(range(count))
        self._mask = torch.where(
            numbers(range(self._end)) <= self._places[:, None, None, :, None], 0, -torch.inf
        )

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        (rows, count), num_key_value_heads, width = self._places.shape, key.shape[1], key.shape[3]
        for cache, new in zip(self._cache[layer], (key, value), strict=True):
            cache[self._rows, :, self._places] = new[0].transpose(0, 1).unflatten(0, (rows, count)).to(cache)
        (trunk_keys, trunk_values), (keys, values) = (
            self._trunk.cache[layer],
            self._cache[layer][..., : self._end, :],
        )
        # Heads that share keys go in as further queries of one head, so the cache is never repeated.
        queries = (
            query[0].unflatten(1, (rows, count)).transpose(0, 1).reshape(rows, num_key_value_heads, -1, width)
        )
        with torch.autocast(query.device.type, enabled=False):
            # Scores in fp32, as fused kernels have them: Qwen's are too large for bfloat16.
            queries = queries.float() * scale
            branch_scores = queries @ keys.float().mT
            branch_scores.unflatten(2, (-1, count)).add_(self._mask)
            scores = torch.cat([_for_all_rows(queries, trunk_keys.float().mT), branch_scores], dim=-1)
            on_trunk, on_branch = scores.softmax(dim=-1).split([trunk_keys.shape[1], self._end], dim=-1)
            output = on_branch.to(values.dtype) @ values + _for_all_rows(on_trunk, trunk_values)
        return output.to(value.dtype).reshape(rows, -1, count, width).transpose(0, 1).flatten(1, 2)[None]


def _for_all_rows(per_row: Tensor, shared: Tensor) -> Tensor:
    """[rows, heads, a, b] times [heads, b, c]. Broadcasting would copy `shared` for every row."""
    by_head = per_row.transpose(0, 1).to(shared.dtype, memory_format=torch.contiguous_format).flatten(1, 2)
    return torch.bmm(by_head, shared).unflatten(1, (len(per_row), -1)).transpose(0, 1)


class _UnpackedBatch:
    """One row at a time, through the model's own attention and cache. It takes no drafts."""

    def __init__(self, trunk: Trunk) -> None:
        self._trunk = trunk
        self._caches: list[Any] = []

    def extend(self, rows: Sequence[list[int]], drafts: Sequence[list[int]] = ()) -> Tensor:
        assert not any(drafts)
        if self._caches:
            # Recurrent layers continue from a cache by one token only.
            chunks = [[[token] for token in row] for row in rows]
        else:
            chunks = [[[*self._trunk.tokens, *row]] for row in rows]
            self._caches = [None] * len(rows)
        logits = [[self._feed(row, chunk) for chunk in pieces] for row, pieces in enumerate(chunks)]
        return torch.stack([of_row[-1] for of_row in logits])

    def _feed(self, row: int, tokens: list[int]) -> Tensor:
        backbone = self._trunk.backbone
        backbone.useful_tokens += len(tokens)
        with backbone.autocast():
            output = backbone.model(
                input_ids=backbone.tensor(tokens)[None],
                cache=self._caches[row],
                use_cache=True,
                logits_to_keep=1,
            )
        self._caches[row] = output.cache
        return output.logits[0, -1].float()

    def retract(self, counts: list[int]) -> None:
        assert not any(counts)

    def keep(self, rows: list[int]) -> None:
        self._caches = [self._caches[row] for row in rows]
