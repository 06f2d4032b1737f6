"""A column of dates, however it spells them."""

import pandas as pd

from riskfold.core.errors import Refusal

_NUMBER = r"\d+(?:\.\d+)?(?:[eE]\+?\d+)?"
_YEAR_LAST = r"^(\d{1,2})([./-])(\d{1,2})\2\d{2}"
# Unix times of the years 1973 to 2286, by their unit.
_UNIX_RANGES = {"s": (1e8, 1e10), "ms": (1e11, 1e13)}


def read_dates(cells: pd.Series, key: str) -> pd.Series:
    """Times in UTC, and NaT for blank cells. A time with no zone is taken to be in UTC.

    `key` begins the message if a cell is no date, or could be two.
    """
    texts = cells.dropna().astype(str).str.strip()
    texts = texts[texts != ""]
    dates = pd.Series(pd.NaT, cells.index, dtype="datetime64[us, UTC]")
    numbers = pd.to_numeric(texts[texts.str.fullmatch(_NUMBER)])
    for unit, (low, high) in _UNIX_RANGES.items():
        times = numbers[numbers.between(low, high)].astype("int64")
        dates[times.index] = pd.to_datetime(times, unit=unit, utc=True)
    written = texts[dates[texts.index].isna()]
    dates[written.index] = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce").dt.floor("us")
    # Without a year, or with the year first, dateutil would guess.
    others = written[dates[written.index].isna()]
    others = others[others.str.match(_YEAR_LAST) | others.str.contains(r"(?i)[a-z]{3}.*\b\d{4}\b")]
    _refuse_short_year_first(others, key)
    dates[others.index] = pd.to_datetime(
        others, format="mixed", dayfirst=_is_day_first(others, key), utc=True, errors="coerce"
    ).dt.floor("us")
    if unread := int(dates[texts.index].isna().sum()):
        raise Refusal(f"{key}: {unread} cell(s) are no date. Write them as 2021-03-31, or as Unix times.")
    return dates


def _refuse_short_year_first(texts: pd.Series, key: str) -> None:
    """Refuses 21-03-04 beside 21-12-25. A corpus has fewer years than days of the month."""
    parts = texts.str.extract(r"^(\d{2})[./-](\d{1,2})[./-](\d{2})\b").dropna().astype(int)
    if parts[0].nunique() < parts[2].nunique() and parts[1].le(12).all() and parts[2].between(1, 31).all():
        raise Refusal(f"{key}: it is unclear whether the year comes first. Write dates as 2021-03-31.")


def _is_day_first(texts: pd.Series, key: str) -> bool:
    """Whether 03/04/2021 is in April. The column's other dates decide."""
    parts = texts.str.extract(_YEAR_LAST).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    day_first, month_first = bool((first > 12).any() or (parts[1] == ".").any()), bool((second > 12).any())
    if day_first == month_first and (first != second).any():
        raise Refusal(f"{key}: it is unclear whether day or month comes first. Write dates as 2021-03-31.")
    return day_first
