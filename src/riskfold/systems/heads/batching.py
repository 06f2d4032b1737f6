"""Batches of sequences of similar length."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def batch_by_length(lengths: Sequence[int], fits: Callable[[list[int]], bool]) -> Iterator[list[int]]:
    """Yield batches of indices, longest first. `fits` judges the lengths of a batch of two or more."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batch and not fits([lengths[member] for member in [*batch, index]]):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def padded_size(lengths: Sequence[int]) -> int:
    return len(lengths) * max(lengths)


def pad_batch(rows: Sequence[list[int]], padding: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the token ids and the attention mask, both [rows, tokens]."""
    tensors = [torch.tensor(row, device=device) for row in rows]
    mask = pad_sequence([torch.ones_like(row) for row in tensors], batch_first=True)
    return pad_sequence(tensors, batch_first=True, padding_value=padding), mask
