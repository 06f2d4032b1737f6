"""A training step's examples as prefix trees."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from riskfold.llm.attention import attend_causally
from riskfold.llm.chat import Example


class Tree:
    """Each distinct trunk once, then every branch."""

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

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        queries, keys, values = (tensor.split(self._lengths, dim=2) for tensor in (query, key, value))
        outputs = []
        for segment, parent in enumerate(self._parents):
            seen = [segment] if parent is None else [parent, segment]
            key, value = (torch.cat([parts[index] for index in seen], dim=2) for parts in (keys, values))
            outputs.append(attend_causally(queries[segment], key, value, scale))
        return torch.cat(outputs, dim=2)


def split_by_budget(examples: Sequence[Example], token_budget: int) -> Iterator[list[Example]]:
    """Groups whose trees fit the budget. An example that exceeds it goes alone."""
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
