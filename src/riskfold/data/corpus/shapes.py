"""Rows under a header that are no row of the table, or whose cells may stand in the wrong columns."""

import re
from collections import Counter

from riskfold.core.codebook import Codebook, SpansTask, spelling_key
from riskfold.data.columns import ColumnPlaces
from riskfold.data.files.grid import Cell, Sheet, is_blank

SUMMARY_WORD = re.compile(r"((grand |sub ?)?totals?|sum|average|mean|count)( ?:| \(.*\))?")
FIGURE = re.compile(r"[-+]?[0-9][0-9., ]*%?|=[A-Z]+\(.*\)")
TOO_LONG = "more cells than the header; put text with a separator in quotes"


def summary_rows(sheet: Sheet) -> set[int]:
    """The numbers of the last rows, as long as they hold only a word like Total, and figures."""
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
