"""Reading each row of a sheet as values by role, with its faults."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from riskfold.core.codebook import NOT_ANNOTATED, ChoiceTask, Codebook, LabelledTask, SpansTask, spelling_key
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
from riskfold.data.faults import BadCell, DataFinding, DroppedRow, Fault, NoAnswer, name_rows
from riskfold.data.files.grid import Cell, Sheet, Spellings, is_blank, with_code_names
from riskfold.data.tools.reddit import is_placeholder


class _RowReader:
    """The reader of one sheet's rows, with a reader for each task's column."""

    def __init__(
        self,
        sheet: Sheet,
        places: ColumnPlaces,
        codebook: Codebook,
        leniency: Leniency,
        value_maps: Mapping[str, ValueMap],
    ) -> None:
        self._sheet, self._places, self._codebook = sheet, places, codebook
        self._leniency, self._value_maps = leniency, value_maps
        self._positions, self._shapes = post_positions(sheet), RowShapes(sheet, places, codebook)
        # Per role: its column, or a checklist's 0/1 columns.
        self._indices = {role: [index] for role, index in places.columns.items()}
        self._indices |= {role: list(labels.values()) for role, labels in places.ticks.items()}
        tasks = [role for role in self._indices if role in codebook.tasks]
        self.roles = [role for role in self._indices if role not in tasks]
        self.roles += [task for task in codebook.tasks if task in tasks]

        columns = {index: sheet.column(sheet.header[index]) for index in places.used}
        code_names = {
            index: names
            for role, indices in self._indices.items()
            for index in indices
            if (names := self._code_names(role, index))
        }
        # A column's names may be those of the places in its multi-hot lists. They then name no codes.
        firsts = {self._indices[task][0] for task in tasks} & code_names.keys()
        orders = {index: multi_hot_names(code_names[index], columns[index]) for index in firsts}
        for index, names in code_names.items():
            if not orders.get(index):
                columns[index] = [with_code_names(cell, names) for cell in columns[index]]
        self._columns = columns

        self._readers: dict[str, CellReader] = {}
        self.span_columns: dict[str, SpanColumn] = {}
        for task in tasks:
            first = self._indices[task][0]
            if isinstance(codebook.tasks[task], SpansTask):
                header, posts = sheet.header[first], self._posts()
                self.span_columns[task] = SpanColumn(task, codebook, sheet, header, posts, leniency.blank)
            elif task not in value_maps:
                cells = [cell for index in self._indices[task] for cell in columns[index]]
                self._readers[task] = CellReader(task, codebook, cells, leniency.blank, orders.get(first, ()))
        self.problems = [reader.problem for reader in self._readers.values() if reader.problem]
        self.problems += [column.problem for column in self.span_columns.values() if column.problem]

    def _posts(self) -> list[str | None]:
        """Return each row's post as it is written: in this file, or in the one that it is read against."""
        columns = {role: self._columns[index] for role, index in self._places.columns.items()}
        keys = list(map(str, self._positions))
        if "row_id" in columns and not self._leniency.posts_by_position:
            keys = [unguard(stored_text(str(cell))) for cell in columns["row_id"]]
        return [
            post if isinstance(post, str) and post.strip() else self._leniency.posts.get(key)
            for post, key in zip(columns.get("post", [""] * len(keys)), keys, strict=True)
        ]

    def _code_names(self, role: str, index: int) -> Mapping[str, str]:
        """Return the file's own names for a column's codes, unless the codes themselves say more."""
        names, task = (
            self._sheet.value_labels.get(self._sheet.header[index], {}),
            self._codebook.tasks.get(role),
        )
        if role in self._value_maps:
            return {} if names.keys() & self._value_maps[role].labels.keys() else names
        if role in self._places.ticks:
            return {code: name for code, name in names.items() if spelling_key(name) in TICKS}
        if not isinstance(task, LabelledTask):
            return names
        keys = set(map(spelling_key, names.values())) - {NOT_ANNOTATED}
        labels = set(map(spelling_key, task.labels))
        if keys & labels or not names.keys() & {*labels, *self._codebook.codes(role)}:
            return names
        return {code: name for code, name in names.items() if name == NOT_ANNOTATED}

    def read(self, row: int) -> Record:
        """Return the record of the row at this index."""
        (number, cells), position = self._sheet.rows[row], self._positions[row]
        if misshapen := self._shapes.fault(number, cells):
            return Record(number, position, {"row_id": None}, faults=[Fault(number, None, misshapen)])
        record = Record(number, position, {"row_id": str(position)})
        for role in self.roles:
            try:
                record.values[role] = self._value(role, row, record)
            except BadCell as fault:
                record.values[role] = None
                is_unanswered = isinstance(fault, NoAnswer) and role in self._codebook.tasks
                if (
                    not (is_unanswered and self._leniency.allow_missing)
                    and role not in self._leniency.helpful
                ):
                    record.faults.append(Fault(number, self.column_name(role), str(fault)))
        return record

    def column_name(self, role: str) -> str:
        return (
            self._sheet.header[self._places.columns[role]].strip() if role in self._places.columns else role
        )

    def _value(self, role: str, row: int, record: Record) -> Any:
        failed = self._sheet.without_value
        if failed and any((record.number, index) in failed for index in self._indices[role]):
            raise NoAnswer(
                "a formula with no value; if it is text, format the cell as text and enter it again"
            )
        if role in self._places.ticks:
            ticks = {label: self._columns[index][row] for label, index in self._places.ticks[role].items()}
            return self._readers[role].read_ticks(ticks)
        if role in self.span_columns:
            return self.span_columns[role].read(row)
        cell = self._columns[self._places.columns[role]][row]
        if task := self._codebook.tasks.get(role):
            # A user's label may stand in only one of their rows.
            if isinstance(task, ChoiceTask) and task.unit == "user" and is_blank(cell):
                return None
            return (self._value_maps.get(role) or self._readers[role]).read(cell)
        if role == "post" and self._leniency.lists_posts and isinstance(cell, list):
            cell = json.dumps(cell, default=str)
        text = _text(role, cell)
        if role == "post":
            record.text = str(cell)
        # All deleted accounts have one name, but are not one writer.
        if role == "user" and is_placeholder(text):
            return None
        return unguard(text) if role == "row_id" else text


def _text(role: str, cell: Cell) -> str:
    if isinstance(cell, list):
        raise BadCell("expected text, found a list or an object; a field of one is named as in user.id")
    if is_blank(cell):
        raise BadCell(f"the {role} is empty; fill it in, or remove the row")
    return stored_text(cell)


def _with_usual_users(sheet: Sheet, places: ColumnPlaces, codebook: Codebook) -> Sheet:
    """Read a column such as `author` as the user, or one writer's posts would be in several folds."""
    taken = {*places.used, *columns_named(sheet.header, [codebook.reading.annotator_column])}
    if (index := usual_user_column(sheet.header, taken)) is None:
        return sheet
    places.columns["user"] = index
    advice = "If it names no writer, set user to null under the file's columns."
    return sheet.noting(
        DataFinding(f"The column {sheet.header[index]!r} was read as the user", advice=advice)
    )


def read_records(
    sheet: Sheet,
    spellings: Spellings,
    required: Collection[str],
    codebook: Codebook,
    leniency: Leniency,
    value_maps: Mapping[str, ValueMap] | None = None,
) -> Records:
    """Read every row of a sheet. The caller must go on to `Records.refuse_problems`."""
    places = find_columns(sheet.header, spellings, codebook, required, leniency.helpful)
    if not places.used:
        expected = f"expected one of {', '.join(repr(names[0]) for names in spellings.values())}"
        advice = "if it has no header, name its columns under reading.header"
        refuse_if_any(
            f"{sheet.path} does not have the expected columns", [*(places.problems or [expected]), advice]
        )
    if leniency.finds_users and "user" in spellings and "user" not in {*places.columns, *required}:
        sheet = _with_usual_users(sheet, places, codebook)
    annotator = codebook.reading.annotator
    if leniency.settles_repeats and annotator is None and "row_id" in places.columns:
        sheet = replace(sheet, annotations=())
    wants_labels = any(role in codebook.tasks for role in spellings)
    sheet = chosen_rows(sheet, annotator, wants_labels=wants_labels)
    is_vote = len({annotation.post for annotation in sheet.annotations}) < len(sheet.annotations)
    reader = _RowReader(
        sheet, places, placing_spans(codebook) if is_vote else codebook, leniency, value_maps or {}
    )
    records = list(map(reader.read, range(len(sheet.rows))))
    span_columns = reader.span_columns.values()
    findings = [*sheet.findings, *(finding for column in span_columns for finding in column.findings())]
    if is_vote:
        records, of_vote = vote(records, [annotation.annotator for annotation in sheet.annotations], codebook)
        findings += of_vote
    faults, dropped = [], []
    for record in records:
        if record.faults and leniency.drop_bad_rows and record.faults[0].text != TOO_LONG:
            dropped.append(DroppedRow(record.faults))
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
    problems = [
        *places.problems,
        *reader.problems,
        *content_problems(sheet, places, groups_users=wants_labels or leniency.lists_posts),
    ]
    return Records(sheet.path, roles, records, problems, faults, dropped, unused, notes, findings)
