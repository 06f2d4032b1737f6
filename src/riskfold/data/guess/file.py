"""Reading a file's table and columns without a codebook."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from riskfold.core.codebook import ChoiceTask, Codebook, spelling_key
from riskfold.core.reading import Reading
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.files.fields import nested_names, with_fields
from riskfold.data.files.grid import Sheet, header_key
from riskfold.data.guess.column import RawColumn
from riskfold.data.guess.roles import ID_WORDS, POST_WORDS, USER_WORDS
from riskfold.data.guess.tasks import guess_labels
from riskfold.data.tools.exports import read_table

# The readers know a tool's export only beside a codebook. No file has this task.
STAND_IN = {
    "stand-in": ChoiceTask(kind="choice", prompt="{post}", labels={"stand-in 1": "", "stand-in 2": ""})
}
KEYS_OF_FILE = ("header", "quotes", "encoding", "part", "status_column")


def read_unknown(path: Path, reading: Mapping[str, Any], named: Sequence[str]) -> Sheet:
    """Return the file's table. `named` are the columns that the user has named."""
    usual = {"post": POST_WORDS, "user": USER_WORDS, "row_id": {*ID_WORDS, "row_id"}, "label": {"label"}}
    wanted = {role: sorted(names) for role, names in usual.items() if "header" not in reading}
    wanted |= {f"named {name}": [name] for name in named} | {task: [task] for task in STAND_IN}
    keys = {key: reading[key] for key in KEYS_OF_FILE if key in reading}
    return read_table(path, wanted, Codebook(tasks={**STAND_IN}, reading=Reading(**keys)))


def lacks_header(sheet: Sheet) -> bool:
    """Return whether the first row looks like the others: it has a sentence, or a value of its own column."""
    columns = [RawColumn(name, sheet.column(name)) for name in sheet.header]
    longest = max(columns, key=lambda column: column.mean_length).name
    is_sentence = len(longest.split()) > 3 and not all(name[:1].isalpha() for name in sheet.header)
    is_value = any(spelling_key(column.name) in column.values for column in columns)
    return not sheet.named(POST_WORDS) and (len(longest) > MAX_QUOTED_CHARS or is_sentence or is_value)


def columns_of(sheet: Sheet) -> list[RawColumn]:
    """Return the columns and nested fields that a codebook can name: no other has the same name."""
    for name in [name for name in sheet.header if name not in sheet.answer_columns]:
        paths = nested_names(sheet, name)
        # An object can also be one answer: a span, or a 0 or 1 for each label.
        is_span = any(path.endswith((".start", ".start_offset")) for path in paths)
        if paths and not is_span and not guess_labels(RawColumn(name, sheet.column(name))):
            sheet = with_fields(sheet, paths)
    counts = Counter(map(header_key, sheet.header))
    names = [name for name in sheet.header if name.strip() and counts[header_key(name)] == 1]
    return [
        RawColumn(name.strip(), sheet.column(name)).with_names(sheet.value_labels.get(name, {}))
        for name in names
    ]
