"""One cell of a file as an answer to a task."""

import ast
import re
import warnings
from typing import Any, Literal

from riskfold.core.codebook import ChecklistTask, ChoiceTask, LabelledTask, SpansTask, Task, spelling_key
from riskfold.core.errors import suggest
from riskfold.data.sheets import Cell

NO_ANSWER = ("", "n/a", "na", "nan", "null", "none", "#n/a")
# A longer "label" is probably a post in the wrong column, and posts stay out of messages.
MAX_QUOTED_CHARS = 50
LIST_OF_QUOTED = re.compile(r"""[\[(]\s*(['"].*['"]\s*,?\s*)?[\])]$""", re.DOTALL)
LIST_OF_UNQUOTED = re.compile(r"\[[^\[\]]*,[^\[\]]*\]$")
LIST_OF_OFFSETS = re.compile(r"\[\s*[\[({].*[\])}]\s*\]$", re.DOTALL)

# What a blank checklist or spans cell means in another system's answers.
Blank = Literal["refuse", "none", "missing"]


class BadCell(ValueError):
    pass


class NoAnswer(BadCell):
    pass


class CellReader:
    """Reads the cells of one task's column."""

    def __init__(self, task: Task, column: list[Cell], blank: Blank | None = None) -> None:
        self._task, self._blank = task, blank
        self._labels = (
            {spelling_key(label): label for label in task.labels} if isinstance(task, LabelledTask) else {}
        )
        self._written_as_lists = any(str(cell).lstrip().startswith("[") for cell in column)

    def read(self, cell: Cell) -> str | list[str]:
        match self._task:
            case ChoiceTask():
                return self._choice(cell)
            case _ if self._blank and self._is_gap(cell):
                return self._gap(str(cell))
            case ChecklistTask():
                return self._checklist(cell, self._task)
            case SpansTask():
                return _phrases(cell, self._task)

    def _is_gap(self, cell: Cell) -> bool:
        none_word = self._task.none_word if isinstance(self._task, SpansTask) else "none"
        gaps = set(NO_ANSWER) - {"none", spelling_key(none_word), *self._labels}
        return isinstance(cell, str) and spelling_key(cell) in gaps

    def _gap(self, cell: str) -> list[str]:
        if cell.strip() or self._blank == "missing":
            raise NoAnswer("the answer is missing")
        if self._blank == "refuse":
            raise BadCell("a blank could mean nothing found or no answer; set blank to none or missing")
        return []

    def _label(self, text: str) -> str:
        if (key := spelling_key(text)) in self._labels:
            return self._labels[key]
        shown = repr(text.strip()) if len(text) <= MAX_QUOTED_CHARS else f"of {len(text)} characters"
        raise BadCell(f"unknown label {shown}; {suggest(text.strip()[:100], self._labels.values())}")

    def _choice(self, cell: Cell) -> str:
        key = spelling_key(str(cell))
        if key in NO_ANSWER and key not in self._labels:
            raise NoAnswer("the label is missing")
        return self._label(str(cell))

    def _checklist(self, cell: Cell, task: ChecklistTask) -> list[str]:
        if isinstance(cell, list):
            names = cell
        elif not cell.strip() and self._written_as_lists:
            raise BadCell("the cell is blank, while others hold lists; write [] if no label applies")
        elif spelling_key(cell) in {"", "none"} - self._labels.keys():
            names = []
        elif cell.lstrip().startswith("["):
            names = _parse_list(cell)
        else:
            names = [name for part in cell.split(task.separator) for name in self._split_commas(part)]
        present = {self._label(str(name)) for name in names if str(name).strip()}
        return [label for label in task.labels if label in present]

    def _split_commas(self, text: str) -> list[str]:
        return [text] if spelling_key(text) in self._labels else re.split(r"[,|\n]", text)


def _parse_list(text: str) -> list[Any]:
    """A Python or JSON list."""
    try:
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(text.strip().replace("\\/", "/"))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        items = None
    if isinstance(items, tuple):
        items = list(items)
    # Python would join the items of a printed NumPy array, ['a' 'b'], into one.
    if not isinstance(items, list) or (len(items) == 1 and re.search(r"""['"]\s+['"]""", text.strip()[2:-2])):
        raise BadCell("this is not a valid list; write it as ['one', 'two']")
    # JSON spells an emoji as two escapes, which Python leaves apart.
    return [
        item.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(item, str) else item
        for item in items
    ]


def _phrases(cell: Cell, task: SpansTask) -> list[str]:
    if isinstance(cell, list):
        phrases = cell
    elif any(form.match(cell.strip()) for form in (LIST_OF_QUOTED, LIST_OF_UNQUOTED, LIST_OF_OFFSETS)):
        phrases = _parse_list(cell)
    elif spelling_key(cell) in {*NO_ANSWER, "-"} - {"", "none", spelling_key(task.none_word)}:
        raise BadCell(
            f"{cell.strip()!r} could mean no evidence or not annotated; for the first, write {task.none_word}"
        )
    else:
        if task.preamble_end:
            cell = re.split(re.escape(task.preamble_end), cell, flags=re.IGNORECASE)[-1]
        phrases = cell.split(task.separator)
    if not all(isinstance(phrase, str) for phrase in phrases):
        raise BadCell("give the phrases as text, not as offsets or objects")
    stripped = (phrase.strip().replace("\r\n", "\n") for phrase in phrases)
    none = task.none_word.casefold()
    return [phrase for phrase in stripped if phrase and phrase.casefold() not in (none, f"{none}.")]
