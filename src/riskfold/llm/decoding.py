"""A batch of sequences that share a trunk and grow together, with their keys and values cached."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Protocol

import torch
from torch import Tensor

from riskfold.core.errors import NotFinite
from riskfold.llm.backbone import Backbone
from riskfold.llm.fast.attention import AttentionRule, ByHeads, attend_causally
from riskfold.llm.fast.flash import FlashPass, Numbers, Segment, suits_flash, token_states
from riskfold.llm.fast.joined import JoinedModel, SharingLayer, can_join
from riskfold.llm.fast.merged import MergedLayer, suits_merging


class Batch(Protocol):
    """Rows of tokens that follow one trunk, and that the model extends together."""

    def extend(self, rows: Sequence[list[int]], drafts: Sequence[list[int]] = ()) -> Tensor:
        """Append tokens to every row, and then its draft.

        Returns, row by row, the logits that follow its own last token and each drafted one.
        """
        ...

    def retract(self, counts: list[int]) -> None:
        """Take back so many drafted tokens of each row."""
        ...

    def keep(self, rows: list[int]) -> None:
        """Drop all other rows, and put these in this order. It is cheap if most keep their place."""
        ...


def finite(logits: Tensor) -> Tensor:
    if not logits.amax(dim=-1).isfinite().all():
        raise NotFinite("The model's output is not finite. Its weights or adapter may be damaged.")
    return logits


class Trunk(ByHeads):
    """The tokens that all posts of a task follow, computed once."""

    def __init__(self, backbone: Backbone, tokens: Sequence[int]) -> None:
        self.backbone, self.tokens = backbone, tokens
        # Per layer: [keys and values, heads, tokens, width].
        self.cache: dict[int, Tensor] = {}
        # Whether every layer's attention takes all rows in one call.
        self.uses_flash = backbone.uses_prefix_tree
        self.model: JoinedModel | Backbone = backbone
        may_join = backbone.uses_prefix_tree and backbone.fast_paths.joins_layers
        if may_join and suits_merging(backbone.model):
            self.model = JoinedModel(backbone, MergedLayer)
        if backbone.uses_prefix_tree:
            self.model.logits(tokens, range(len(tokens)), [0], self)
        if may_join and self.uses_flash and can_join(backbone.model):
            self.model = JoinedModel(backbone, SharingLayer)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        self.uses_flash &= suits_flash(value, rule)
        self.cache[layer] = torch.cat([key, value])
        return attend_causally(query, key, value, rule)

    def batch(self, room: int) -> Batch:
        """Start a batch whose rows gain at most `room` tokens after the first `extend`, padding included."""
        if self.uses_flash:
            return _FlashBatch(self, room)
        return _PaddedBatch(self, room) if self.backbone.uses_prefix_tree else _UnpackedBatch(self)

    def positions(self, lengths: Sequence[int], rows: Sequence[list[int]]) -> list[int]:
        """Return the positions of the new tokens of rows that hold `lengths` tokens so far."""
        starts = (len(self.tokens) + length for length in lengths)
        return [start + i for start, row in zip(starts, rows, strict=True) for i in range(len(row))]


def _readouts(rows: Sequence[list[int]], sizes: Sequence[int], drafts: Sequence[list[int]]) -> list[int]:
    """Return the indices of each row's own last token and its drafted ones. `sizes` leave out padding."""
    starts = accumulate(map(len, rows), initial=0)
    return [
        place
        for start, size, drafted in zip(starts, sizes, drafts, strict=False)
        for place in range(start + size - 1 - len(drafted), start + size)
    ]


class _FlashBatch:
    """Rows with no padding, for a GPU. Each layer has one cache: the trunk, then a stretch for each row."""

    def __init__(self, trunk: Trunk, room: int) -> None:
        self._trunk, self._room = trunk, room
        self._lengths: list[int] = []
        self._stretches: list[range] = []
        # Per layer, as `token_states` gives them.
        self._cache: dict[int, Tensor] = {}

    def extend(self, rows: Sequence[list[int]], drafts: Sequence[list[int]] = ()) -> Tensor:
        drafts = drafts or [[]] * len(rows)
        rows = [row + drafted for row, drafted in zip(rows, drafts, strict=True)]
        sizes = [len(row) for row in rows]
        if not self._lengths:
            ends = accumulate((size + self._room for size in sizes), initial=len(self._trunk.tokens))
            self._lengths, self._stretches = [0] * len(rows), [range(*pair) for pair in pairwise(ends)]
        positions = self._trunk.positions(self._lengths, rows)
        self._lengths = [length + size for length, size in zip(self._lengths, sizes, strict=True)]
        filled = [stretch[:length] for stretch, length in zip(self._stretches, self._lengths, strict=True)]
        assert list(map(len, filled)) == self._lengths
        layout = _FlashExtension(
            self._trunk, self._cache if self._room else None, self._stretches[-1].stop, filled, sizes
        )
        tokens = [token for row in rows for token in row]
        return self._trunk.model.logits(tokens, positions, _readouts(rows, sizes, drafts), layout)

    def retract(self, counts: list[int]) -> None:
        self._lengths = [length - count for length, count in zip(self._lengths, counts, strict=True)]
        self._trunk.backbone.useful_tokens -= sum(counts)

    def keep(self, rows: list[int]) -> None:
        self._lengths = [self._lengths[row] for row in rows]
        self._stretches = [self._stretches[row] for row in rows]


class _FlashExtension:
    """New tokens at the end of each row. The first pass makes the cache, of `capacity` tokens."""

    def __init__(
        self,
        trunk: Trunk,
        cache: dict[int, Tensor] | None,
        capacity: int,
        rows: list[range],
        sizes: list[int],
    ) -> None:
        self._trunk, self._cache, self._capacity = trunk, cache, capacity
        shared = range(len(trunk.tokens))
        self._pass = FlashPass([Segment(size, [shared, row]) for size, row in zip(sizes, rows, strict=True)])
        self._new_places = Numbers.of_ranges([row[-size:] for size, row in zip(sizes, rows, strict=True)])

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        output = self.attend_states(layer, query[0].transpose(0, 1), token_states(key, value), rule)
        return output.transpose(0, 1)[None]

    def attend_states(self, layer: int, query: Tensor, states: Tensor, rule: AttentionRule) -> Tensor:
        cached = self._cache.get(layer) if self._cache else None
        if cached is None:
            trunk = self._trunk.cache[layer].flatten(0, 1).transpose(0, 1)
            cached = states.new_empty(self._capacity, *states.shape[1:])
            cached.narrow(0, 0, len(trunk)).copy_(trunk)
        if self._cache is not None:
            self._cache[layer] = cached
        cached.index_copy_(0, self._new_places.on(states.device), states)
        return self._pass.attend(query, cached, rule)


class _PaddedBatch:
    """Rows that grow by the same number of tokens, through plain matrix products. It runs on any device."""

    def __init__(self, trunk: Trunk, room: int) -> None:
        self._trunk, self._room = trunk, room
        self._lengths: list[int] = []
        # Per layer: [keys and values, rows, heads, tokens, width], without the trunk.
        self._cache: dict[int, Tensor] = {}
        # How many tokens of each row are set. Most of the room is never reached, so it is left untouched.
        self._reached = 0

    def extend(self, rows: Sequence[list[int]], drafts: Sequence[list[int]] = ()) -> Tensor:
        drafts = drafts or [[]] * len(rows)
        rows = [row + drafted for row, drafted in zip(rows, drafts, strict=True)]
        sizes = [len(row) for row in rows]
        layout: _Prefill | _Append
        if self._lengths:
            width = max(sizes)
            self._clear_up_to(max(self._lengths) + width)
            layout = _Append(self._trunk, self._cache, self._lengths, width)
            # Padding lands past the row's end, where it is masked and later overwritten.
            rows = [row + row[-1:] * (width - len(row)) for row in rows]
        else:
            self._lengths, self._reached = [0] * len(rows), max(sizes)
            layout = _Prefill(self._trunk, sizes, self._cache, self._room)
        tokens = [token for row in rows for token in row]
        positions, readouts = self._trunk.positions(self._lengths, rows), _readouts(rows, sizes, drafts)
        self._lengths = [length + size for length, size in zip(self._lengths, sizes, strict=True)]
        self._trunk.backbone.useful_tokens -= len(tokens) - sum(sizes)
        return self._trunk.model.logits(tokens, positions, readouts, layout)

    def _clear_up_to(self, end: int) -> None:
        """Zero the cache up to `end`: a mask hides the places past a row's end only if they are finite."""
        if end > self._reached:
            for cached in self._cache.values():
                cached[..., self._reached : end, :].zero_()
            self._reached = end

    def retract(self, counts: list[int]) -> None:
        self._lengths = [length - count for length, count in zip(self._lengths, counts, strict=True)]
        self._trunk.backbone.useful_tokens -= sum(counts)

    def keep(self, rows: list[int]) -> None:
        self._lengths = [self._lengths[row] for row in rows]
        moved = [place for place, row in enumerate(rows) if place != row]
        places, sources = Numbers(moved, torch.long), Numbers([rows[place] for place in moved], torch.long)
        for layer, cached in self._cache.items():
            reached = cached[..., : self._reached, :]
            reached[:, places.on(cached.device)] = reached[:, sources.on(cached.device)]
            self._cache[layer] = cached[:, : len(rows)]


class _Prefill(ByHeads):
    """Posts of any length, end to end with no padding."""

    def __init__(self, trunk: Trunk, sizes: list[int], cache: dict[int, Tensor], room: int) -> None:
        self._trunk, self._sizes, self._cache, self._room = trunk, sizes, cache, room

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        trunk = self._trunk.cache[layer]
        if self._room:
            shape = 2, len(self._sizes), key.shape[1], max(self._sizes) + self._room, key.shape[3]
            # A CPU would otherwise convert the whole cache at every step.
            self._cache[layer] = key.new_empty(shape, dtype=torch.float32 if key.is_cpu else value.dtype)
            self._cache[layer][..., : max(self._sizes), :].zero_()
        outputs = []
        branches = torch.cat([key, value]).split(self._sizes, dim=2)
        for row, (queries, branch) in enumerate(zip(query.split(self._sizes, dim=2), branches, strict=True)):
            seen = torch.cat([trunk, branch], dim=2)
            if self._room:
                self._cache[layer][:, row, :, : branch.shape[2]] = branch
            outputs.append(attend_causally(queries, seen[:1], seen[1:], rule))
        return torch.cat(outputs, dim=2)


class _Append(ByHeads):
    """The same few new tokens for every row. All rows read the one copy of the trunk."""

    def __init__(self, trunk: Trunk, cache: dict[int, Tensor], lengths: list[int], count: int) -> None:
        self._trunk, self._cache, self._end = trunk, cache, max(lengths) + count
        self._rows = Numbers(range(len(lengths)), torch.long)
        self._places = Numbers.of_ranges([range(length, length + count) for length in lengths])
        self._shape = len(lengths), count
        self._masks: dict[tuple[AttentionRule, torch.device], Tensor] = {}

    def _mask(self, rule: AttentionRule, places: Tensor) -> Tensor:
        """Return the additive mask, [rows, 1, 1, new tokens, tokens of the trunk and the row]."""
        if (rule, places.device) not in self._masks:
            keys = torch.arange(-len(self._trunk.tokens), self._end, device=places.device)
            visible = rule.sees(places[:, None, None, :, None], keys)
            self._masks[rule, places.device] = torch.where(visible, 0, -torch.inf)
        return self._masks[rule, places.device]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        (rows, count), num_key_value_heads, width = self._shape, key.shape[1], key.shape[3]
        of_rows, places = self._rows.on(key.device)[:, None], self._places.on(key.device).view(rows, count)
        for cache, new in zip(self._cache[layer], (key, value), strict=True):
            cache[of_rows, :, places] = new[0].transpose(0, 1).unflatten(0, (rows, count)).to(cache)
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
            queries = queries.float() * rule.scale
            scores = torch.cat(
                [_for_all_rows(queries, trunk_keys.float().mT), queries @ keys.float().mT], dim=-1
            )
            scores = rule.capped(scores)
            scores.unflatten(2, (-1, count)).add_(self._mask(rule, places))
            on_trunk, on_branch = scores.softmax(dim=-1).split([trunk_keys.shape[1], self._end], dim=-1)
            output = on_branch.to(values.dtype) @ values + _for_all_rows(on_trunk, trunk_values)
        return output.to(value.dtype).reshape(rows, -1, count, width).transpose(0, 1).flatten(1, 2)[None]


def _for_all_rows(per_row: Tensor, shared: Tensor) -> Tensor:
    """Multiply [rows, heads, a, b] by [heads, b, c]. Broadcasting would copy `shared` for every row."""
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
