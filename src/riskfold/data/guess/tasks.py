"""Guessing the task that a column holds, and whether its labels are a scale."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from riskfold.core.codebook import SpansTask, spelling_key
from riskfold.core.limits import MAX_LABELS
from riskfold.core.phrases import text_key
from riskfold.data.cells.answers import TICKS
from riskfold.data.cells.evidence import EvidenceReader
from riskfold.data.cells.offsets import whole_numbers
from riskfold.data.faults import MAX_QUOTED_CHARS, BadCell
from riskfold.data.files.grid import Cell, as_cell, header_key
from riskfold.data.files.lists import label_names, listed_items
from riskfold.data.guess.column import GAPS, RawColumn

MAX_CHOICES, MAX_CHECKLIST = 30, 100
# Fewer 0/1 columns are no checklist.
MIN_TICKS = 3
# The rows in which phrases are looked up.
SAMPLE = 300
# Annotators retype and shorten what they quote.
VERBATIM_SHARE = 0.4
NUMBER = re.compile(r"-?\d+(\.\d+)?")
# The steps of some scales, lowest first. Each is a pattern for the words that a label begins with.
SCALES = [
    [
        *("none|no|not|normal", "very low", "minimal|minimum", "low|mild", "medium|middle|moderate"),
        *("moderately severe", "high|severe", "very high|very severe|extremely severe"),
    ],
    ["negative", "neutral", "positive"],
    ["supportive", "indicator", "ideation", "behaviou?r", "attempt"],
]
# In the name of a column of numbers that are a scale.
SCALE_WORDS = {"level", "severity", "risk", "score", "grade", "rating", "intensity"}


@dataclass
class TaskGuess:
    """A task, with the reason for its kind. The fields mean what a codebook's keys do."""

    kind: str
    # Of a checklist with a 0/1 column for each label: what their names begin with, if anything.
    column: str | None
    reason: str
    columns: Sequence[RawColumn]
    labels: list[str] = field(default_factory=list)
    separator: str | None = None
    metric: str | None = None
    ordered: bool = False
    is_multi_hot: bool = False
    has_votes: bool = False

    @property
    def positive(self) -> str | None:
        """Return the label that means yes, if its two labels are such as 0 and 1."""
        by_meaning = {TICKS.get(spelling_key(label)): label for label in self.labels}
        return by_meaning[True] if len(self.labels) == 2 and by_meaning.keys() == {True, False} else None


def guess_tasks(
    columns: Sequence[RawColumn], post: RawColumn, *, are_answers: bool, apart: Collection[RawColumn] = ()
) -> list[TaskGuess]:
    """Return the tasks of those columns that could hold one. Known answers may have many, rare labels.

    The 0/1 columns make one checklist, but for those that stand `apart`.
    """
    ticks = [column for column in columns if column.values and column.values.keys() <= TICKS.keys()]
    if len(ticks := [column for column in ticks if column not in apart]) < MIN_TICKS:
        ticks = []
    others = (column for column in columns if column not in ticks)
    found = [guess_spans(column, post) or guess_labels(column, are_answers=are_answers) for column in others]
    return [*filter(None, found), *([_guess_ticks(ticks)] if ticks else [])]


def guess_spans(column: RawColumn, post: RawColumn) -> TaskGuess | None:
    """Return evidence, if the cells are offsets into the post, or phrases that mostly stand in it."""
    if all(map(NUMBER.fullmatch, column.values)):
        return None
    pairs = zip(column.cells, post.cells, column.keys, strict=True)
    # One row for each post, since its annotators repeat each other.
    by_post = {str(text): cell for cell, text, key in pairs if key not in GAPS}
    rows = [(cell, text) for text, cell in islice(by_post.items(), SAMPLE)]
    # A title, or any other column that the post was joined from or into.
    texts = [sorted([text_key(str(cell)), text_key(text)], key=len) for cell, text in rows]
    if sum(long.startswith(short) or long.endswith(short) for short, long in texts) >= 0.9 * len(rows):
        return None
    numbers = list(filter(None, (whole_numbers(cell) for cell, _ in rows)))
    # Lists of label numbers are shorter than lists of marked characters.
    if numbers and sum(map(len, numbers)) < 4 * len(numbers):
        return None
    found = {separator: _quoted(rows, separator) for separator in ";|,"}
    separator = max(found, key=lambda separator: sum(map(len, found[separator][0])))
    quoted, count = found[separator]
    # Labels that happen to be words of their posts repeat. A cleaned copy of the post is as long as it.
    is_varied = len(set(quoted)) > 0.3 * len(quoted) and not all(map(NUMBER.fullmatch, quoted))
    is_varied |= bool(quoted) and any(_is_nested(cell) for cell, _ in rows)
    is_part = sum(map(len, quoted)) < 0.9 * sum(len(text) for _, text in rows)
    if not (len(quoted) >= VERBATIM_SHARE * count and is_varied and is_part):
        return None
    reason = f"{len(quoted)} of its first {count} phrases stand in their post"
    return TaskGuess("spans", column.name, reason, [column], [], separator, "char_f1" if numbers else None)


def _quoted(rows: Sequence[tuple[Cell, str]], separator: str) -> tuple[list[str], int]:
    """Return the phrases that stand in their post, and the count of all phrases."""
    reader = EvidenceReader(SpansTask(kind="spans", prompt="{post}", separator=separator), rows)
    quoted, count = [], 0
    for cell, post in rows:
        phrases, text = [""], text_key(post)
        with suppress(BadCell):
            phrases = reader.read(cell, post)
        count += len(phrases)
        quoted += [key for key in map(text_key, phrases) if len(key) > 1 and key in text]
    return quoted, count


def _is_nested(cell: Cell) -> bool:
    """Return whether the cell holds offsets or objects, which are no labels."""
    return any(isinstance(item, dict | list | tuple) for item in label_names(listed_items(cell)))


def labels_in(cell: Cell, separator: str | None) -> list[str]:
    items = label_names(listed_items(cell))
    if not items and isinstance(cell, str) and cell.strip() != "[]":
        items = cell.split(separator) if separator and not NUMBER.fullmatch(spelling_key(cell)) else [cell]
    return [text for item in items if spelling_key(text := str(as_cell(item)).strip()) not in GAPS]


def guess_labels(column: RawColumn, *, are_answers: bool = False) -> TaskGuess | None:
    """Return a checklist or a choice, if the cells hold a few short values that repeat."""
    cells = list({str(cell): cell for cell in column.filled}.values())
    for separator in (*";|,#", None) if not any(map(_is_nested, cells)) else ():
        lists = [labels_in(cell, separator) for cell in cells]
        items = [item for labels in lists for item in labels]
        labels, is_checklist = distinct_labels(items), any(len(labels) > 1 for labels in lists)
        # A choice's label can hold a comma too, but its parts then stand in no other cell.
        if separator and not (is_checklist and len(items) > len(labels)):
            continue
        labels = [label for label in labels if not is_checklist or label.casefold() != "none"]
        given = len(column.filled) + len(items) - len(lists)
        most = min(MAX_CHECKLIST if is_checklist else MAX_CHOICES, given * 2 / 3)
        longest = max(map(len, labels), default=0)
        fits = len(labels) <= most and longest <= MAX_QUOTED_CHARS
        if len(labels) > 1 and (fits or (are_answers and len(labels) <= MAX_LABELS and len(labels) < given)):
            kind, amount = ("checklist", "some") if is_checklist else ("choice", "one")
            reason = f"each cell holds {amount} of {len(labels)} values"
            return TaskGuess(kind, column.name, reason, [column], labels, separator)
    return None


def distinct_labels(items: Iterable[str]) -> list[str]:
    """Return the commonest spelling of each value. Numbers come first, by size."""
    spellings: dict[str, str] = {}
    for item, _ in Counter(items).most_common():
        key = spelling_key(item)
        spellings.setdefault(key, key if NUMBER.fullmatch(key) else item)
    numbers = sorted(filter(NUMBER.fullmatch, spellings), key=float)
    return [spellings[key] for key in [*numbers, *sorted(spellings.keys() - {"", *numbers})]]


def _guess_ticks(columns: Sequence[RawColumn]) -> TaskGuess:
    """Return the checklist that has these 0/1 columns, named `LABEL` or `PREFIX LABEL`."""
    parts = [re.fullmatch(r"([^\W_]+)[\W_]+(?:choice=)?([^\W_].*?)\)?", column.name) for column in columns]
    named = [match.groups() for match in parts if match]
    reason = f"{len(columns)} columns hold only 0 and 1, or the like"
    if len(named) == len(columns) and len({prefix for prefix, _ in named}) == 1:
        return TaskGuess("checklist", named[0][0], reason, columns, [label for _, label in named])
    return TaskGuess("checklist", None, reason, columns, [column.name for column in columns])


def known_steps(labels: Sequence[str]) -> list[str]:
    """Return those labels that are different steps of one known scale, lowest first."""

    def on(scale: Sequence[str]) -> list[str]:
        steps = ([label for label in labels if re.match(rf"({step})\b", header_key(label))] for step in scale)
        return [matching[0] for matching in steps if matching]

    return max(map(on, SCALES), key=len)
