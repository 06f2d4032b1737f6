"""A spans task's column in one file: whose spans it holds, and in which text their offsets count."""

from collections.abc import Iterator, Sequence

from riskfold.core.codebook import Codebook, SpansTask
from riskfold.data.cells.answers import Answer, CellReader
from riskfold.data.cells.evidence import EvidenceReader, needs_post, placed_in
from riskfold.data.cells.offsets import stored_text
from riskfold.data.cells.span_labels import SpanChoice
from riskfold.data.faults import Finding, name_rows
from riskfold.data.files.grid import Cell, Sheet, is_blank


class SpanColumn:
    """What holds for all cells of the column, and what reading them has found."""

    def __init__(
        self, name: str, codebook: Codebook, sheet: Sheet, index: int, posts: Sequence[str | None]
    ) -> None:
        """`index` is the column's, and `posts` are those of the sheet's rows."""
        task, unit = codebook.tasks[name], codebook.reading.offsets
        assert isinstance(task, SpansTask)
        self._name, self._index = name, index
        column = sheet.column(sheet.header[index])
        self._choice = SpanChoice(name, codebook, column)
        cells = list(map(self._choice.own_spans, column))
        self.evidence = EvidenceReader(task, list(zip(cells, posts, strict=True)), unit)
        # The index of the tool's own copy of the text, if the offsets count in that.
        self._text_index: int | None = None
        if sheet.annotated_text and sheet.has(sheet.annotated_text):
            shown = list(map(str, sheet.column(sheet.annotated_text)))
            if shown != posts and all(map(str.strip, shown)):
                of_tool = EvidenceReader(task, list(zip(cells, shown, strict=True)), unit)
                if of_tool.offsets.score >= max(1, self.evidence.offsets.score):
                    self.evidence, self._text_index = of_tool, sheet.header.index(sheet.annotated_text)
        self.problem = self._choice.problem
        if self.evidence.offsets.is_ambiguous:
            self.problem = (
                f"{name}: the offsets fit whether an emoji counts as one character or as two; set "
                "reading.offsets to characters, or to utf-16 if a tool such as doccano counted in a browser"
            )
        # The rows that may mean something else than was read without their post.
        self.unsure: list[int] = []
        self._widened: list[int] = []

    def read(self, reader: CellReader, number: int, cells: list[Cell], post: str | None) -> Answer:
        cell, widened = self._choice.own_spans(cells[self._index]), self.evidence.widened
        if post is None and self._text_index is None and needs_post(cell):
            self.unsure.append(number)
        if self._text_index is None or is_blank(cell):
            answer = reader.read(cell, post)
        else:
            answer = reader.read(cell, str(cells[self._text_index]))
            answer = placed_in(stored_text(post), answer) if post else answer
        if self.evidence.widened > widened:
            self._widened.append(number)
        return answer

    def findings(self) -> Iterator[Finding]:
        if self._choice.finding:
            yield self._choice.finding
        if self._widened:
            sentence = (
                f"{self._name}: {self.evidence.widened} span(s) cut a word, and were widened to whole words"
            )
            advice = "If a text was edited after it was annotated, other spans may be shifted too."
            yield Finding(sentence, advice=advice, place=name_rows(self._widened), for_tables=True)
