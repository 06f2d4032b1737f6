"""A training step's examples as prefix trees."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from riskfold.llm.chat import Example
from riskfold.llm.fast.attention import AttentionRule, ByHeads, attend_causally
from riskfold.llm.fast.flash import FlashPass, Segment, suits_flash, token_states


class Tree(ByHeads):
    """A prefix tree as one sequence: each distinct trunk once, then every branch."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self._lengths: list[int] = []
        self._parents: list[int | None] = []
        # Where each answer is predicted, in the order of the examples.
        self.readouts: list[int] = []

        trunks = list(dict.fromkeys(example.trunk for example in examples))
        for trunk in trunks:
            self._add(trunk, 0, None)
        for example in examples:
            self.readouts += [len(self.tokens) + answer - 1 for answer in example.answers]
            self._add(example.branch[:-1], len(example.trunk), trunks.index(example.trunk))

    def _add(self, tokens: Sequence[int], start: int, parent: int | None) -> None:
        self.tokens += tokens
        self.positions += range(start, start + len(tokens))
        self._lengths.append(len(tokens))
        self._parents.append(parent)

    @cached_property
    def _flash_pass(self) -> FlashPass:
        places = [range(*ends) for ends in pairwise([0, *accumulate(self._lengths)])]
        return FlashPass(
            [
                Segment(len(segment), [segment] if parent is None else [places[parent], segment])
                for segment, parent in zip(places, self._parents, strict=True)
            ]
        )

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        if suits_flash(value, rule):
            output = self._flash_pass.attend(query[0].transpose(0, 1), token_states(key, value), rule)
            return output.transpose(0, 1)[None]
        queries, keys, values = (tensor.split(self._lengths, dim=2) for tensor in (query, key, value))
        outputs = []
        for segment, parent in enumerate(self._parents):
            seen = [segment] if parent is None else [parent, segment]
            key, value = (torch.cat([parts[index] for index in seen], dim=2) for parts in (keys, values))
            outputs.append(attend_causally(queries[segment], key, value, rule))
        return torch.cat(outputs, dim=2)


def split_by_budget(examples: Sequence[Example], token_budget: int) -> Iterator[list[Example]]:
    """Yield groups whose trees fit the budget. An example that exceeds it goes alone."""
    group: list[Example] = []
    size = 0
    for example in sorted(examples, key=lambda example: example.trunk):
        alone = len(example.trunk) + len(example.branch) - 1
        added = len(example.branch) - 1 if group and group[-1].trunk == example.trunk else alone
        if group and size + added > token_budget:
            yield group
            group, size, added = [], 0, alone
        group.append(example)
        size += added
    if group:
        yield group
