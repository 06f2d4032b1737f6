"""Dates as people and programs write them."""

import pandas as pd
import pytest

from riskfold.core.errors import Refusal
from riskfold.data.cells.dates import read_dates


def days(*cells):
    return read_dates(pd.Series(cells, dtype=object), "key").dt.strftime("%Y-%m-%d").fillna("").tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ("2021-03-04", "2021-12-25 10:30:00"),
        ("2021-03-03T23:30:00-02:00", "2021-12-25T00:00:00Z"),
        ("2021/03/04", "20211225"),
        ("1614816000", "1640390400.0"),
        ("1614816000000", "1.6403904e12"),
        ("04/03/2021", "25/12/2021"),
        ("3/4/21", "12/25/21 10:30"),
        ("04.03.2021", "25.12.2021"),
        ("March 4, 2021", " 25 Dec 2021 "),
        ("4-Mar-21", "25-Dec-21"),
        ("04/03/21", "25/12/21"),
        ("2021-03-04 23:00:00 UTC", "2021-12-25 00:00:00.5 UTC"),
        ("1.614816e+09", "1640390400"),
    ],
)
def test_each_spelling_gives_the_same_days(cells):
    assert days(*cells, None, " ", "NA") == ["2021-03-04", "2021-12-25", "", "", ""]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("03/04/2021", "05/06/2021"), "day or month"),
        (("25/12/2021", "12/25/2021"), "day or month"),
        (("21-03-04", "21-12-25"), "year comes first"),
        (("2021-03-04", "March", "44259", "2021-13-01"), "3 cell.* the post 1"),
        (("21-03-25", "21-03-25"), "year comes first"),
        (("99-03-04", "98-03-04"), "year comes first"),
        (("2021", "2021033112", "202103311200"), "3 cell"),
        (("1.61E+09", "1.64039E+09"), "rounded"),
    ],
)
def test_what_would_be_a_guess_is_refused(cells, message):
    with pytest.raises(Refusal, match=message):
        days(*cells)
