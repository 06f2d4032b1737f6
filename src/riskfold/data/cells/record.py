"""The rows of a file once their cells are read, and what a kind of file may lack."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from riskfold.core.codebook import spelling_key
from riskfold.core.errors import refuse_if_any
from riskfold.data.cells.answers import Blank
from riskfold.data.faults import DataFinding, DroppedRow, Fault, describe


def pairing_key(post: str) -> str:
    """Return a key that is equal for a post in two files, whatever its white space."""
    return " ".join(unicodedata.normalize("NFC", post).split())


def user_key(name: str) -> str:
    """Return a key that ignores a user name's letter case, and a leading `u/` or `@`."""
    return re.sub(r"^(/?u/|@)(?=.)", "", spelling_key(name))


@dataclass
class Record:
    """The values and faults of one row."""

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
        """Return its `position` or a role's value as a key for pairing, or None if it was unreadable."""
        if role == "position":
            return str(self.position)
        value = self.values.get(role)
        return {"post": pairing_key, "user": user_key}.get(role, str)(value) if value else value


@dataclass(frozen=True)
class Leniency:
    """The faults that are allowed in a kind of file, and what stands in for missing columns."""

    drop_bad_rows: bool = False
    allow_missing: bool = False
    blank: Blank | None = None
    # Roles whose cells may be blank.
    helpful: Collection[str] = ()
    # By row id: the posts of a file that has none of its own.
    posts: Mapping[str, str] = field(default_factory=dict)
    # Whether `posts` go by position, from 1, even if the file has ids.
    posts_by_position: bool = False
    # Whether the caller settles repeated ids itself, so that no annotator need be chosen.
    settles_repeats: bool = False
    # Whether a column such as `author` stands in for a missing user column.
    finds_users: bool = False
    # Whether a cell may list all of a user's posts.
    lists_posts: bool = False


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
    dropped: list[DroppedRow]
    unused: list[str]
    notes: list[str]
    findings: list[DataFinding]

    @property
    def usable(self) -> list[Record]:
        return [record for record in self.records if not record.faults]

    def refuse_problems(self, further: Sequence[str] = (), repeats: Sequence[Fault] = ()) -> None:
        """Refuse all that is wrong with the file in one message, with what the caller has found."""
        faults = sorted([*repeats, *self.faults], key=lambda fault: fault.row)
        problems = [*self.column_problems, *further]
        if count := len(problems) + len(faults):
            # How the file was read may be the cause.
            hints = [f"{finding.sentence}. {finding.advice}" for finding in self.findings if finding.advice]
            refuse_if_any(f"{self.path} has {count} problem(s)", [*problems, *describe(faults), *hints])
        if not self.usable:
            left_out = [
                f"{finding.sentence}. {finding.advice}".strip()
                for finding in self.findings
                if finding.for_tables
            ]
            causes = [*map(str, self.dropped), *left_out] or ["there is nothing under the header"]
            refuse_if_any(f"{self.path} has no usable row", causes)
