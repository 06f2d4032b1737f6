"""One cell of a file as an answer to a task."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal, NamedTuple

from riskfold.core.codebook import (
    GAP_WORDS,
    NOT_ANNOTATED,
    ChecklistTask,
    ChoiceTask,
    LabelledTask,
    SpansTask,
    Task,
    spelling_key,
)
from riskfold.core.errors import suggest
from riskfold.core.formulas import unguard
from riskfold.data.evidence import read_evidence
from riskfold.data.faults import BadCell, NoAnswer
from riskfold.data.lists import parse_list
from riskfold.data.offsets import lists_indices
from riskfold.data.sheets import Cell, header_key, is_blank

# A longer "label" is probably a post in the wrong column, and posts stay out of messages.
MAX_QUOTED_CHARS = 50
TICKS = dict.fromkeys(["1", "true", "yes", "y", "x"], True) | dict.fromkeys(["0", "false", "no", "n"], False)

# What a blank checklist or spans cell means in another system's answers.
Blank = Literal["refuse", "none", "missing"]
# None: the task was not annotated for this post.
Answer = str | list[str] | None


class ValueMap(NamedTuple):
    """What the values in a choice's column stand for. It takes the place of the labels' names."""

    # Where the config has it.
    key: str
    # By the value's spelling key. None is not annotated.
    labels: Mapping[str, str | None]

    def read(self, cell: Cell) -> str | None:
        text = str(cell).strip()
        if (key := spelling_key(text)) in self.labels:
            return self.labels[key]
        if header_key(key) == NOT_ANNOTATED:
            return None
        if len(text) > MAX_QUOTED_CHARS:
            raise BadCell("a value that is not mapped, and a long one; is this the right column?")
        raise BadCell(f"the value {text!r} is not mapped; add it, in quotes, to {self.key}")


class CellReader:
    """A reader for the cells of one task's column, or of its 0/1 columns."""

    def __init__(self, task: Task, cells: Iterable[Cell], blank: Blank | None = None) -> None:
        self._task, self._blank = task, blank
        self._labels = (
            {spelling_key(label): label for label in task.labels} if isinstance(task, LabelledTask) else {}
        )
        none_word = task.none_word if isinstance(task, SpansTask) else "none"
        self._gaps = {"", *GAP_WORDS} - {spelling_key(none_word), *self._labels}
        self._marked = NOT_ANNOTATED not in {*map(header_key, self._labels), spelling_key(none_word)}
        # Most cells of a column repeat.
        self._key = cache(spelling_key)
        self._suggest = cache(lambda text: suggest(text, self._labels.values()))
        self._written_as_indices = isinstance(task, SpansTask) and lists_indices(cells)
        texts = set(map(str, cells)) if isinstance(task, ChecklistTask) else set()
        self._written_as_lists = any(text.lstrip().startswith("[") for text in texts)
        self._written_with_zeros = any(TICKS.get(self._short_key(text)) is False for text in texts)

    def read(self, cell: Cell, post: str | None = None) -> Answer:
        key = self._short_key(cell)
        if self._marked and header_key(key) == NOT_ANNOTATED:
            return None
        match self._task:
            case ChoiceTask():
                if key in self._gaps or (key == "none" and key not in self._labels):
                    raise NoAnswer(f"the label is missing; fill it in, or write {NOT_ANNOTATED!r}")
                return self._label(str(cell))
            case _ if self._blank and key in self._gaps:
                nothing = self._gap(key)
                return (
                    read_evidence(nothing, self._task, post) if isinstance(self._task, SpansTask) else nothing
                )
            case ChecklistTask():
                return self._checklist(cell, key, self._task)
            case SpansTask():
                return read_evidence(cell, self._task, post, as_indices=self._written_as_indices)

    def read_ticks(self, cells: Mapping[str, Cell]) -> Answer:
        """The labels whose cell is ticked. Where the columns hold no 0 at all, a blank is one."""
        keys = {label: self._short_key(cell).replace("_", " ") for label, cell in cells.items()}
        filled = set(keys.values()) - {""}
        if filled == {NOT_ANNOTATED}:
            return None
        if not filled and self._blank:
            return self._gap("")
        if filled <= GAP_WORDS and (filled or self._written_with_zeros):
            raise NoAnswer(f"no label has a 0 or 1; fill them in, or write {NOT_ANNOTATED!r}")
        for label, key in keys.items():
            if key not in TICKS and (key or self._written_with_zeros):
                raise BadCell(f"the column of {label!r} holds neither 0 nor 1")
        return [label for label, key in keys.items() if TICKS.get(key)]

    def _short_key(self, cell: Cell) -> str:
        """The cell's key for comparison with single words. Longer cells would fill the cache."""
        text = str(cell).strip()
        return self._key(text) if len(text) <= MAX_QUOTED_CHARS else text

    def _gap(self, key: str) -> list[str]:
        if key or self._blank == "missing":
            raise NoAnswer("the answer is missing")
        if self._blank == "refuse":
            raise BadCell("a blank could mean nothing found or no answer; set blank to none or missing")
        return []

    def _label(self, text: str) -> str:
        for spelling in (text, unguard(text)):
            if (key := self._key(spelling)) in self._labels:
                return self._labels[key]
        if len(text := text.strip()) > MAX_QUOTED_CHARS:
            raise BadCell("unknown label, and a long one; is this the right column?")
        raise BadCell(f"unknown label {text!r}; {self._suggest(text)}")

    def _checklist(self, cell: Cell, key: str, task: ChecklistTask) -> list[str]:
        if isinstance(cell, list):
            names = cell
        elif is_blank(cell) and self._written_as_lists:
            raise BadCell(f"a blank among lists; write [] if no label applies, or {NOT_ANNOTATED!r}")
        elif key in ("", "none") and key not in self._labels:
            names = []
        elif key in self._gaps:
            raise BadCell(
                f"{cell.strip()!r} could mean two things; write [] for no label, or {NOT_ANNOTATED!r}"
            )
        elif cell.lstrip().startswith("["):
            names = parse_list(cell)
        else:
            names = [name for part in cell.split(task.separator) for name in self._split(part, "\n|,")]
        present = {self._label(str(name)) for name in names if str(name).strip()}
        return [label for label in task.labels if label in present]

    def _split(self, text: str, separators: str) -> list[str]:
        """The names in `text`, split at one separator after another: a label's name may hold a comma."""
        if not separators or self._key(text) in self._labels:
            return [text]
        return [name for part in text.split(separators[0]) for name in self._split(part, separators[1:])]
