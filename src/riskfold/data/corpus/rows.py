"""The posts of a file as a data frame, with a column for each role."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.data.cells.answers import ValueMap
from riskfold.data.cells.record import Leniency, user_key
from riskfold.data.cells.row_reader import read_records
from riskfold.data.columns import annotator_advice, name_words
from riskfold.data.faults import MAX_QUOTED_CHARS, DataFinding, DroppedRow, Fault, name_rows
from riskfold.data.files.grid import Sheet, Spellings
from riskfold.data.tools.samples import SAMPLE_COLUMN

# Begins the role of a further column, such as a forum, a date or a split. No task's name holds a space.
FURTHER_PREFIX = "column "
# Read like a further column, but not stored: the name of the sample that a post came from.
SAMPLE_ROLE = FURTHER_PREFIX + SAMPLE_COLUMN


@dataclass(frozen=True)
class Rows:
    """The posts of one file or corpus, with what was found while they were read."""

    # Indexed by row_id, with a column per role: `user`, `post`, and each task (None if not annotated).
    frame: pd.DataFrame
    has_ids: bool
    has_users: bool
    dropped: list[DroppedRow]
    # The headers of the columns that were not read.
    unused: list[str]
    # What may have been read otherwise than it was meant.
    notes: list[str] = field(default_factory=list)
    # By row id: its row in the file, and its post as written. Neither is stored.
    numbers: dict[str, int] = field(default_factory=dict, repr=False)
    texts: dict[str, str] = field(default_factory=dict, repr=False)
    findings: list[DataFinding] = field(default_factory=list)
    # By row id: its user's name, which is not stored, and its file if there are several.
    user_names: dict[str, str] = field(default_factory=dict, repr=False)
    paths: dict[str, Path] = field(default_factory=dict, repr=False)
    # For audit.json: the counts of each file of a corpus.
    file_counts: list[dict[str, Any]] = field(default_factory=list)

    def unused_like(self, *words: str) -> str | None:
        """Return the first unused header that holds one of these words."""
        return next((name for name in self.unused if name_words(name).intersection(words)), None)

    def batch(self, frame: pd.DataFrame, is_first: bool) -> "Rows":
        """Return some of the posts. Only the first batch has what was found in them all."""
        return replace(
            self,
            frame=frame,
            numbers={row_id: self.numbers[row_id] for row_id in frame.index},
            texts={row_id: self.texts[row_id] for row_id in frame.index},
            dropped=self.dropped if is_first else [],
            findings=self.findings if is_first else [],
        )

    def name_posts(self, ids: Iterable[str]) -> str:
        """Name these posts by their rows, since ids may be user names."""
        by_file = defaultdict[Path | None, dict[int, None]](dict)
        for row_id in ids if self.numbers else ():
            by_file[self.paths.get(row_id)][self.numbers[row_id]] = None
        return "; ".join(
            name_rows(list(numbers)) + (f" of {path}" if path else "") for path, numbers in by_file.items()
        )


def read_rows(
    sheet: Sheet,
    spellings: Spellings,
    required: Collection[str],
    codebook: Codebook,
    leniency: Leniency | None = None,
    value_maps: Mapping[str, ValueMap] | None = None,
) -> Rows:
    """Read a sheet that must hold each id once, or refuse it with all its faults."""
    file = read_records(sheet, spellings, required, codebook, leniency or Leniency(), value_maps)
    numbers: dict[str, int] = {}
    repeats = []
    for record in file.records:
        row_id = record.values["row_id"]
        # Which of two rows with one id is the bad one cannot be known, so neither is ever dropped.
        if row_id and (first := numbers.setdefault(row_id, record.number)) != record.number:
            repeat = f"the id {row_id[:MAX_QUOTED_CHARS]!r} is also in row {first}; give each row its own"
            repeat += annotator_advice(sheet.header, codebook)
            repeats.append(Fault(record.number, file.roles["row_id"], repeat))
    file.refuse_problems(repeats=repeats)
    frame = pd.DataFrame([record.values for record in file.usable], dtype=object).set_index("row_id")
    texts = {record.values["row_id"]: record.text for record in file.records if record.text is not None}
    has_ids, has_users = "row_id" in file.roles, "user" in file.roles
    return Rows(
        frame, has_ids, has_users, file.dropped, file.unused, file.notes, numbers, texts, file.findings
    )


def cells_of_posts(sheet: Sheet, header: str, rows: Rows) -> list[str]:
    """Return a column's text for each of the posts that were read from this sheet."""
    by_number: dict[int, str] = {}
    for (number, _), text in zip(sheet.rows, sheet.texts(header), strict=True):
        by_number.setdefault(number, text)
    return [by_number[rows.numbers[row_id]] for row_id in rows.frame.index]


def number_users(rows: Rows) -> Rows:
    """Replace each user's name by a number. A post with no user gets a number of its own."""
    names = rows.frame["user"].dropna() if rows.has_users else pd.Series(dtype=object)
    # The spellings of one name are numbered as the first of them.
    first_spellings = {user_key(name): name for name in sorted(set(names), reverse=True)}
    first_spelling = {name: first_spellings[user_key(name)] for name in set(names)}
    numbers, known = pd.factorize(names.map(first_spelling), sort=True)
    nameless = rows.frame.index.difference(names.index)
    users = dict(zip(names.index, numbers, strict=True))
    users |= {row_id: number for number, row_id in enumerate(sorted(nameless), start=len(known))}
    frame = rows.frame.assign(user=[int(users[row_id]) for row_id in rows.frame.index])
    return replace(rows, frame=frame, user_names=names.to_dict())


def further_role(column: str) -> str:
    """Return the name that this column of the user's file has in a table of posts."""
    return FURTHER_PREFIX + column


def sample_names(posts: pd.DataFrame) -> pd.Series:
    """Return the name of the sample that each post came from, or a null if its file names none."""
    return posts.get(SAMPLE_ROLE, pd.Series(None, posts.index, object))


def is_further(role: str) -> bool:
    return role.startswith(FURTHER_PREFIX)


def further_columns(posts: pd.DataFrame) -> pd.DataFrame:
    """Return the posts' further columns, under their names in the study's config."""
    return posts[list(filter(is_further, posts))].rename(
        columns=lambda role: role.removeprefix(FURTHER_PREFIX)
    )
