"""A sheet's rows as a frame with a column per role, or a refusal that names every fault."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from riskfold.core.codebook import Codebook, SpansTask
from riskfold.core.errors import refuse_if_any
from riskfold.core.formulas import unguard
from riskfold.data.cells import MAX_QUOTED_CHARS, Blank, CellReader
from riskfold.data.columns import ColumnPlaces, find_columns, quotable
from riskfold.data.evidence import needs_post, unix_lines
from riskfold.data.faults import BadCell, Fault, NoAnswer, describe, name_rows
from riskfold.data.shapes import TOO_LONG, RowShapes
from riskfold.data.sheets import Cell, Sheet, Spellings, is_blank


@dataclass(frozen=True)
class Rows:
    """What was read from one file."""

    # Indexed by row_id, with a column per role: `user`, `post`, and each task (None if not annotated).
    frame: pd.DataFrame
    has_ids: bool
    has_users: bool
    dropped: list[str]
    # The headers of the columns that were not read.
    unused: list[str]
    # What may have been read otherwise than it was meant.
    notes: list[str] = field(default_factory=list)
    # By row id: its row in the file, its post as written, and its user's name. None of these is stored.
    numbers: dict[str, int] = field(default_factory=dict, repr=False)
    texts: dict[str, str] = field(default_factory=dict, repr=False)
    user_names: dict[str, str] = field(default_factory=dict, repr=False)

    def unused_like(self, *words: str) -> str | None:
        """The first unused header that holds one of these words."""
        for name in self.unused:
            if set(words) & {word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}:
                return name
        return None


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


class _RowReader:
    def __init__(self, sheet: Sheet, places: ColumnPlaces, codebook: Codebook, leniency: Leniency) -> None:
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
        self.texts: dict[str, str] = {}
        self.unsure: list[int] = []

    def read(self, number: int, cells: list[Cell], position: int) -> tuple[dict[str, Any], list[Fault]]:
        if misshapen := self._shapes.fault(number, cells):
            return {"row_id": None}, [Fault(number, None, misshapen)]
        record: dict[str, Any] = {"row_id": str(position)}
        faults = []
        for role in self.roles:
            try:
                record[role] = self._value(role, number, cells, record["row_id"])
            except BadCell as fault:
                record[role] = None
                excused = (
                    self._leniency.allow_missing and isinstance(fault, NoAnswer) and role in self._readers
                )
                if not excused and role not in self._leniency.helpful:
                    faults.append(Fault(number, self.column_name(role), str(fault)))
        return record, faults

    def column_name(self, role: str) -> str:
        return self._header[self._places.columns[role]].strip() if role in self._places.columns else role

    def _value(self, role: str, number: int, cells: list[Cell], row_id: str) -> Any:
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
                self.texts[row_id] = str(cell)
            return unguard(text) if role == "row_id" else text
        post = self.texts.get(row_id) or self._leniency.posts.get(row_id)
        if post is None and role in self._spans and needs_post(cell):
            self.unsure.append(number)
        return self._readers[role].read(cell, post)


def _text(role: str, cell: Cell) -> str:
    if isinstance(cell, list):
        raise BadCell("expected text, found a list or an object")
    if is_blank(cell):
        raise BadCell(f"the {role} is empty; fill it in, or remove the row")
    return unix_lines(cell.strip())


def read_rows(
    sheet: Sheet,
    spellings: Spellings,
    required: Collection[str],
    codebook: Codebook,
    leniency: Leniency | None = None,
) -> Rows:
    leniency = leniency or Leniency()
    places = find_columns(sheet.header, spellings, codebook, required, leniency.helpful)
    if not places.used:
        expected = f"expected one of {', '.join(repr(names[0]) for names in spellings.values())}"
        refuse_if_any(f"{sheet.path} does not have the expected columns", places.problems or [expected])
    reader = _RowReader(sheet, places, codebook, leniency)
    records, problems, dropped = [], [], []
    numbers: dict[str, int] = {}
    for position, (number, cells) in enumerate(sheet.rows, start=1):
        record, faults = reader.read(number, cells, position)
        # Which of two rows with one id is the bad one cannot be known, so neither is ever dropped.
        if record["row_id"] and (first := numbers.setdefault(record["row_id"], number)) != number:
            repeat = f"the id {record['row_id'][:MAX_QUOTED_CHARS]!r} is also in row {first}"
            problems.append(Fault(number, reader.column_name("row_id"), f"{repeat}; give each row its own"))
        if not faults:
            records.append(record)
        elif leniency.drop_bad_rows and faults[0].text != TOO_LONG:
            dropped.append("; ".join(map(str, faults)))
        else:
            problems += faults
    count = len(places.problems) + len(problems)
    refuse_if_any(f"{sheet.path} has {count} problem(s)", places.problems + describe(problems))
    if not records:
        refuse_if_any(f"{sheet.path} has no usable row", dropped or ["there is nothing under the header"])
    frame = pd.DataFrame(records, dtype=object).set_index("row_id")
    unused = quotable(name for index, name in enumerate(sheet.header) if index not in places.used)
    notes = []
    if reader.unsure:
        notes.append(
            f"{sheet.path}, {name_rows(reader.unsure)}: with no post to compare, evidence with a line break "
            "or two numbers was read as one phrase. If it is not, add a post column, or write it as a list."
        )
    has_ids, has_users = "row_id" in places.columns, "user" in places.columns
    return Rows(frame, has_ids, has_users, dropped, unused, notes, numbers, reader.texts)
