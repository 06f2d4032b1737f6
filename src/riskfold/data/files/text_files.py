"""Decoding a text file, and splitting a CSV file into rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from riskfold.core.errors import Refusal
from riskfold.core.reading import Quotes

UTF8 = ("ascii", "utf-8", "utf-8-sig")
ENCODINGS = (*UTF8, "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Windows-1252 would make nonsense of these. They are too alike to be read by a guess.
OTHER_SCRIPTS = ("gb18030", "big5hkscs", "cp932", "cp949", "cp874", "cp1251", "cp1253", "cp1255", "cp1256")
SEPARATORS = [",", ";", "\t", ", ", "; "]
# How R's write.table starts a file unless it is given a separator.
SPACED_HEADER = re.compile(r'"[^"\n]*"( "[^"\n]*")+\r?\n')
# As a program quotes a cell that holds a quotation mark.
QUOTED_CELL = re.compile(r'"[^"]*(""[^"]*)+"')


def decode(path: Path, content: bytes, stated: str | None) -> str:
    """Return the file's text. The `stated` encoding holds only for a file that is not UTF-8."""
    import chardet

    found = chardet.detect(
        content, include_encodings=ENCODINGS + OTHER_SCRIPTS, max_bytes=len(content) + 1, compat_names=False
    )["encoding"]
    encoding = stated if stated and found not in UTF8 else found if found in ENCODINGS else "utf-8"
    advice = "Save it as CSV UTF-8 or xlsx, or set reading.encoding, such as to cp1252, cp1251 or gb18030."
    try:
        text = content.decode(encoding)
        # One stray byte must not garble all the rest of a UTF-8 file.
        has_utf8 = encoding == "cp1252" and not content.decode("utf-8", "ignore").isascii()
        if has_utf8 and not stated and any(map(is_garbled, lines_of(text))):
            text = content.decode("utf-8")
    except UnicodeDecodeError as error:
        line, byte = content.count(b"\n", 0, error.start) + 1, content[error.start]
        raise Refusal(
            f"{path} is not in {error.encoding}, or mixes two encodings: line {line} holds the byte "
            f"0x{byte:02X}. {advice}"
        ) from None
    if "\0" in text:
        raise Refusal(f"{path} is not text, or holds a NUL character. {advice}")
    return text


def is_garbled(text: str) -> bool:
    """Return whether the text is UTF-8 that was once opened in another encoding (mojibake)."""
    import ftfy

    return not text.isascii() and ftfy.fix_encoding(text) != text


def lines_of(text: str) -> Iterator[str]:
    """Return the lines with their ends. `splitlines` would also break at Unicode separators in a post."""
    return io.StringIO(text, newline="")


class DelimitedText:
    """A CSV file, with the separator whose rows have the best `fit`. Each call of `lines` starts it anew."""

    def __init__(
        self, path: Path, lines: Callable[[], Iterator[str]], fit: Callable[[Iterator[list[str]]], Any]
    ) -> None:
        self._path, self._lines = path, lines
        separators = [" "] if SPACED_HEADER.match(next(lines(), "")) else SEPARATORS
        self.separator = max(
            separators, key=lambda separator: fit(self._split(separator, "doubled", strict=False))
        )

    def _split(self, separator: str, quotes: Quotes, *, strict: bool = True) -> Iterator[list[str]]:
        lines = self._lines()
        if quotes == "backslash":
            # Not csv's escapechar: R escapes no other character, not even a backslash.
            lines = (line.replace('\\"', '""') for line in lines)
        spaced = len(separator) > 1
        return csv.reader(
            lines,
            delimiter=separator[0],
            skipinitialspace=spaced,
            quoting=csv.QUOTE_NONE if quotes == "none" else csv.QUOTE_MINIMAL,
            strict=strict,
        )

    def rows(self, quotes: Quotes | None) -> Iterator[list[str]]:
        count = 0
        try:
            for row in self._split(self.separator, quotes or self._quotes()):
                count += 1
                yield row
        except csv.Error as error:
            raise Refusal(
                f"{self._path}, row {count + 1}: a quotation mark is out of place ({error}). "
                "Put the whole cell in quotes, and double each quote inside it. "
                "If the file puts no cell in quotes, set reading.quotes to none."
            ) from None

    def _quotes(self) -> Quotes:
        """Return how the file writes a quotation mark. The usual way holds unless it breaks the table."""
        if not self._holds('"'):
            return "doubled"
        is_table, swallowing = self._is_table("doubled"), self._swallowing_row()
        if is_table and not swallowing:
            return "doubled"
        if not is_table and self._holds('\\"') and self._is_table("backslash"):
            return "backslash"
        if self.separator == "\t" and self._is_table("none"):
            cells = (cell for row in self._split("\t", "none") for cell in row)
            if not any(map(QUOTED_CELL.fullmatch, cells)):
                return "none"
        if swallowing:
            raise Refusal(
                f"{self._path}, row {swallowing}: a quotation mark opens a cell that runs over more lines, "
                "each of which looks like a row. Set reading.quotes to none if they are rows, or to doubled "
                "if they are one cell."
            )
        return "doubled"

    def _holds(self, text: str) -> bool:
        return any(text in line for line in self._lines())

    def _is_table(self, quotes: Quotes) -> bool:
        """Return whether no row is shorter than the one before: only a title or R's header may be short."""
        widths = (len(row) for row in self._split(self.separator, quotes) if any(map(str.strip, row)))
        try:
            return all(before <= after for before, after in pairwise(widths))
        except csv.Error:
            return False

    def _swallowing_row(self) -> int | None:
        """Return the first row whose lines each have as many cells as the whole, and so look like rows."""
        separator = self.separator[0]
        # Prose has commas, so it takes more to doubt the quotes of a file that is separated by them.
        if separator != "\t" and (self._holds(f"{separator} ") or not self._is_table("none")):
            return None
        for number, row in enumerate(self._split(self.separator, "doubled", strict=False), start=1):
            lines = [line for line in separator.join(row).split("\n") if line.strip()]
            if (
                len(lines) > 1
                and len(row) > 1
                and all(line.count(separator) == len(row) - 1 for line in lines)
            ):
                return number
        return None
