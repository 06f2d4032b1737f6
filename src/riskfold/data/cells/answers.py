"""Reading one cell as an answer to a task."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any, Literal, NamedTuple

from riskfold.core.codebook import (
    GAP_WORDS,
    NOT_ANNOTATED,
    ChecklistTask,
    ChoiceTask,
    Codebook,
    LabelledTask,
    SpansTask,
    spelling_key,
)
from riskfold.core.errors import suggest
from riskfold.core.formulas import unguard
from riskfold.core.reading import MAJORITY, MULTI_HOT
from riskfold.data.cells.evidence import EvidenceReader
from riskfold.data.faults import MAX_QUOTED_CHARS, BadCell, NoAnswer
from riskfold.data.files.grid import Cell, header_key, is_blank
from riskfold.data.files.lists import is_printed_list, label_names, listed_items, parse_list

TICKS = {
    **dict.fromkeys(["1", "true", "yes", "y", "x", "checked"], True),
    **dict.fromkeys(["0", "false", "no", "n", "unchecked"], False),
}
# Between the names in a cell, after the task's own separator. doccano writes #.
SEPARATORS = "\n|,#"
MAX_PARTS_OF_LABEL = 8
MISSING_LABEL = f"the label is missing; fill it in, or write {NOT_ANNOTATED!r}"
VOTES_ADVICE = f"if these are several annotators' votes, set reading.annotator to {MAJORITY}"
FLAGS = {"0": False, "1": True, "false": False, "true": True}

# What a blank checklist or spans cell means in another system's answers.
Blank = Literal["refuse", "none", "missing"]
# None: the task was not annotated for this post.
Answer = str | list[str] | None


class ValueMap(NamedTuple):
    """The label that each value of a choice's column stands for, as `values` in the config gives it."""

    # Where the config has it.
    key: str
    # By the value's spelling key. None is not annotated.
    labels: Mapping[str, str | None]

    def read(self, cell: Cell) -> str | None:
        names = label_names(cell, self.labels) if isinstance(cell, list) else [cell]
        text = str(names[0] if len(names) == 1 else cell).strip()
        if (key := spelling_key(text)) in self.labels:
            return self.labels[key]
        if header_key(key) == NOT_ANNOTATED:
            return None
        if len(text) > MAX_QUOTED_CHARS:
            raise BadCell("a value that is not mapped, and a long one; is this the right column?")
        raise BadCell(f"the value {text!r} is not mapped; add it, in quotes, to {self.key}")


class CellReader:
    """A reader for the cells of one task's column, or of its 0/1 columns."""

    def __init__(
        self,
        name: str,
        codebook: Codebook,
        cells: Sequence[Cell],
        blank: Blank | None = None,
        file_order: Sequence[str] = (),
        evidence: EvidenceReader | None = None,
    ) -> None:
        """Inspect the column. `file_order` is the file's name for each place in its multi-hot lists.

        A spans task needs the `evidence` reader of its column.
        """
        task = codebook.tasks[name]
        self._task, self._blank, self._evidence = task, blank, evidence
        self._codes_key = f"reading.codes.{name}"
        # What is wrong with the whole column.
        self.problem: str | None = None
        self._labels = (
            {spelling_key(label): label for label in task.labels} if isinstance(task, LabelledTask) else {}
        )
        self._codes = {code: spelling_key(label) for code, label in codebook.codes(name).items()}
        none_word = task.none_word if isinstance(task, SpansTask) else "none"
        self._gaps = {"", *GAP_WORDS} - {spelling_key(none_word), *self._labels}
        self._marked = NOT_ANNOTATED not in {*map(header_key, self._labels), spelling_key(none_word)}
        # Most cells of a column repeat.
        self._key = cache(spelling_key)
        self._suggest = cache(lambda text: suggest(text, self._labels.values()))
        texts = set(map(str, cells)) if isinstance(task, ChecklistTask) else set()
        self._written_as_lists = any(text.lstrip().startswith("[") for text in texts)
        self._written_with_zeros = any(TICKS.get(self._short_key(text)) is False for text in texts)
        stated = codebook.multi_hot_order(name)
        is_named_by_file = bool(self._labels.keys() & set(map(spelling_key, file_order)))
        # The labels that a cell's zeros and ones stand for in turn. Empty if nobody has said.
        self._order = list(file_order) if is_named_by_file else stated or []
        self._multi_hot = isinstance(task, LabelledTask) and self._is_multi_hot(name, codebook, cells)

    def _is_multi_hot(self, name: str, codebook: Codebook, cells: Sequence[Cell]) -> bool:
        """Return whether each list has a 0 or 1 for every label. Set `problem` if that is unclear."""
        gaps = ("", NOT_ANNOTATED, *GAP_WORDS)
        answers = (cell for cell in cells if header_key(self._short_key(cell)) not in gaps)
        if codebook.multi_hot_order(name):
            return any(self._has_flag_per_label(cell) for cell in answers)
        distinct = set()
        for cell in answers:
            if not self._has_flag_per_label(cell):
                return False
            distinct.add(tuple(sorted(self._flags(cell))))
        if not distinct:
            return False
        # No list of labels names one twice, so only 0 and 1 together can be either.
        if distinct == {(False, True)} and (self._order or {"0", "1"} <= {*self._labels, *self._codes}):
            if name not in codebook.reading.codes:
                self.problem = (
                    f"{name}: a list such as [0, 1] could name the labels 0 and 1, or have a 0 or 1 for each "
                    f"label; set {self._codes_key} to 'from 0' or to {MULTI_HOT} (in the codebook's order)"
                )
            return False
        if not self._order:
            self.problem = (
                f"{name}: each cell has a 0 or 1 for every label, but the file does not say in which order; "
                f"set {self._codes_key} to {{{MULTI_HOT}: [LABEL, ...]}} in the file's order, "
                f"or to {MULTI_HOT} if that is the codebook's: {', '.join(self._labels.values())}"
            )
            # The file is refused for that, and each of its cells need not be.
            self._order = list(self._labels.values())
        return True

    def _has_flag_per_label(self, cell: Cell) -> bool:
        # ['0', '1'] is how riskfold itself writes those two labels.
        if listed_items(cell) in (["0", "1"], ["1", "0"]) and "0" in self._labels:
            return False
        return len(self._flags(cell)) == len(self._order or self._labels) > 1

    def _flags(self, cell: Cell) -> list[bool]:
        """Return the cell's zeros and ones, if it holds nothing else."""
        # "1,0" is how a German spreadsheet writes the label 1.
        if isinstance(self._task, ChoiceTask) and self._short_key(cell) in (*self._labels, *self._codes):
            return []
        items = listed_items(cell) or re.split(r"[\s,;|]+", str(cell).strip())
        keys = [self._short_key(str(item)) for item in items]
        return [FLAGS[key] for key in keys] if all(key in FLAGS for key in keys) else []

    def read(self, cell: Cell, post: str | None = None) -> Answer:
        key = self._short_key(cell)
        if self._marked and header_key(self._codes.get(key, key)) == NOT_ANNOTATED:
            return None
        match self._task:
            case ChoiceTask():
                if key in self._gaps or (key == "none" and key not in self._labels):
                    raise NoAnswer(MISSING_LABEL)
                return self._choice(cell, key)
            case _ if self._blank and key in self._gaps:
                nothing = self._gap(key)
                return self._evidence.read(nothing, post) if self._evidence else nothing
            case ChecklistTask():
                return self._checklist(cell, key, self._task)
            case SpansTask():
                assert self._evidence
                return self._evidence.read(cell, post)

    def read_ticks(self, cells: Mapping[str, Cell]) -> Answer:
        """Return the ticked labels. A blank counts as 0 only if the columns hold no 0 at all."""
        keys = {label: self._short_key(cell).replace("_", " ") for label, cell in cells.items()}
        # Qualtrics and REDCap can write a ticked label's own name.
        keys |= {
            label: "1"
            for label, cell in cells.items()
            if self._short_key(cell) == self._key(label) and keys[label] not in TICKS
        }
        filled = set(keys.values()) - {""}
        if {self._codes.get(key, key) for key in filled} == {NOT_ANNOTATED}:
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
        """Return a short cell's spelling key, or a long cell's text, which would only fill the cache."""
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
            key = self._key(spelling)
            if label := self._labels.get(self._codes.get(key, key)):
                return label
        if len(text := text.strip()) > MAX_QUOTED_CHARS:
            raise BadCell("unknown label, and a long one; is this the right column?")
        advice = self._suggest(text)
        if self._key(text).isdecimal() and not all(map(str.isdecimal, self._labels)):
            advice += f"; if numbers stand for labels, say how under {self._codes_key}"
        if self._key(re.split("[,;|]", text)[0]) in self._labels:
            advice += f"; {VOTES_ADVICE}"
        raise BadCell(f"unknown label {text!r}; {advice}")

    def _choice(self, cell: Cell, key: str) -> str:
        if not self._multi_hot and (
            key in self._labels or not (isinstance(cell, list) or listed_items(cell))
        ):
            return self._label(str(cell))
        labels = self._listed(cell, listed_items(cell))
        if not labels:
            raise NoAnswer(MISSING_LABEL)
        if len(labels) > 1:
            raise BadCell(f"{len(labels)} labels, where a choice has one; {VOTES_ADVICE}")
        return labels[0]

    def _checklist(self, cell: Cell, key: str, task: ChecklistTask) -> list[str]:
        if isinstance(cell, list):
            return self._listed(cell, cell)
        if is_blank(cell) and (self._written_as_lists or self._multi_hot):
            raise BadCell(f"a blank among lists; write [] if no label applies, or {NOT_ANNOTATED!r}")
        if key in ("", "none") and key not in self._labels:
            return []
        if key in self._gaps:
            raise BadCell(
                f"{cell.strip()!r} could mean two things; write [] for no label, or {NOT_ANNOTATED!r}"
            )
        if key not in self._labels and is_printed_list(cell):
            return self._listed(cell, parse_list(cell))
        return self._listed(
            cell, [name for part in cell.split(task.separator) for name in self._split(part, SEPARATORS)]
        )

    def _listed(self, cell: Cell, items: list[Any]) -> list[str]:
        """Return the labels that a cell's items stand for, in the codebook's order."""
        labels = list(self._labels.values())
        if self._multi_hot:
            if not self._has_flag_per_label(cell):
                raise BadCell(f"expected a 0 or 1 for each of the {len(self._order)} labels")
            items = list(compress(self._order, self._flags(cell)))
        names = [str(name) for name in label_names(items, self._labels) if str(name).strip()]
        if len(set(names)) < len(names) and self._flags(cell):
            raise BadCell(
                f"this names a label twice; as a 0 or 1 for each label, each row needs {len(labels)} of them"
            )
        present = set(map(self._label, names))
        return [label for label in labels if label in present]

    def _split(self, text: str, separators: str) -> list[str]:
        """Split a text into names, at one separator after another: a label may hold a comma."""
        if not separators or self._is_one_label(text):
            return [text]
        parts, names = text.split(separators[0]), []
        while parts:
            ends = range(min(len(parts), MAX_PARTS_OF_LABEL), 1, -1)
            end = next((end for end in ends if self._is_one_label(separators[0].join(parts[:end]))), 1)
            names += self._split(separators[0].join(parts[:end]), separators[1:])
            del parts[:end]
        return names

    def _is_one_label(self, text: str) -> bool:
        """Return whether the text is a single label. Where 0 is a label, `2,0` is two of them."""
        return self._key(text) in self._labels and not (
            "0" in self._labels and re.fullmatch(r"\s*\d+,0\s*", text)
        )


def multi_hot_names(names: Mapping[str, str], cells: Sequence[Cell]) -> list[str]:
    """Return a file's value labels in order, if its lists have a 0 or 1 for each and hold no codes."""
    order = [name for code, name in names.items() if code.isdecimal()]
    lists = [cell for cell in cells if isinstance(cell, list)]
    has_flags = all(len(cell) == len(order) and all(item in (0, 1) for item in cell) for cell in lists)
    return order if lists and len(order) > 1 and has_flags else []
