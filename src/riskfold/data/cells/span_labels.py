"""Which spans of a column answer a task, where a tool has given each span a label."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from riskfold.core.codebook import Codebook, LabelledTask, SpansTask
from riskfold.data.faults import MAX_QUOTED_CHARS, Finding
from riskfold.data.files.grid import Cell, header_key
from riskfold.data.files.lists import listed_items

LABEL_KEYS = ("label", "labels", "type", "tag", "entity", "entity_group")


def _spans(cell: Cell) -> list[Any]:
    """The items of a cell that may hold labelled spans."""
    if isinstance(cell, str) and not any(bracket in cell.strip()[1:] for bracket in "[({:"):
        return []
    match listed_items(cell):
        # Hugging Face's `Sequence` of objects is one object of lists.
        case [dict(columns)] if isinstance(columns.get("start"), list):
            lists = {key: values for key, values in columns.items() if isinstance(values, list)}
            return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=False)]
        case items:
            return items


def _labels(span: Any) -> list[str]:
    match span:
        case {"value": dict(inner)}:
            return _labels(inner)
        case dict():
            given: Any = next((span[key] for key in LABEL_KEYS if span.get(key) not in (None, "")), [])
            return list(map(str, given)) if isinstance(given, list) else [str(given)]
        case [int(), int(), str(label)]:
            return [label]
    return []


def count_span_labels(column: Iterable[Cell]) -> Counter[str]:
    """Return how many spans of a column have each label."""
    return _count_labels(_labelled_spans(column))


def _count_labels(spans: Iterable[Any]) -> Counter[str]:
    return Counter(label for span in spans for label in _labels(span))


def _labelled_spans(column: Iterable[Cell]) -> list[Any]:
    labelled = [span for cell in column for span in _spans(cell) if _labels(span)]
    return [] if len(labelled) > 1 and all(map(_quotes_itself, labelled)) else labelled


def _quotes_itself(span: Any) -> bool:
    """Whether it reads as `[start, end, text]` rather than `[start, end, label]`."""
    return isinstance(span, list | tuple) and len(span[2]) == span[1] - span[0]


class SpanChoice:
    """The labels of one column whose spans answer a task, or the `problem` that they are not known."""

    def __init__(self, name: str, codebook: Codebook, column: Iterable[Cell]) -> None:
        labelled = _labelled_spans(column)
        counts = _count_labels(labelled)
        found = set(map(header_key, counts))
        self._others = found - _own_labels(name, codebook, found)
        self.problem, self.finding = None, None
        shown = ", ".join(
            repr(label) for label, _ in counts.most_common(20) if len(label) <= MAX_QUOTED_CHARS
        )
        key = f"reading.span_labels.{name}"
        if found and found == self._others and not found <= _labels_of_all_tasks(codebook, but=name):
            self.problem = f"the spans have the labels {shown}; list those that answer {name} under {key}"
        elif left_out := sum(not self._is_own(span) for span in labelled):
            sentence = f"{name}: {left_out} span(s) have another label, and were left out"
            self.finding = Finding(sentence, advice=f"{key} chooses among the labels.")

    def _is_own(self, span: Any) -> bool:
        labels = set(map(header_key, _labels(span)))
        return not labels or not labels <= self._others

    def own_spans(self, cell: Cell) -> Cell:
        """The cell without the spans of other labels."""
        spans = _spans(cell)
        if not self._others and not isinstance(cell, list):
            return cell
        return [span for span in spans if self._is_own(span)] if spans or isinstance(cell, list) else cell


def _given_labels(name: str, codebook: Codebook) -> set[str]:
    """The labels that the codebook gives a task's spans: those that it lists, or the task's own names."""
    task = codebook.tasks[name]
    return set(map(header_key, codebook.reading.span_labels.get(name) or [name, task.column or name]))


def _labels_of_all_tasks(codebook: Codebook, but: str) -> set[str]:
    others = (name for name, task in codebook.tasks.items() if isinstance(task, SpansTask) and name != but)
    return {label for name in others for label in _given_labels(name, codebook)}


def _own_labels(name: str, codebook: Codebook, found: set[str]) -> set[str]:
    given = _given_labels(name, codebook)
    if given & found or name in codebook.reading.span_labels:
        return given
    free = found - _labels_of_all_tasks(codebook, but=name)
    task = codebook.tasks[name]
    explained = codebook.tasks.get(task.explains or "") if isinstance(task, SpansTask) else None
    # Evidence for a level is often marked with that level.
    levels = set(map(header_key, explained.labels)) if isinstance(explained, LabelledTask) else set()
    return free if len(free) == 1 or free <= levels else set()
