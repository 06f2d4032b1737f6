"""The rows of a CSV file and the records of a JSON Lines file."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from riskfold.core.errors import Refusal

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# UTF-8 for an accent, a curly quote, an emoji or two letters of another script. Windows-1252 reads any bytes.
UTF8_BYTES = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|\xef\xbb\xbf|\xf0\x9f[\x80-\xbf]{2}"
    rb"|(?:[\xc4-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){2}"
)


def _decode(path: Path) -> str:
    content = path.read_bytes()
    # The library's sense of noise is not used: it rejects a wall of emoji, and can garble a lone "€".
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda one: ENCODINGS.index(one.encoding), default=None)
    if match is None or "\0" in str(match):
        raise Refusal(
            f"{path} is not text in one of UTF-8, UTF-16 and Windows-1252, or holds a NUL character. "
            "Save it as CSV UTF-8 or xlsx."
        )
    if match.encoding == "cp1252" and (other := UTF8_BYTES.search(content)):
        line = content.count(b"\n", 0, other.start()) + 1
        raise Refusal(
            f"{path} mixes two encodings: line {line} holds UTF-8, but the file as a whole is not UTF-8. "
            "Save each of its parts as CSV UTF-8, and join them again."
        )
    return str(match)


def delimited_rows(path: Path, fit: Callable[[Iterator[list[str]]], Any]) -> Iterator[list[str]]:
    """The file's rows, split in the way whose rows have the best `fit`."""
    text = io.StringIO(_decode(path), newline="")

    def split(separator: str, strict: bool = False) -> Iterator[list[str]]:
        text.seek(0)
        return csv.reader(text, delimiter=separator[0], skipinitialspace=len(separator) > 1, strict=strict)

    count = 0
    try:
        for row in split(max([",", ";", "\t", ", ", "; "], key=lambda one: fit(split(one))), strict=True):
            count += 1
            yield row
    except csv.Error as error:
        raise Refusal(
            f"{path}, row {count + 1}: a quotation mark is out of place ({error}). "
            "Put the whole cell in quotes, and double each quote inside it."
        ) from None


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise KeyError
    return record


def json_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = json.JSONDecoder(object_pairs_hook=_distinct_keys)
    causes = {UnicodeEncodeError: "holds half an emoji", KeyError: "gives a key twice"}
    # Not splitlines(), which also breaks at Unicode separators inside a post.
    for number, line in enumerate(io.StringIO(_decode(path), newline=None), start=1):
        if not line.strip():
            continue
        try:
            record = dict(decoder.decode(line).items())
            # An emoji cut in half is valid JSON, but cannot be stored or tokenized.
            json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, KeyError, AttributeError, RecursionError) as error:
            cause = causes.get(type(error), "is not one JSON object")
            raise Refusal(f"{path}, row {number}: the line {cause}. JSON Lines is expected.") from None
        yield number, record
