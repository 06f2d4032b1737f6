"""A file's bytes as text, and the rows of a CSV file."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import charset_normalizer

from riskfold.core.errors import Refusal
from riskfold.core.reading import Quotes

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# UTF-8 for an accent, a curly quote, an emoji or two letters of another script. Windows-1252 reads any bytes.
UTF8_BYTES = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|\xef\xbb\xbf|\xf0\x9f[\x80-\xbf]{2}"
    rb"|(?:[\xc4-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){2}"
)
# No Western language has whole words without an ASCII letter, but the older encodings of other scripts do.
NOT_ASCII = re.compile(rb"[\x80-\xff]{5,}")
MAX_SHARE_NOT_ASCII = 0.05
SEPARATORS = [",", ";", "\t", ", ", "; "]
# How R's write.table starts a file unless it is given a separator.
SPACED_HEADER = re.compile(r'"[^"\n]*"( "[^"\n]*")+\r?\n')
# As a program quotes a cell that holds a quotation mark.
QUOTED_CELL = re.compile(r'"[^"]*(""[^"]*)+"')


def decode(path: Path, content: bytes, encoding: str | None) -> str:
    """The text. `encoding` holds only for a file that is not UTF-8."""
    # The library's sense of noise is not used: it rejects a wall of emoji, and can garble a lone "€".
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda one: ENCODINGS.index(one.encoding), default=None)
    if encoding and (match is None or match.encoding != "utf_8"):
        return content.decode(encoding)
    if b"\0" not in content and (match is None or match.encoding != "utf_8"):
        _refuse_other_encodings(path, content)
    if match is None or "\0" in str(match):
        raise Refusal(
            f"{path} is not text in one of UTF-8, UTF-16 and Windows-1252, or holds a NUL character. "
            "Save it as CSV UTF-8 or xlsx, or set reading.encoding."
        )
    return str(match)


def _refuse_other_encodings(path: Path, content: bytes) -> None:
    """Refuses bytes that Windows-1252 would turn into nonsense."""
    strays = re.finditer("[\udc80-\udcff]", text := content.decode(errors="surrogateescape"))
    if (stray := next(strays, None)) is None:
        return
    foreign = sum(len(run) for run in NOT_ASCII.findall(content) if len(set(run)) > 4)
    # Where most of those bytes are UTF-8, the script is no sign of another encoding.
    if foreign > MAX_SHARE_NOT_ASCII * len(content) and sum(1 for _ in strays) > foreign / 4:
        raise Refusal(
            f"{path} is not UTF-8, and its text is not Western European. Save it as CSV UTF-8, "
            "or set reading.encoding, such as to gb18030, shift_jis or cp1251."
        )
    if other := UTF8_BYTES.search(content):
        before, utf8_line = text[: stray.start()], content.count(b"\n", 0, other.start()) + 1
        line = row = before.count("\n") + 1
        if not before.lstrip().startswith(("{", "[")):
            row -= sum(quoted.count("\n") for quoted in before.split('"')[1::2])
        raise Refusal(
            f"{path} mixes two encodings: line {utf8_line} holds UTF-8, but row {row} (line {line}) holds "
            f"the byte 0x{ord(stray[0]) & 0xFF:02X}, which is not UTF-8. Type that character again, or save "
            "each part of the file as CSV UTF-8."
        )


def lines_of(text: str) -> Iterator[str]:
    """With their ends. Not splitlines(), which also breaks at Unicode separators inside a post."""
    return io.StringIO(text, newline="")


class DelimitedText:
    """A CSV file, with the separator whose rows have the best `fit`. Each call of `lines` starts it anew."""

    def __init__(
        self, path: Path, lines: Callable[[], Iterator[str]], fit: Callable[[Iterator[list[str]]], Any]
    ) -> None:
        self._path, self._lines = path, lines
        separators = [" "] if SPACED_HEADER.match(next(lines(), "")) else SEPARATORS
        self.separator = max(separators, key=lambda one: fit(self._split(one, "doubled", strict=False)))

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
        """How the file writes a quotation mark. The usual way holds unless it breaks the table."""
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
        """Whether no row is shorter than the one before it, as only a title or R's header may be."""
        widths = (len(row) for row in self._split(self.separator, quotes) if any(map(str.strip, row)))
        try:
            return all(before <= after for before, after in pairwise(widths))
        except csv.Error:
            return False

    def _swallowing_row(self) -> int | None:
        """The number of the first row with line breaks whose lines each have as many cells as the whole."""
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
