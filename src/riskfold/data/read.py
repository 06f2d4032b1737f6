"""Posts, labels and answers from a user's file, through the codebook's column names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.codebook import Codebook, spelling_key
from riskfold.core.errors import Refusal, refuse_if_any, suggest
from riskfold.data.cells import MAX_QUOTED_CHARS, BadCell, Blank, CellReader, NoAnswer
from riskfold.data.sheets import Cell, Sheet, read_sheet


@dataclass(frozen=True)
class Rows:
    """What was read from one file."""

    # Indexed by row_id, with a column per role: `user`, `post`, and each task.
    frame: pd.DataFrame
    has_ids: bool
    has_users: bool
    dropped: list[str]
    # The headers of the columns that were not read.
    unused: list[str]

    def unused_like(self, *words: str) -> str | None:
        """The first unused header that holds one of these words."""
        for name in self.unused:
            if set(words) & {word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}:
                return name
        return None


def read_posts(
    path: Path,
    codebook: Codebook,
    tasks: Collection[str],
    columns: Mapping[str, str] | None = None,
    *,
    drop_bad_rows: bool = False,
) -> Rows:
    """Posts with their labels for `tasks`. Users become numbers, so that no name reaches a result."""
    columns = {
        role: name for role, name in (columns or {}).items() if role in tasks or role not in codebook.tasks
    }
    spellings = column_spellings(codebook, ["row_id", "user", "post", *tasks], columns)
    rows = read_rows(path, spellings, ["post", *tasks, *columns], codebook, drop_bad_rows=drop_bad_rows)
    names = rows.frame["user"] if rows.has_users else rows.frame.index
    rows.frame["user"] = pd.factorize(names, sort=True)[0]
    return rows


def read_answers(
    path: Path, codebook: Codebook, columns: Mapping[str, str] | None = None, *, allow_missing: bool
) -> Rows:
    """Whichever tasks the file answers. A choice with no answer reads as None, if that is allowed."""
    columns = columns or {}
    spellings = column_spellings(codebook, ["row_id", *codebook.tasks], columns)
    required = [role for role in columns if role in spellings]
    rows = read_rows(path, spellings, required, codebook, allow_missing=allow_missing)
    if rows.frame.columns.empty:
        expected = ", ".join(repr(spellings[task][0]) for task in codebook.tasks)
        raise Refusal(f"{path} has no column for any task; expected one of {expected}.")
    return rows


def read_columns(
    path: Path, codebook: Codebook, columns: Mapping[str, str] | None, names: Sequence[str]
) -> pd.DataFrame:
    """Any columns as text, under the ids that `read_answers` gives. A name is a header, or the role `user`."""
    columns = columns or {}
    known = column_spellings(codebook, ["row_id", "user", *codebook.tasks], columns)
    ids = read_answers(path, codebook, columns, allow_missing=True).frame.index
    sheet = read_sheet(path, {role: known[role] for role in known if role != "user"})
    spellings = {name: known["user"] if name == "user" else [name] for name in names}
    found = _find_columns(path, sheet, spellings, [])
    if absent := [name for name in names if name not in found and (name != "user" or name in columns)]:
        headers = ", ".join(repr(name) for name in sheet.header if 0 < len(name) <= MAX_QUOTED_CHARS)
        raise Refusal(f"{path} has no column {spellings[absent[0]][0]!r}; its columns are {headers}.")
    texts = {name: [str(cells[index]).strip() for _, cells in sheet.rows] for name, index in found.items()}
    return pd.DataFrame(texts, index=ids, dtype=object)


def column_spellings(
    codebook: Codebook, roles: list[str], columns: Mapping[str, str]
) -> dict[str, list[str]]:
    known = {role: [name, role] for role, name in codebook.columns}
    for role, task in codebook.tasks.items():
        known[role] = [name for name in (task.column, task.submission_column, role) if name]
    refuse_if_any(
        "The column mapping is not valid",
        [f"{role!r} is no role; {suggest(role, known)}" for role in columns if role not in known],
    )
    return {role: [columns[role]] if role in columns else known[role] for role in roles}


def _header_key(name: str) -> str:
    return spelling_key(name.replace("_", " ").replace("-", " "))


def _find_columns(
    path: Path, sheet: Sheet, spellings: Mapping[str, list[str]], required: Collection[str]
) -> dict[str, int]:
    found, problems = {}, []
    for role, names in spellings.items():
        keys = set(map(_header_key, names))
        matches = [index for index, name in enumerate(sheet.header) if _header_key(name) in keys]
        if len(matches) == 1:
            found[role] = matches[0]
        elif matches:
            twins = " and ".join(repr(sheet.header[index]) for index in matches)
            problems.append(f"the columns {twins} could both be {role}; remove one, or map {role} to one")
        elif role in required:
            present = [name for name in sheet.header if 0 < len(name) <= MAX_QUOTED_CHARS]
            problems.append(f"no column {names[0]!r} for {role}; {suggest(names[0], present)}")
    refuse_if_any(f"{path} does not have the expected columns", problems)
    return found


def read_rows(
    path: Path,
    spellings: Mapping[str, list[str]],
    required: Collection[str],
    codebook: Codebook,
    *,
    drop_bad_rows: bool = False,
    allow_missing: bool = False,
    blank: Blank | None = None,
) -> Rows:
    sheet = read_sheet(path, spellings)
    found = _find_columns(path, sheet, spellings, required)
    readers = {
        role: CellReader(codebook.tasks[role], [cells[index] for _, cells in sheet.rows], blank)
        for role, index in found.items()
        if role in codebook.tasks
    }
    records: list[dict[str, Any]] = []
    problems: list[str] = []
    dropped: list[str] = []
    first_row: dict[str, int] = {}
    for position, (number, cells) in enumerate(sheet.rows, start=1):
        record: dict[str, Any] = {"row_id": str(position)}
        faults = []
        if any(str(cell).strip() for cell in cells[len(sheet.header) :]):
            problems.append(f"row {number}: more cells than the header; put text with a separator in quotes")
            continue
        for role, index in found.items():
            try:
                record[role] = (
                    readers[role].read(cells[index]) if role in readers else _text(role, cells[index])
                )
            except BadCell as fault:
                record[role] = None
                if not (allow_missing and isinstance(fault, NoAnswer)):
                    faults.append(f"row {number}, column {sheet.header[index].strip()!r}: {fault}")
        # Which of two rows with one id is the bad one cannot be known, so neither is ever dropped.
        if record["row_id"] and (first := first_row.setdefault(record["row_id"], number)) != number:
            problems.append(
                f"row {number}: the id {record['row_id'][:MAX_QUOTED_CHARS]!r} is also in row {first}"
            )
        if not faults:
            records.append(record)
        elif drop_bad_rows:
            dropped.append("; ".join(faults))
        else:
            problems += faults
    refuse_if_any(f"{path} has {len(problems)} problem(s)", problems)
    if not records:
        refuse_if_any(f"{path} has no usable row", dropped or ["there is nothing under the header"])
    frame = pd.DataFrame(records, dtype=object).set_index("row_id")
    others = (name for index, name in enumerate(sheet.header) if index not in found.values())
    unused = [name for name in others if len(name) <= MAX_QUOTED_CHARS]
    return Rows(frame, "row_id" in found, "user" in found, dropped, unused)


def _text(role: str, cell: Cell) -> str:
    if isinstance(cell, list):
        raise BadCell("expected text, found a list")
    if not cell.strip():
        raise BadCell(f"the {role} is empty")
    # A file saved on Windows holds the same posts, and must not retrain anything.
    return cell.strip().replace("\r\n", "\n").replace("\r", "\n")
