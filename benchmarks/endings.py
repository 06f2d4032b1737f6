"""An untrained model does not know when to stop, so every side's answer ends where the gold one does.

The tokens up to there are the model's own.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor

from riskfold.llm.decoding import Batch, Trunk
from riskfold.llm.encoding import ChatFormat


def end_on_time(logits: Tensor, tokens_left: Sequence[int], chat: ChatFormat) -> Tensor:
    logits[:, list(chat.stop_tokens)] = -torch.inf
    logits[[row for row, left in enumerate(tokens_left) if left <= 0], chat.end_token] = 1e4
    return logits


class _EndingBatch:
    def __init__(self, batch: Batch, lengths: Mapping[tuple[int, ...], int], chat: ChatFormat) -> None:
        self._batch, self._lengths, self._chat = batch, lengths, chat
        self._left: list[int] = []

    def extend(self, rows: Sequence[list[int]]) -> Tensor:
        self._left = [left - 1 for left in self._left] or [self._lengths[tuple(row)] for row in rows]
        return end_on_time(self._batch.extend(rows), self._left, self._chat)

    def keep(self, rows: list[int]) -> None:
        self._left = [self._left[row] for row in rows]
        self._batch.keep(rows)


@contextmanager
def riskfold_ending_on_time(lengths: Mapping[tuple[int, ...], int], chat: ChatFormat) -> Iterator[None]:
    """`lengths` gives the tokens to write after each question."""
    plain = Trunk.batch
    with patch.object(Trunk, "batch", lambda *given: _EndingBatch(plain(*given), lengths, chat)):
        yield
