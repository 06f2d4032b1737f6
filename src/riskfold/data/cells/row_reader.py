"""Each row of a sheet as values by role, with its faults."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from riskfold.core.codebook import NOT_ANNOTATED, Codebook, LabelledTask, SpansTask, spelling_key
from riskfold.core.errors import refuse_if_any
from riskfold.core.formulas import unguard
from riskfold.data.cells.answers import TICKS, CellReader, ValueMap, multi_hot_names
from riskfold.data.cells.offsets import stored_text
from riskfold.data.cells.record import Leniency, Record, Records
from riskfold.data.cells.span_column import SpanColumn
from riskfold.data.cells.table_checks import (
    TOO_LONG,
    RowShapes,
    content_problems,
)
from riskfold.data.cells.votes import chosen_rows, placing_spans, post_positions, vote
from riskfold.data.columns import ColumnPlaces, columns_named, find_columns, quotable, usual_user_column
from riskfold.data.faults import BadCell, Fault, Finding, NoAnswer, name_rows
from riskfold.data.files.grid import Cell, Sheet, Spellings, is_blank
from riskfold.data.tools.reddit import is_placeholder


class _RowReader:
    def __init__(
        self,
        sheet: Sheet,
        positions: Sequence[int],
        places: ColumnPlaces,
        codebook: Codebook,
        leniency: Leniency,
        value_maps: Mapping[str, ValueMap],
    ) -> None:
        self._value_maps = value_maps
        self._header, self._places, self._leniency = sheet.header, places, leniency
        self._shapes = RowShapes(sheet, places, codebook)
        self._without_value = sheet.without_value
        self._indices = indices = {role: [index] for role, index in places.columns.items()}
        indices |= {role: list(labels.values()) for role, labels in places.ticks.items()}
        self._value_labels = {
            index: names
            for role, columns in indices.items()
            for index in columns
            if (
                names := self._names_of_codes(role, sheet.value_labels.get(sheet.header[index], {}), codebook)
            )
        }
        self._readers: dict[str, CellReader] = {}
        self.span_columns: dict[str, SpanColumn] = {}
        for role in filter(codebook.tasks.__contains__, indices):
            file_order = self._take_multi_hot_names(sheet, indices[role][0])
            column = [
                self._cell(cells, index)
                for _, cells in sheet.rows
                for index in indices[role]
                if index < len(cells)
            ]
            evidence = None
            if isinstance(codebook.tasks[role], SpansTask):
                posts = self._posts(sheet, positions)
                self.span_columns[role] = SpanColumn(role, codebook, sheet, indices[role][0], posts)
                evidence = self.span_columns[role].evidence
            self._readers[role] = CellReader(role, codebook, column, leniency.blank, file_order, evidence)
        of_columns: list[CellReader | SpanColumn] = [
            *(reader for role, reader in self._readers.items() if role not in value_maps),
            *self.span_columns.values(),
        ]
        self.problems = [one.problem for one in of_columns if one.problem]
        # The id and the post come first, since evidence is read against its post.
        self.roles = sorted(
            indices, key=lambda role: list(codebook.tasks).index(role) if role in self._readers else -1
        )

    def _posts(self, sheet: Sheet, positions: Sequence[int]) -> list[str | None]:
        """Each row's post as it is written: in this file, or else in the one that it is read against."""
        columns = {role: sheet.column(sheet.header[index]) for role, index in self._places.columns.items()}
        keys = list(map(str, positions))
        if "row_id" in columns and not self._leniency.posts_by_position:
            keys = [unguard(stored_text(str(cell))) for cell in columns["row_id"]]
        of_file = columns.get("post", [""] * len(keys))
        return [
            post if isinstance(post, str) and post.strip() else self._leniency.posts.get(key)
            for post, key in zip(of_file, keys, strict=True)
        ]

    def _names_of_codes(self, role: str, names: Mapping[str, str], codebook: Codebook) -> Mapping[str, str]:
        """The file's own names for a column's codes, unless the codes themselves say more."""
        task = codebook.tasks.get(role)
        keys = set(map(spelling_key, names.values())) - {NOT_ANNOTATED}
        if role in self._value_maps:
            return {} if names.keys() & self._value_maps[role].labels.keys() else names
        if role in self._places.ticks:
            return {code: name for code, name in names.items() if spelling_key(name) in TICKS}
        if not isinstance(task, LabelledTask):
            return names
        labels = set(map(spelling_key, task.labels))
        if keys & labels or not names.keys() & {*labels, *codebook.codes(role)}:
            return names
        return {code: name for code, name in names.items() if name == NOT_ANNOTATED}

    def _take_multi_hot_names(self, sheet: Sheet, index: int) -> list[str]:
        """The column's names, if they name the places in its lists. They then name no codes."""
        if not (names := self._value_labels.get(index)):
            return []
        if order := multi_hot_names(names, sheet.column(sheet.header[index])):
            del self._value_labels[index]
        return order

    def _cell(self, cells: list[Cell], index: int) -> Cell:
        cell = cells[index]
        if not (names := self._value_labels.get(index)):
            return cell
        if isinstance(cell, list):
            return [names.get(str(code), code) for code in cell]
        return names.get(spelling_key(cell), cell)

    def read(self, number: int, cells: list[Cell], position: int) -> Record:
        if misshapen := self._shapes.fault(number, cells):
            return Record(number, position, {"row_id": None}, faults=[Fault(number, None, misshapen)])
        record = Record(number, position, {"row_id": str(position)})
        for role in self.roles:
            try:
                record.values[role] = self._value(role, cells, record)
            except BadCell as fault:
                record.values[role] = None
                excused = (
                    self._leniency.allow_missing and isinstance(fault, NoAnswer) and role in self._readers
                )
                if not excused and role not in self._leniency.helpful:
                    record.faults.append(Fault(number, self.column_name(role), str(fault)))
        return record

    def column_name(self, role: str) -> str:
        return self._header[self._places.columns[role]].strip() if role in self._places.columns else role

    def _value(self, role: str, cells: list[Cell], record: Record) -> Any:
        number = record.number
        if self._without_value and any(
            (number, index) in self._without_value for index in self._indices[role]
        ):
            raise NoAnswer(
                "a formula with no value; if it is text, format the cell as text and enter it again"
            )
        if role in self._places.ticks:
            ticks = {label: self._cell(cells, index) for label, index in self._places.ticks[role].items()}
            return self._readers[role].read_ticks(ticks)
        cell = self._cell(cells, self._places.columns[role])
        if role not in self._readers:
            text = _text(role, cell)
            if role == "post":
                record.text = str(cell)
            # All deleted accounts have one name, but are not one writer.
            if role == "user" and is_placeholder(text):
                return None
            return unguard(text) if role == "row_id" else text
        if role in self._value_maps:
            return self._value_maps[role].read(cell)
        if role in self.span_columns:
            key = record.key("position" if self._leniency.posts_by_position else "row_id")
            post = record.text or self._leniency.posts.get(key or "")
            return self.span_columns[role].read(self._readers[role], number, cells, post)
        return self._readers[role].read(cell)


def _text(role: str, cell: Cell) -> str:
    if isinstance(cell, list):
        raise BadCell("expected text, found a list or an object; a field of one is named as in user.id")
    if is_blank(cell):
        raise BadCell(f"the {role} is empty; fill it in, or remove the row")
    return stored_text(cell)


def _with_usual_users(sheet: Sheet, places: ColumnPlaces, codebook: Codebook) -> Sheet:
    """Left unread, such a column would let one writer's posts fall on both sides of a fold."""
    taken = {*places.used, *columns_named(sheet.header, [codebook.reading.annotator_column])}
    if (index := usual_user_column(sheet.header, taken)) is None:
        return sheet
    places.columns["user"] = index
    advice = "If it names no writer, set user to null under the file's columns."
    return sheet.noting(Finding(f"The column {sheet.header[index]!r} was read as the user", advice=advice))


def read_records(
    sheet: Sheet,
    spellings: Spellings,
    required: Collection[str],
    codebook: Codebook,
    leniency: Leniency,
    value_maps: Mapping[str, ValueMap] | None = None,
) -> Records:
    """The sheet's rows with their faults. The caller must go on to `refuse_problems`."""
    places = find_columns(sheet.header, spellings, codebook, required, leniency.helpful)
    if not places.used:
        expected = f"expected one of {', '.join(repr(names[0]) for names in spellings.values())}"
        problems = [
            *(places.problems or [expected]),
            "if it has no header, name its columns under reading.header",
        ]
        refuse_if_any(f"{sheet.path} does not have the expected columns", problems)
    if leniency.finds_users and "user" in spellings and "user" not in {*places.columns, *required}:
        sheet = _with_usual_users(sheet, places, codebook)
    annotator = codebook.reading.annotator
    if leniency.settles_repeats and annotator is None and "row_id" in places.columns:
        sheet = replace(sheet, annotations=())
    wants_labels = any(role in codebook.tasks for role in spellings)
    sheet = chosen_rows(sheet, annotator, wants_labels=wants_labels)
    positions = post_positions(sheet)
    is_vote = len(set(positions)) < len(positions)
    reader = _RowReader(
        sheet, positions, places, placing_spans(codebook) if is_vote else codebook, leniency, value_maps or {}
    )
    records = [
        reader.read(number, cells, position)
        for position, (number, cells) in zip(positions, sheet.rows, strict=True)
    ]
    span_columns = reader.span_columns.values()
    findings = [*sheet.findings, *(finding for column in span_columns for finding in column.findings())]
    if is_vote:
        records, of_vote = vote(records, [one.annotator for one in sheet.annotations], codebook)
        findings += of_vote
    faults, dropped, dropped_places = [], [], []
    for record in records:
        if record.faults and leniency.drop_bad_rows and record.faults[0].text != TOO_LONG:
            dropped.append("; ".join(map(str, record.faults)))
            dropped_places.append("; ".join(fault.place for fault in record.faults))
        else:
            faults += record.faults
    unused = quotable(name for index, name in enumerate(sheet.header) if index not in places.used)
    notes = []
    if unsure := sorted({number for column in span_columns for number in column.unsure}):
        notes.append(
            f"{sheet.path}, {name_rows(unsure)}: with no post to compare, evidence with a line break "
            "or two numbers was read as one phrase. If it is not, add a post column, or write it as a list."
        )
    roles = {role: reader.column_name(role) for role in reader.roles}
    return Records(
        sheet.path,
        roles,
        records,
        [*places.problems, *reader.problems, *content_problems(sheet, places, wants_labels=wants_labels)],
        faults,
        dropped,
        dropped_places,
        unused,
        notes,
        findings,
    )
