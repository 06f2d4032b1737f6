"""Gets the states of texts: from the study's stored batches, or else from a backbone."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfold.core.recipes import BackboneSettings
from riskfold.llm.progress import Progress
from riskfold.systems.states import StateFile, States, as_arrays, from_arrays, join_states, text_digest
from riskfold.systems.workspace import Workspace

if TYPE_CHECKING:
    from riskfold.systems.probe.readers.base import Reader

log = logging.getLogger(__name__)

# The name of reading among a job's timed work.
READING_WORK = "read"
# About so many pairs of a text and a statement are read between two chances to save a checkpoint.
PAIRS_PER_STEP = 512


def load_reader(folder: Path, settings: BackboneSettings, max_post_tokens: int) -> "Reader":
    from riskfold.systems.probe.readers.choice import reader_type

    return reader_type(folder).load(folder, settings, max_post_tokens)


def read_texts(
    reader: "Reader", texts: Sequence[str], statements: Sequence[str], work: Workspace
) -> list[States]:
    """Read each text beside each statement. With a checkpoint, go on from the steps that it holds."""
    from riskfold.systems.devices import timed

    # Texts of one length need no padding.
    order = sorted(range(len(texts)), key=lambda number: -len(texts[number]))
    size = max(1, PAIRS_PER_STEP // len(statements))
    saved = (work.checkpoint and work.checkpoint.load()) or {}
    keys = list(map(text_digest, texts))
    steps = (
        [_from_tensors(step, len(statements)) for step in saved["steps"]]
        if saved.get("texts") == keys
        else []
    )
    if done := min(len(steps) * size, len(texts)):
        log.info("Resuming after %d of %d texts", done, len(texts))
    progress = Progress("Read", len(texts), done)
    with timed(READING_WORK, reader, work):
        for start in range(done, len(texts), size):
            steps.append(reader.read([texts[number] for number in order[start : start + size]], statements))
            progress.update(min(start + size, len(texts)))
            work.advance(len(steps[-1][0].answers))
            if work.checkpoint:
                work.checkpoint.save_if_due(lambda: {"texts": keys, "steps": list(map(_as_tensors, steps))})
    return join_states(steps, np.argsort(order))


def _as_tensors(step: list[States]) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(array) for name, array in as_arrays(step).items()}


def _from_tensors(tensors: dict[str, Any], count: int) -> list[States]:
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return [from_arrays(arrays, arrays.__getitem__, number) for number in range(count)]


class StateSource:
    """One backbone's states, for all folds in turn. It is loaded only for what no stored batch holds."""

    def __init__(
        self, files: Sequence[StateFile], folder: Path, settings: BackboneSettings, max_post_tokens: int
    ) -> None:
        self._files, self._settings = files, settings
        self._load = partial(load_reader, folder, settings, max_post_tokens)
        self._reader: Reader | None = None
        # What it has read itself of the latest posts, by text and statement: the states and the row.
        self._fresh: dict[tuple[str, str], tuple[States, int]] = {}
        self._posts: set[str] = set()

    def turn_to(self, posts: set[str]) -> None:
        """Forget what was read, unless these are the same posts. So a corpus keeps no states."""
        if posts != self._posts:
            self._posts, self._fresh = posts, {}

    def read_missing(self, texts: Sequence[str], statements: Sequence[str], work: Workspace) -> None:
        """Read in one pass all of these that no batch holds."""
        by_statements = defaultdict(list)
        for text in dict.fromkeys(texts):
            key = text_digest(text)
            stored = {statement for file in self._files if key in file.rows for statement in file.statements}
            unstored = (statement for statement in statements if statement not in stored)
            if missing := tuple(statement for statement in unstored if (text, statement) not in self._fresh):
                by_statements[missing].append(text)
        for missing, unread in by_statements.items():
            from riskfold.systems.devices import loading  # it imports torch, which stored states do not need

            reader = self._reader = loading(lambda: self._reader or self._load(), self._settings, work)
            for statement, states in zip(missing, read_texts(reader, unread, missing, work), strict=True):
                self._fresh |= {(text, statement): (states, row) for row, text in enumerate(unread)}

    def states(self, texts: Sequence[str], statement: str) -> States:
        """Return what was stored or read of these texts, in their order."""
        keys, waiting = list(map(text_digest, texts)), set(range(len(texts)))
        parts, order = [], []
        for file in self._files:
            if statement not in file.statements:
                continue
            if found := [number for number in waiting if keys[number] in file.rows]:
                parts.append([file.load(statement)[[file.rows[keys[number]] for number in found]]])
                order += found
                waiting.difference_update(found)
        fresh = defaultdict(list)
        for number in waiting:
            fresh[id(self._fresh[texts[number], statement][0])].append(number)
        for numbers in fresh.values():
            states = self._fresh[texts[numbers[0]], statement][0]
            parts.append([states[[self._fresh[texts[number], statement][1] for number in numbers]]])
            order += numbers
        return join_states(parts, np.argsort(order))[0]

    def stored_seconds(self, texts: Sequence[str], statements: Sequence[str]) -> dict[str, float]:
        """Return by device how long the stored batches' jobs took for these texts."""
        keys, seconds = set(map(text_digest, texts)), defaultdict[str, float](float)
        for file in self._files:
            if not keys.isdisjoint(file.rows) and (spent := file.seconds_for(keys, statements)):
                seconds[file.record["device"]] += spent
        return seconds
