"""Parsing a list that JSON, Python, NumPy or R has printed into a cell."""

import ast
import json
import re
import warnings
from collections.abc import Container
from contextlib import suppress
from typing import Any

from riskfold.core.codebook import spelling_key
from riskfold.data.faults import BadCell
from riskfold.data.files.grid import Cell

STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# What NumPy writes around a list or an item.
WRAPPER = r"(?:array|np\.\w+)\("
TOKEN = re.compile(rf"{STRING}|{WRAPPER}|,\s*dtype=[^)]*|[-+\w.]+|\S", re.DOTALL)
OTHER_LIST = re.compile(r"""(?:array\(\[|\[array\(|\[np\.|c\(["0-9]).*[)\]]|character\(0\)""", re.DOTALL)
COLLECTION = re.compile(r"""\[|\{\s*['"]|\(\s*['"0-9].*,.*\)$|(set)?\(\)$""", re.DOTALL)


def is_printed_list(text: str) -> bool:
    """Return whether the text is a list, tuple, set or object, or starts as one."""
    return bool(COLLECTION.match(text := text.strip()) or OTHER_LIST.fullmatch(text))


def parse_list(text: str) -> list[Any]:
    """Return the items of a printed list. An object becomes a list of one."""
    items = None
    with suppress(ValueError, RecursionError):
        items = json.loads(text)
    if items is None:
        items = _parse_python(text.strip())
    if isinstance(items, dict):
        return [items]
    if not isinstance(items, list | tuple | set):
        raise BadCell("this is not a valid list; write it as ['one', 'two']")
    if ... in items:
        raise BadCell("NumPy has left out the middle of this list; save the file as Parquet or JSON Lines")
    # JSON spells an emoji as two escapes, which Python leaves apart.
    return [
        item.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(item, str) else item
        for item in items
    ]


def _parse_python(text: str) -> Any:
    if text == "character(0)":
        return []
    if text.startswith("c(") and text.endswith(")"):
        text = f"[{text[2:-1]}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(_as_python(text.replace("\\/", "/")))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _as_python(text: str) -> str:
    """Return the text as a Python literal. NumPy omits commas, and Python would join 'a' 'b' into one."""
    tokens: list[str] = []
    end = 0
    for match in TOKEN.finditer(text):
        token, follows_space, end = match[0], match.start() > end, match.end()
        if token.startswith(",") and "dtype=" in token:
            continue
        if tokens and tokens[-1] not in "[({,:" and token not in "])},:":
            if not follows_space and token[0] in "'\"" and tokens[-1] not in ("u", "r"):
                raise ValueError
            tokens += "," if follows_space else ""
        tokens.append("(" if re.fullmatch(WRAPPER, token) else token)
    return "".join(tokens)


def listed_items(cell: Cell) -> list[Any]:
    """Return the items of a cell that is a list or a valid printed one. Any other cell has none."""
    if isinstance(cell, list):
        return cell
    with suppress(BadCell):
        return parse_list(cell) if is_printed_list(cell) else []
    return []


def label_names(items: list[Any], known: Container[str] | None = None) -> list[Any]:
    """Return the labels in a list, each of which may stand in an annotation tool's object.

    A path in a taxonomy is `work > hours`, or only `hours` if the `known` spelling keys lack the whole.
    """
    names = []
    for item in items:
        match item:
            case {"choices": list(choices)}:
                names += choices
            case {"taxonomy": list(paths)}:
                names += [
                    _path_name(path, known) if isinstance(path, list) and path else path for path in paths
                ]
            case {"rating": name} | {"number": name}:
                names.append(name)
            case dict() if item and all(flag in (0, 1) for flag in item.values()):
                names += [name for name, flag in item.items() if flag]
            case _:
                names.append(item)
    return names


def _path_name(path: list[Any], known: Container[str] | None) -> Any:
    whole = " > ".join(map(str, path))
    return whole if known is None or spelling_key(whole) in known else path[-1]
