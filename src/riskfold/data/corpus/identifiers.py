"""What an export can hold in place of a column's real content: rounded ids, or the addresses of posts."""

import re
from collections.abc import Sequence

# A spreadsheet writes a number of 12 digits or more so. R also writes 100000 as 1e+05, and loses nothing.
SCIENTIFIC = re.compile(r"(?:^|\+)-?\d(?:[.,]\d+)?e\+(?:1[1-9]|[2-9]\d+|1\d\d)(?:\+|$)", re.IGNORECASE)
# A spreadsheet keeps this many digits of a number, and makes zeros of the rest.
KEPT_DIGITS = 15
# Fewer long ids can all end in zeros by chance.
MIN_LOST_DIGITS = 6
ADDRESS = re.compile(
    r"(?:\.{0,2}/|[a-z][a-z0-9+-]*://|[a-z]:\\)\S{4,}|\S+\.(?:txt|json|html?)", re.IGNORECASE
)


def rounded_ids_problem(column: str, ids: Sequence[str]) -> str | None:
    """Return the problem, if these ids were rounded: two can then be one, and one can be two."""
    return _rounded(column) if any(map(SCIENTIFIC.search, set(ids))) else None


def rounded_users_problem(column: str, users: Sequence[str]) -> str | None:
    """Also where long numbers all end in zeros. A post's id may, as a time in nanoseconds does."""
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
