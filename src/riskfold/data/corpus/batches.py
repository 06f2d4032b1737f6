"""Reading the posts of a file of any size, batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.data.cells.record import Leniency
from riskfold.data.columns import USUAL_USER_COLUMNS, column_spellings
from riskfold.data.corpus.read import post_columns
from riskfold.data.corpus.rows import Rows, cells_of_posts, further_role, read_rows
from riskfold.data.files.fields import with_fields
from riskfold.data.tools.exports import stream_table


def read_batches(
    path: Path,
    codebook: Codebook,
    columns: Mapping[str, str],
    size: int,
    keep: Sequence[str] = (),
    *,
    drop_bad_rows: bool = False,
) -> Iterator[Rows]:
    """Yield the posts that `read_posts` gives without labels, at most `size` at a time, in order.

    A batch's frame has `post`, and the `further_role` of each column in `keep`: as text, blank if the file
    lacks it. A bad row is refused when it is reached, and an id that two batches share at the end.
    """
    spellings, required = post_columns(codebook, [], columns)
    leniency = Leniency(drop_bad_rows=drop_bad_rows, helpful=["user"])
    ids, count = _Ids(), 0
    for sheet in stream_table(path, spellings, codebook):
        sheet = with_fields(sheet, keep)
        rows = read_rows(replace(sheet, posts_before=count), spellings, required, codebook, leniency)
        count += len(rows.frame) + len(rows.dropped)
        if rows.has_ids:
            ids.add(rows.numbers)
        headers = {further_role(name): sheet.spelling_of(name) for name in keep}
        further = {role: cells_of_posts(sheet, header, rows) for role, header in headers.items()}
        yield from _split(replace(rows, frame=rows.frame[["post"]].assign(**further)), size)
    ids.refuse_repeats(path)


def user_columns(codebook: Codebook, columns: Mapping[str, str]) -> list[str]:
    """Return the names that the user's column may have in a file of new posts, the likeliest first."""
    names = column_spellings(codebook, ["user"], columns)["user"]
    return names if "user" in columns else [*names, *USUAL_USER_COLUMNS]


def first_filled(rows: Rows, columns: Sequence[str]) -> pd.Series:
    """Take, for each post of a batch, the first of these kept cells that is not blank."""
    found = pd.Series("", rows.frame.index, dtype=object)
    for column in columns:
        found = found.where(found != "", rows.frame[further_role(column)].str.strip())
    return found


def _split(rows: Rows, size: int) -> Iterator[Rows]:
    for start in range(0, len(rows.frame), size):
        yield rows.batch(rows.frame.iloc[start : start + size], is_first=start == 0)


class _Ids:
    """The ids that a file has shown so far, in 16 bytes each: a hash, and a row number."""

    def __init__(self) -> None:
        self._hashes: list[np.ndarray] = []
        self._rows: list[np.ndarray] = []

    def add(self, numbers: Mapping[str, int]) -> None:
        self._hashes.append(pd.util.hash_array(np.array(list(numbers), dtype=object), categorize=False))
        self._rows.append(np.array(list(numbers.values())))

    def refuse_repeats(self, path: Path) -> None:
        # Within one sheet, `read_rows` has refused them.
        if len(self._hashes) < 2:
            return
        hashes = np.concatenate(self._hashes)
        ordered = np.sort(hashes)
        if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
            first, second = np.concatenate(self._rows)[hashes == repeats[0]][:2]
            raise Refusal(
                f"{path}: {len(repeats)} row(s) have the id of an earlier one, as row {second} has that of "
                f"row {first}. Give each row its own."
            )
