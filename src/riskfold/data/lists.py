"""A list that was printed into a cell."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from riskfold.data.faults import BadCell


def parse_list(text: str) -> list[Any]:
    """A JSON or Python list."""
    items = None
    with suppress(ValueError, RecursionError):
        items = json.loads(text)
    if items is None:
        items = _parse_python(text.strip())
    if not isinstance(items, list | tuple):
        raise BadCell("this is not a valid list; write it as ['one', 'two']")
    # JSON spells an emoji as two escapes, which Python leaves apart.
    return [
        item.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(item, str) else item
        for item in items
    ]


def _parse_python(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(text.replace("\\/", "/"))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    # Python would join the items of a printed NumPy array, ['a' 'b'], into one.
    joined = isinstance(items, list) and len(items) == 1 and re.search(r"""['"]\s+['"]""", text[2:-2])
    return None if joined else items
