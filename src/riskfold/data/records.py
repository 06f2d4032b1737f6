"""Each row of a sheet as values by role, with its faults."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from riskfold.core.codebook import Codebook, SpansTask
from riskfold.core.errors import refuse_if_any
from riskfold.core.formulas import unguard
from riskfold.data.cells import Blank, CellReader, ValueMap
from riskfold.data.columns import ColumnPlaces, find_columns, quotable
from riskfold.data.evidence import needs_post
from riskfold.data.faults import BadCell, Fault, NoAnswer, describe, name_rows
from riskfold.data.offsets import stored_text
from riskfold.data.shapes import TOO_LONG, RowShapes
from riskfold.data.sheets import Cell, Sheet, Spellings, is_blank


@dataclass(frozen=True)
class Leniency:
    """What a kind of file may lack."""

    drop_bad_rows: bool = False
    allow_missing: bool = False
    blank: Blank | None = None
    # Roles whose cells may be blank.
    helpful: Collection[str] = ()
    # By row id: the posts of a file that has none of its own.
    posts: Mapping[str, str] = field(default_factory=dict)
    # Whether `posts` go by position, from 1, even if the file has ids.
    posts_by_position: bool = False


def pairing_key(post: str) -> str:
    """A text that is equal for copies of a post in two files, whatever their white space."""
    return " ".join(unicodedata.normalize("NFC", post).split())


@dataclass
class Record:
    """One row of a file, read."""

    # As a spreadsheet program shows it.
    number: int
    # Among the rows that are not empty, from 1.
    position: int
    # By role. In a file without ids, `row_id` is the position.
    values: dict[str, Any]
    # The post as written, which offsets count in.
    text: str | None = None
    faults: list[Fault] = field(default_factory=list)

    def key(self, role: str) -> str | None:
        """What pairs it with other rows, by `row_id`, `post` or `position`. None if that was unreadable."""
        if role == "position":
            return str(self.position)
        value = self.values.get(role)
        return pairing_key(value) if value and role == "post" else value


@dataclass(frozen=True)
class Records:
    """Every row of a file, good or bad, before repeats are looked for."""

    path: Path
    # Those that have a column, each with its name.
    roles: dict[str, str]
    records: list[Record]
    column_problems: list[str]
    # Those of the rows that cannot be dropped.
    faults: list[Fault]
    dropped: list[str]
    unused: list[str]
    notes: list[str]

    @property
    def usable(self) -> list[Record]:
        return [record for record in self.records if not record.faults]

    def refuse_problems(self, further: Sequence[str] = (), repeats: Sequence[Fault] = ()) -> None:
        """Refuses all that is wrong with the file in one message, with what the caller has found."""
        faults = sorted([*repeats, *self.faults], key=lambda fault: fault.row)
        problems = [*self.column_problems, *further]
        refuse_if_any(
            f"{self.path} has {len(problems) + len(faults)} problem(s)", problems + describe(faults)
        )
        if not self.usable:
            refuse_if_any(
                f"{self.path} has no usable row", self.dropped or ["there is nothing under the header"]
            )


class _RowReader:
    def __init__(
        self,
        sheet: Sheet,
        places: ColumnPlaces,
        codebook: Codebook,
        leniency: Leniency,
        value_maps: Mapping[str, ValueMap],
    ) -> None:
        self._value_maps = value_maps
        self._header, self._places, self._leniency = sheet.header, places, leniency
        self._shapes = RowShapes(sheet, places, codebook)
        self._spans = {role for role, task in codebook.tasks.items() if isinstance(task, SpansTask)}
        self._without_value = sheet.without_value
        self._indices = indices = {role: [index] for role, index in places.columns.items()}
        indices |= {role: list(labels.values()) for role, labels in places.ticks.items()}
        self._readers = {
            role: CellReader(
                codebook.tasks[role],
                (cells[index] for _, cells in sheet.rows for index in columns if index < len(cells)),
                leniency.blank,
            )
            for role, columns in indices.items()
            if role in codebook.tasks
        }
        # The id and the post come first, since evidence is read against its post.
        self.roles = sorted(
            indices, key=lambda role: list(codebook.tasks).index(role) if role in self._readers else -1
        )
        self.unsure: list[int] = []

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
            ticks = {label: cells[index] for label, index in self._places.ticks[role].items()}
            return self._readers[role].read_ticks(ticks)
        cell = cells[self._places.columns[role]]
        if role not in self._readers:
            text = _text(role, cell)
            if role == "post":
                record.text = str(cell)
            return unguard(text) if role == "row_id" else text
        if role in self._value_maps:
            return self._value_maps[role].read(cell)
        key = record.key("position" if self._leniency.posts_by_position else "row_id")
        post = record.text or self._leniency.posts.get(key or "")
        if post is None and role in self._spans and needs_post(cell):
            self.unsure.append(number)
        return self._readers[role].read(cell, post)


def _text(role: str, cell: Cell) -> str:
    if isinstance(cell, list):
        raise BadCell("expected text, found a list or an object")
    if is_blank(cell):
        raise BadCell(f"the {role} is empty; fill it in, or remove the row")
    return stored_text(cell)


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
        refuse_if_any(f"{sheet.path} does not have the expected columns", places.problems or [expected])
    reader = _RowReader(sheet, places, codebook, leniency, value_maps or {})
    records = [reader.read(number, cells, position) for position, (number, cells) in enumerate(sheet.rows, 1)]
    faults, dropped = [], []
    for record in records:
        if record.faults and leniency.drop_bad_rows and record.faults[0].text != TOO_LONG:
            dropped.append("; ".join(map(str, record.faults)))
        else:
            faults += record.faults
    unused = quotable(name for index, name in enumerate(sheet.header) if index not in places.used)
    notes = []
    if reader.unsure:
        notes.append(
            f"{sheet.path}, {name_rows(reader.unsure)}: with no post to compare, evidence with a line break "
            "or two numbers was read as one phrase. If it is not, add a post column, or write it as a list."
        )
    roles = {role: reader.column_name(role) for role in reader.roles}
    return Records(sheet.path, roles, records, places.problems, faults, dropped, unused, notes)
