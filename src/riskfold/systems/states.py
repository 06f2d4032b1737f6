"""What a frozen backbone makes of texts and statements, and the files that keep it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from riskfold.core import storage

STATES_FILE = "states.safetensors"


def text_digest(text: str) -> str:
    return storage.digest(text)


@dataclass(frozen=True)
class States:
    """A reader's states for some texts, each read beside one statement."""

    # [texts]: the reader's own log-odds that the statement is true of the text.
    answers: np.ndarray
    # [texts, layers, width] in float16. A sentence encoder has one array for all statements.
    vectors: np.ndarray
    # [texts]: whether only the start was read.
    is_cut: np.ndarray

    def __getitem__(self, rows: Any) -> "States":
        return States(self.answers[rows], self.vectors[rows], self.is_cut[rows])


def join_states(parts: Sequence[Sequence[States]], order: Any = slice(None)) -> list[States]:
    """Join the states of several lists of texts, for each statement. Vectors that are shared stay so."""
    joined, vectors = [], dict[tuple[int, ...], np.ndarray]()
    for of_statement in zip(*parts, strict=True):
        key = tuple(id(part.vectors) for part in of_statement)
        if key not in vectors:
            vectors[key] = np.concatenate([part.vectors for part in of_statement])[order]
        answers = np.concatenate([part.answers for part in of_statement])[order]
        is_cut = np.concatenate([part.is_cut for part in of_statement])[order]
        joined.append(States(answers, vectors[key], is_cut))
    return joined


def as_arrays(states: Sequence[States]) -> dict[str, np.ndarray]:
    """Return the arrays of each statement's states. Vectors that all statements share are there once."""
    is_shared = all(of_statement.vectors is states[0].vectors for of_statement in states)
    arrays = {"is_cut": states[0].is_cut, "answers": np.stack([part.answers for part in states])}
    distinct = states[:1] if is_shared else states
    return arrays | {f"vectors {number}": part.vectors for number, part in enumerate(distinct)}


def from_arrays(names: Iterable[str], array: Callable[[str], np.ndarray], number: int) -> States:
    """Return one statement's states, of the arrays that `as_arrays` made."""
    vectors = name if (name := f"vectors {number}") in names else "vectors 0"
    return States(array("answers")[number], array(vectors), array("is_cut"))


def write_states(path: Path, states: Sequence[States]) -> None:
    with storage.atomic(path) as scratch:
        save_file(as_arrays(states), scratch)


@dataclass
class StateFile:
    """The stored states of a batch, with its job's record."""

    path: Path
    record: Mapping[str, Any]
    # Reads every byte, and refuses a damaged file.
    require_sound: Callable[[], None]

    @property
    def statements(self) -> list[str]:
        return self.record["settings"]["statements"]

    @cached_property
    def rows(self) -> dict[str, int]:
        """By each text's digest."""
        return {key: row for row, key in enumerate(self.record["texts"])}

    def seconds_for(self, keys: Collection[str], statements: Collection[str]) -> float:
        """Return the share of its job's time, without loading, that went on these texts and statements."""
        if not (held := len(set(statements).intersection(self.statements))):
            return 0
        with safe_open(self.path, "numpy") as file:
            is_shared = "vectors 1" not in file.keys()  # noqa: SIM118
        share = sum(key in self.rows for key in keys) / len(self.rows)
        seconds = max(0, self.record["seconds"] - self.record["speed"]["load_seconds"])
        return seconds * share * (1 if is_shared else held / len(self.statements))

    @cached_property
    def _checked_path(self) -> Path:
        self.require_sound()
        return self.path

    def load(self, statement: str) -> States:
        with safe_open(self._checked_path, "numpy") as file:
            return from_arrays(file.keys(), file.get_tensor, self.statements.index(statement))
