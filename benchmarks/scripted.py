"""An untrained model neither copies nor stops, so every side is made to write the gold evidence.

Each side still computes every token. riskfold's drafts come from the post, never from the script.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from unittest.mock import patch

from torch import Tensor

from riskfold.llm.decoding import Batch, Trunk

# Per question: its answer, with the end token.
Scripts = Mapping[tuple[int, ...], list[int]]


def force(logits: Tensor, places: Sequence[tuple[list[int], int]]) -> Tensor:
    """Make each row of logits pick the token at that place of its script, or the end token past it."""
    logits[range(len(places)), [script[min(place, len(script) - 1)] for script, place in places]] = 1e4
    return logits


class _ScriptedBatch:
    def __init__(self, batch: Batch, scripts: Scripts, tally: Counter[str]) -> None:
        self._batch, self._scripts, self._tally = batch, scripts, tally
        self._rows: list[tuple[list[int], int]] = []

    def extend(self, rows: Sequence[list[int]], drafts: Sequence[list[int]] = ()) -> Tensor:
        started = self._rows or [(self._scripts[tuple(row)], -1) for row in rows]
        places, self._rows = [], []
        for (script, place), drafted in zip(started, drafts, strict=True):
            places += [(script, place + 1 + offset) for offset in range(len(drafted) + 1)]
            self._rows.append(places[-1])
            pairs = zip(drafted, [*script[place + 1 :], *[-1] * len(drafted)], strict=False)
            self._tally["accepted"] += [*(token == gold for token, gold in pairs), False].index(False)
            self._tally["drafted"] += len(drafted)
        return force(self._batch.extend(rows, drafts), places)

    def retract(self, counts: list[int]) -> None:
        self._rows = [
            (script, place - count) for (script, place), count in zip(self._rows, counts, strict=True)
        ]
        self._batch.retract(counts)

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        self._batch.keep(rows)


@contextmanager
def riskfold_following(scripts: Scripts, tally: Counter[str]) -> Iterator[None]:
    """Make riskfold write the scripts, and count the drafted and the accepted tokens in `tally`."""
    plain = Trunk.batch
    with patch.object(Trunk, "batch", lambda *given: _ScriptedBatch(plain(*given), scripts, tally)):
        yield
