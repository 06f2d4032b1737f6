"""A spans task's column in one file: whose spans it holds, and in which text their offsets count."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from riskfold.core.codebook import Codebook, LabelledTask, SpansTask
from riskfold.data.cells.answers import Answer, Blank, CellReader
from riskfold.data.cells.evidence import EvidenceReader, needs_post, placed_in
from riskfold.data.cells.offsets import stored_text
from riskfold.data.faults import MAX_QUOTED_CHARS, DataFinding, name_rows
from riskfold.data.files.grid import Cell, Sheet, header_key, is_blank
from riskfold.data.files.lists import listed_items

LABEL_KEYS = ("label", "labels", "type", "tag", "entity", "entity_group")


class SpanColumn:
    """The reader of a spans task's column, which also collects its warnings."""

    def __init__(
        self,
        name: str,
        codebook: Codebook,
        sheet: Sheet,
        header: str,
        posts: Sequence[str | None],
        blank: Blank | None,
    ) -> None:
        task, unit = codebook.tasks[name], codebook.reading.offsets
        assert isinstance(task, SpansTask)
        self._name, self._sheet, self._posts = name, sheet, posts
        self._choice = SpanChoice(name, codebook, sheet.column(header))
        self._cells = cells = list(map(self._choice.own_spans, sheet.column(header)))
        self._evidence = EvidenceReader(task, list(zip(cells, posts, strict=True)), unit)
        # The tool's own copy of each text, if the offsets count in that.
        self._shown: list[str] = []
        if sheet.annotated_text and sheet.has(sheet.annotated_text):
            shown = list(map(str, sheet.column(sheet.annotated_text)))
            if shown != posts and all(map(str.strip, shown)):
                of_tool = EvidenceReader(task, list(zip(cells, shown, strict=True)), unit)
                if of_tool.offsets.score >= max(1, self._evidence.offsets.score):
                    self._evidence, self._shown = of_tool, shown
        self._reader = CellReader(name, codebook, cells, blank, evidence=self._evidence)
        self.problem = self._choice.problem
        if self._evidence.offsets.is_ambiguous:
            self.problem = (
                f"{name}: the offsets fit whether an emoji counts as one character or as two; set "
                "reading.offsets to characters, or to utf-16 if a tool such as doccano counted in a browser"
            )
        # The rows that may mean something else than was read without their post.
        self.unsure: list[int] = []
        self._widened: list[int] = []

    def read(self, row: int) -> Answer:
        """Return the answer of the row at this index."""
        (number, _), cell, post = self._sheet.rows[row], self._cells[row], self._posts[row]
        widened = self._evidence.widened
        if post is None and not self._shown and needs_post(cell):
            self.unsure.append(number)
        if not self._shown or is_blank(cell):
            answer = self._reader.read(cell, post)
        else:
            answer = self._reader.read(cell, self._shown[row])
            answer = placed_in(stored_text(post), answer) if post else answer
        if self._evidence.widened > widened:
            self._widened.append(number)
        return answer

    def findings(self) -> Iterator[DataFinding]:
        if self._choice.finding:
            yield self._choice.finding
        if self._widened:
            sentence = (
                f"{self._name}: {self._evidence.widened} span(s) cut a word, and were widened to whole words"
            )
            advice = "If a text was edited after it was annotated, other spans may be shifted too."
            yield DataFinding(sentence, advice=advice, place=name_rows(self._widened), for_tables=True)


def _spans(cell: Cell) -> list[Any]:
    """Return the items of a cell that may hold labelled spans."""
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
    return Counter(label for span in _labelled_spans(column) for label in _labels(span))


def _labelled_spans(column: Iterable[Cell]) -> list[Any]:
    labelled = [span for cell in column for span in _spans(cell) if _labels(span)]
    return [] if len(labelled) > 1 and all(map(_quotes_itself, labelled)) else labelled


def _quotes_itself(span: Any) -> bool:
    """Return whether it reads as `[start, end, text]` rather than `[start, end, label]`."""
    return isinstance(span, list | tuple) and len(span[2]) == span[1] - span[0]


class SpanChoice:
    """The span labels of a column that answer a task, or the `problem` that they are not known."""

    def __init__(self, name: str, codebook: Codebook, column: Iterable[Cell]) -> None:
        labelled = _labelled_spans(column)
        counts = Counter(label for span in labelled for label in _labels(span))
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
            self.finding = DataFinding(sentence, advice=f"{key} chooses among the labels.")

    def _is_own(self, span: Any) -> bool:
        labels = set(map(header_key, _labels(span)))
        return not labels or not labels <= self._others

    def own_spans(self, cell: Cell) -> Cell:
        """Return the cell without the spans of other labels."""
        spans = _spans(cell)
        if not self._others and not isinstance(cell, list):
            return cell
        return [span for span in spans if self._is_own(span)] if spans or isinstance(cell, list) else cell


def _given_labels(name: str, codebook: Codebook) -> set[str]:
    """Return the span labels that the codebook lists for a task, or else the task's own names."""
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
