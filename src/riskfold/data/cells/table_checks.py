"""Checks for a damaged table: rows that do not fit the header, and columns that lost their content."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from riskfold.core.codebook import Codebook, SpansTask, spelling_key
from riskfold.data.columns import ColumnPlaces
from riskfold.data.files.grid import Cell, Sheet, is_blank

SUMMARY_WORD = re.compile(r"((grand |sub ?)?totals?|sum|average|mean|count)( ?:| \(.*\))?")
FIGURE = re.compile(r"[-+]?[0-9][0-9., ]*%?|=[A-Z]+\(.*\)")
TOO_LONG = "more cells than the header; put text with a separator in quotes"
# A spreadsheet writes a number of 12 digits or more so. R also writes 100000 as 1e+05, and loses nothing.
SCIENTIFIC = re.compile(r"(?:^|\+)-?\d(?:[.,]\d+)?e\+(?:1[1-9]|[2-9]\d+|1\d\d)(?:\+|$)", re.IGNORECASE)
# A spreadsheet keeps this many digits of a number, and makes zeros of the rest.
KEPT_DIGITS = 15
# Fewer long ids can all end in zeros by chance.
MIN_LOST_DIGITS = 6
ADDRESS = re.compile(
    r"(?:\.{0,2}/|[a-z][a-z0-9+-]*://|[a-z]:\\)\S{4,}|\S+\.(?:txt|json|html?)", re.IGNORECASE
)


def summary_rows(sheet: Sheet) -> set[int]:
    """Return the numbers of the last rows, as long as they hold only a word like Total, and figures."""
    numbers = set()
    for number, cells in reversed(sheet.rows if sheet.is_last else []):
        first, *others = (str(cell).strip() for cell in cells if not is_blank(cell))
        if not SUMMARY_WORD.fullmatch(spelling_key(first)) or not all(map(FIGURE.fullmatch, others)):
            break
        numbers.add(number)
    return numbers


class RowShapes:
    """The check that each row of a sheet fits its header."""

    def __init__(self, sheet: Sheet, places: ColumnPlaces, codebook: Codebook) -> None:
        self._header, self._summaries = sheet.header, summary_rows(sheet)
        self._names = {index: spelling_key(sheet.header[index]) for index in places.used}
        self._last_read = max(places.used)
        self._named = max(index for index, name in enumerate(sheet.header) if name.strip()) + 1
        # Some programs end every row with a separator, but not the header.
        widths = Counter(len(cells) for _, cells in sheet.rows)
        self._widest = max(len(sheet.header), *(width for width, _ in widths.most_common(1)), 0)
        # A valid label in the last column that is read shows that no cell before it has moved.
        self._ends_in_label = any(
            role in codebook.tasks and not isinstance(codebook.tasks[role], SpansTask)
            for role, index in places.columns.items()
            if index == self._last_read
        )

    def fault(self, number: int, cells: list[Cell]) -> str | None:
        if number in self._summaries:
            return "this looks like a row of totals; remove it"
        if not all(map(is_blank, cells[len(self._header) :])):
            return TOO_LONG
        if len(cells) > self._widest and self._last_read + 1 < self._named and not self._ends_in_label:
            return TOO_LONG
        if len(cells) <= self._last_read or (len(cells) < self._named and not self._ends_in_label):
            return (
                f"fewer cells than the header's {self._named}; keep the separators of blank cells, "
                "and put text with a line break in quotes"
            )
        if len(self._names) > 1 and all(
            spelling_key(str(cells[index])) == name for index, name in self._names.items()
        ):
            return "this repeats the header; remove it"
        return None


def rounded_ids_problem(column: str, ids: Sequence[str]) -> str | None:
    """Return the problem, if these ids were rounded: two can then be one, and one can be two."""
    return _rounded(column) if any(map(SCIENTIFIC.search, set(ids))) else None


def rounded_users_problem(column: str, users: Sequence[str]) -> str | None:
    """Return the same problem, also where long numbers all end in zeros, as only a post's id may."""
    last_digits = "".join(user[KEPT_DIGITS:] for user in set(users) if user.isdecimal())
    ends_in_zeros = len(last_digits) >= MIN_LOST_DIGITS and not last_digits.strip("0")
    return _rounded(column) if ends_in_zeros else rounded_ids_problem(column, users)


def _rounded(column: str) -> str:
    return (
        f"a spreadsheet or another program has rounded the ids in {column!r}, as in 1.23E+18; "
        "export the file again with this column as text, or name another column"
    )


def addresses_problem(column: str, posts: Sequence[str]) -> str | None:
    """Return the problem, if most posts are only paths or links, as where a tool kept the texts in files."""
    count = sum(bool(ADDRESS.fullmatch(post)) for post in posts)
    if count <= max(1, len(posts) / 2):
        return None
    return (
        f"the column {column!r} holds no texts, only the paths of files or links; "
        "put each post's text in its place, or name another column"
    )


def content_problems(sheet: Sheet, places: ColumnPlaces, *, groups_users: bool) -> list[str]:
    """Return the problems of columns that lost their content, though no single row looks bad."""
    checks: dict[str, Callable[[str, Sequence[str]], str | None]] = {"row_id": rounded_ids_problem}
    if groups_users:
        checks["user"] = rounded_users_problem
    # A file's last batch can be a few links.
    if not sheet.posts_before:
        checks["post"] = addresses_problem
    names = {role: sheet.header[index] for role, index in places.columns.items() if role in checks}
    return [problem for role, name in names.items() if (problem := checks[role](name, sheet.texts(name)))]
