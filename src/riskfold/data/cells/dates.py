"""Reading a column of dates, in any common format."""

from collections.abc import Callable

import pandas as pd

from riskfold.core.codebook import GAP_WORDS
from riskfold.core.errors import Refusal

_NUMBER = r"\d+(?:\.\d+)?(?:[eE]\+?\d+)?"
# A Unix time as a spreadsheet shows and saves it: 1.61E+09 stands for any day of four months.
_ROUNDED = r"\d(?:\.\d{1,6})?[eE]\+?\d+"
_NUMERIC_DAY = r"^(\d{1,2}[./-]\d{1,2}[./-]\d{2}(?:\d{2})?)\b"
_NAMED_MONTH = r"(?i)[a-z]{3}.*\b\d{4}\b|^\d{1,2}-[a-z]{3}-\d{2}\b"
# Unix times of the years 1989 to 2033, by their unit. 2021033112 and 202103311200 are none.
_UNIX_RANGES = {"s": (6e8, 2e9), "ms": (6e11, 2e12)}


def read_dates(cells: pd.Series, key: str, days_of_column: Callable[[], set[str]] = set) -> pd.Series:
    """Return times in UTC, and NaT for blank cells. A time with no zone is taken to be in UTC.

    The index holds the posts' ids. `key` begins the message if a cell is no date, or could be two.
    If `cells` are only a part of a column, `days_of_column` gives the `numeric_days` of all of it.
    """
    texts = cells.dropna().astype(str).str.strip().str.removesuffix(" UTC")
    texts = texts[~texts.str.casefold().isin(["", *GAP_WORDS])]
    # R writes the odd round number in this way too, and loses nothing.
    if texts.str.fullmatch(_ROUNDED).mean() > 0.5:
        raise Refusal(f"{key}: the times are rounded, as in 1.61E+09. Use a copy that no spreadsheet saved.")
    dates = pd.Series(pd.NaT, cells.index, dtype="datetime64[us, UTC]")
    numbers = pd.to_numeric(texts[texts.str.fullmatch(_NUMBER)])
    for unit, (low, high) in _UNIX_RANGES.items():
        times = numbers[numbers.between(low, high)].astype("int64")
        dates[times.index] = pd.to_datetime(times, unit=unit, utc=True)
    # A bare year would be read as its January.
    written = texts[dates[texts.index].isna() & ~texts.str.fullmatch(r"\d{4}")]
    dates[written.index] = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce").dt.floor("us")
    # Without a year, or with the year first, dateutil would guess.
    others = written[dates[written.index].isna()]
    others = others[others.str.match(_NUMERIC_DAY) | others.str.contains(_NAMED_MONTH)]
    days = numeric_days(others)
    day_first = _is_day_first(days | days_of_column(), key) if days else True
    dates[others.index] = pd.to_datetime(
        others, format="mixed", dayfirst=day_first, utc=True, errors="coerce"
    ).dt.floor("us")
    if len(unread := texts.index[dates[texts.index].isna()]):
        raise Refusal(
            f"{key}: {len(unread)} cell(s) are no date, first that of the post {unread[0]!r}. "
            "Write them as 2021-03-31, or as Unix times."
        )
    return dates


def numeric_days(texts: pd.Series) -> set[str]:
    """Return the days that are written like 03/04/2021, whose order only the whole column shows."""
    return set(texts.str.extract(_NUMERIC_DAY)[0].dropna())


def _is_day_first(days: set[str], key: str) -> bool:
    """Return whether 03/04/2021 is in April."""
    texts = pd.Series(sorted(days))
    first, second, third = (part.astype(int) for _, part in texts.str.split("[./-]", expand=True).items())
    could_be_year_first = texts.str.fullmatch(r"\d\d\D\d\d?\D\d\d") & second.le(12) & third.between(1, 31)
    # A corpus has fewer years than days of the month, which tells 25/12/21 from 21/12/25.
    if (could_be_year_first.all() and first.nunique() <= third.nunique()) or first.gt(31).any():
        raise Refusal(f"{key}: it is unclear whether the year comes first. Write dates as 2021-03-31.")
    day_first = bool(first.gt(12).any() or texts.str.contains(".", regex=False).any())
    if day_first == second.gt(12).any() and (first != second).any():
        raise Refusal(f"{key}: it is unclear whether day or month comes first. Write dates as 2021-03-31.")
    return day_first
