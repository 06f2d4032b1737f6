"""The records of a JSON or JSON Lines file."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from riskfold.core.errors import Refusal
from riskfold.data.files.grid import RawTable
from riskfold.data.files.text_files import lines_of

JsonObject = dict[str, Any]
ERRORS = (ValueError, KeyError, RecursionError)
CAUSES: dict[type, str] = {KeyError: "gives a key twice"}


def _distinct_keys(pairs: list[tuple[str, Any]]) -> JsonObject:
    if len(record := dict(pairs)) < len(pairs):
        raise KeyError
    return record


DECODER = json.JSONDecoder(object_pairs_hook=_distinct_keys)


def _storable(record: Any) -> JsonObject:
    if not isinstance(record, dict):
        raise ValueError
    # An emoji cut in half is valid JSON, but cannot be stored or tokenized. As "?" it moves no offset.
    return json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))


def json_lines(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, JsonObject]]:
    """Yield each line's number and object."""
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield number, _storable(DECODER.decode(line))
            except ERRORS as error:
                cause = CAUSES.get(type(error), "is not one JSON object")
                raise Refusal(f"{path}, row {number}: the line {cause}. JSON Lines is expected.") from None


def json_records(path: Path, text: str, is_wanted: Callable[[str], bool]) -> Iterator[tuple[int, JsonObject]]:
    """Yield each record with its number, whether the file has one on each line or is one table."""
    text = text.rstrip()
    if not text:
        return
    try:
        table, end = DECODER.raw_decode(text, len(text) - len(text.lstrip()))
    except json.JSONDecodeError as error:
        raise Refusal(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
    except ERRORS as error:
        raise Refusal(f"{path} {CAUSES.get(type(error), 'is not valid JSON')}.") from None
    if end < len(text):
        yield from json_lines(path, lines_of(text))
        return
    number = 1
    try:
        for record in _records(table, is_wanted):
            yield number, _storable(record)
            number += 1
    except ERRORS as error:
        cause = CAUSES.get(type(error), "is not one JSON object with a key for each column")
        raise Refusal(f"{path}, row {number}: the record {cause}.") from None


def json_table(header: list[str], records: Iterable[tuple[int, JsonObject]]) -> RawTable:
    return RawTable(header, ((number, list(map(record.get, header))) for number, record in records))


def _records(table: Any, is_wanted: Callable[[str], bool]) -> Iterator[Any]:
    """Yield the rows of a table in any of the layouts of pandas' `to_json`, or of lists by column."""
    match table:
        case list():
            yield from table
        case {"columns": list(names), "data": [list(), *_] as rows}:
            for row in rows:
                yield dict(zip(map(str, names), row if isinstance(row, list) else [], strict=True))
        case {"data": [dict(), *_] as records}:
            yield from records
        case dict() if table and all(isinstance(value, dict) for value in table.values()):
            if any(map(is_wanted, table)):
                index = dict.fromkeys(key for column in table.values() for key in column)
                yield from ({name: column.get(key) for name, column in table.items()} for key in index)
            else:
                yield from table.values()
        case dict() if table and all(isinstance(value, list) for value in table.values()):
            if len(table) == 1 and not any(map(is_wanted, table)):
                yield from next(iter(table.values()))
            else:
                yield from (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
        case _:
            yield table
