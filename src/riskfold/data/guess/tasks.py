"""The task that a column's cells suggest."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from riskfold.core.codebook import NOT_ANNOTATED, SpansTask, spelling_key
from riskfold.core.phrases import text_key
from riskfold.data.cells import MAX_QUOTED_CHARS, TICKS
from riskfold.data.evidence import read_evidence
from riskfold.data.faults import BadCell
from riskfold.data.guess.column import GAPS, Column, as_list
from riskfold.data.lists import label_names
from riskfold.data.offsets import lists_indices
from riskfold.data.sheets import Cell

MAX_CHOICES, MAX_CHECKLIST = 30, 100
# Fewer 0/1 values are no checklist.
MIN_TICKS = 3
SEPARATORS = ";|,"
# The rows in which phrases are looked up.
SAMPLE = 300
# Annotators retype and shorten what they quote.
VERBATIM_SHARE = 0.4
# Labels that all come from one of these are a scale, in this order.
SCALES = [
    ["none", "no", "very low", "minimal", "low", "mild", "medium", "moderate", "high", "severe", "very high"],
    ["negative", "neutral", "positive"],
    ["supportive", "indicator", "ideation", "behavior", "behaviour", "attempt"],
]
# In the name of a column of numbers that are a scale.
SCALE_WORDS = {"level", "severity", "risk", "score", "grade", "rating", "intensity"}
NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class TaskGuess:
    """A task, with the reason for its kind. The fields mean what a codebook's keys do."""

    kind: str
    # Of a checklist with a 0/1 column for each label: what their names begin with, if anything.
    column: str | None
    reason: str
    labels: list[str] = field(default_factory=list)
    ordered: bool = False
    separator: str | None = None
    metric: str | None = None
    # The cells that stand for no answer.
    gaps: list[str] = field(default_factory=list)
    # Whether its labels are named after their places in the cells' lists of zeros and ones.
    is_multi_hot: bool = False


def guess_spans(column: Column, post: Column) -> TaskGuess | None:
    """Evidence, if the cells are offsets into the post, or phrases that mostly stand in it."""
    pairs = zip(column.cells, post.cells, column.keys, strict=True)
    rows = list(islice(((cell, str(text)) for cell, text, key in pairs if key not in GAPS), SAMPLE))
    by_index = lists_indices(cell for cell, _ in rows) and _run_on(cell for cell, _ in rows)
    found = {separator: _quoted(rows, separator, by_index) for separator in SEPARATORS}
    separator = max(found, key=lambda separator: sum(map(len, found[separator][0])))
    quoted, count = found[separator]
    # Labels that happen to be words of their posts repeat. A cleaned copy of the post is as long as it.
    is_varied = len(set(quoted)) > 0.3 * len(quoted) and not all(map(NUMBER.fullmatch, quoted))
    is_part = sum(map(len, quoted)) < 0.9 * sum(len(text) for _, text in rows)
    if not (len(quoted) >= VERBATIM_SHARE * count and is_varied and is_part):
        return None
    if by_index:
        return TaskGuess("spans", column.name, "its cells list characters of the post", metric="char_f1")
    reason = f"{len(quoted)} of its first {count} phrases stand in their post"
    return TaskGuess("spans", column.name, reason, separator=separator)


def _run_on(cells: Iterable[Cell]) -> bool:
    """Whether listed numbers mostly count on for a word's length, as label numbers do not."""
    lists = [items for items in map(as_list, cells) if items and all(type(item) is int for item in items)]
    steps = sum(after == before + 1 for items in lists for before, after in pairwise(items))
    return steps > 2 * len(lists)


def _quoted(rows: Sequence[tuple[Cell, str]], separator: str, by_index: bool) -> tuple[list[str], int]:
    """The phrases that stand in their post as words, and the count of all phrases."""
    task = SpansTask(kind="spans", prompt="{post}", separator=separator)
    quoted, count = [], 0
    for cell, post in rows:
        items = as_list(cell)
        if not by_index and items and all(type(item) is int for item in items):
            count += 1
            continue
        try:
            phrases = read_evidence(cell, task, post, as_indices=by_index)
        except BadCell:
            count += 1
            continue
        count += len(phrases)
        text = text_key(post)
        quoted += [key for key in map(text_key, phrases) if len(key) > 1 and key in text]
    return quoted, count


def guess_labels(column: Column) -> TaskGuess | None:
    """A checklist or a choice, if the cells hold a few short values that repeat."""
    return _guess_multi_hot(column) or _guess_checklist(column) or _guess_choice(column)


def _guess_multi_hot(column: Column) -> TaskGuess | None:
    lists = [as_list(cell) or [] for cell in column.filled]
    lengths = set(map(len, lists))
    if (
        len(lengths) != 1
        or max(lengths) < MIN_TICKS
        or any(item not in (0, 1) for items in lists for item in items)
    ):
        return None
    labels = [f"label {number}" for number in range(1, max(lengths) + 1)]
    reason = "each cell has a 0 or 1 for each label"
    return TaskGuess("checklist", column.name, reason, labels, is_multi_hot=True)


def _items(cell: Cell, separator: str | None = None) -> list[str]:
    """The labels in a cell."""
    if (items := as_list(cell)) is not None:
        items = label_names(items)
    elif separator is None or NUMBER.fullmatch(spelling_key(str(cell))):
        items = [cell]
    else:
        items = str(cell).split(separator)
    return [text for item in items if (text := str(item).strip())]


def _guess_checklist(column: Column) -> TaskGuess | None:
    cells = list({str(cell): cell for cell in column.filled}.values())
    for separator in SEPARATORS:
        lists = [_items(cell, separator) for cell in cells]
        labels = [
            label for label in _labels(item for items in lists for item in items) if label.lower() != "none"
        ]
        given = len(column.filled) + sum(map(len, lists)) - len(lists)
        # A choice's label can hold a comma too, but its parts then stand in no other cell.
        recurs = sum(map(len, lists)) > len({spelling_key(item) for items in lists for item in items})
        if max(map(len, lists), default=0) > 1 and recurs and _are_labels(labels, given, MAX_CHECKLIST):
            reason = f"some of its cells hold several of {len(labels)} values"
            gaps = _gaps(column, GAPS - {""})
            return TaskGuess("checklist", column.name, reason, labels, separator=separator, gaps=gaps)
    return None


def _guess_choice(column: Column) -> TaskGuess | None:
    # Some tools write a choice as a list of one.
    labels = _labels(item for cell in column.filled for item in _items(cell))
    if not _are_labels(labels, len(column.filled), MAX_CHOICES) or any(
        len(_items(cell)) > 1 for cell in column.filled
    ):
        return None
    keys, ordered = list(map(spelling_key, labels)), False
    if all(map(NUMBER.fullmatch, keys)):
        ordered = len(labels) > 2 and bool(column.words & SCALE_WORDS)
    elif scale := next((scale for scale in SCALES if set(keys) <= set(scale)), None):
        labels, ordered = sorted(labels, key=lambda label: scale.index(spelling_key(label))), True
    gaps = _gaps(column, GAPS)
    reason = f"each of its cells holds one of {len(labels)} values"
    return TaskGuess("choice", column.name, reason, labels, ordered, gaps=gaps)


def _gaps(column: Column, among: frozenset[str]) -> list[str]:
    return sorted(among.intersection(column.keys) - {NOT_ANNOTATED})


def _labels(items: Iterable[str]) -> list[str]:
    """The commonest spelling of each value. Numbers come first, by size."""
    spellings: dict[str, str] = {}
    for item, _ in Counter(items).most_common():
        key = spelling_key(item)
        spellings.setdefault(key, key if NUMBER.fullmatch(key) else item)
    numbers = sorted(filter(NUMBER.fullmatch, spellings), key=float)
    return [spellings[key] for key in [*numbers, *sorted(spellings.keys() - {"", *numbers})]]


def _are_labels(labels: Sequence[str], given: int, most: int) -> bool:
    """Whether these values are few and short, and repeat among the `given` answers."""
    is_short = all(len(label) <= MAX_QUOTED_CHARS for label in labels)
    return is_short and 2 <= len(labels) <= min(most, given * 2 / 3)


def holds_ticks(column: Column) -> bool:
    """Whether it could be one label's 0/1 column."""
    return bool(column.values) and column.values.keys() <= TICKS.keys()


def guess_ticks(columns: Sequence[Column]) -> TaskGuess:
    """The checklist that has these 0/1 columns, named `LABEL` or `PREFIX LABEL`."""
    parts = [re.fullmatch(r"([^\W_]+)[\W_]+(?:choice=)?([^\W_].*?)\)?", column.name) for column in columns]
    named = [match.groups() for match in parts if match]
    reason = f"{len(columns)} columns hold only 0 and 1, or the like"
    if len(named) == len(columns) and len({prefix for prefix, _ in named}) == 1:
        return TaskGuess("checklist", named[0][0], reason, [label for _, label in named])
    return TaskGuess("checklist", None, reason, [column.name for column in columns])


def answers_alike(first: Column, second: Column) -> bool:
    """Whether two choices agree as two annotators or models would: by a third of the way beyond chance."""
    pairs = [pair for pair in zip(first.keys, second.keys, strict=True) if GAPS.isdisjoint(pair)]
    if not pairs:
        return False
    ones, others = (Counter(side) for side in zip(*pairs, strict=True))
    by_chance = sum(ones[key] * others[key] for key in ones) / len(pairs) ** 2
    return sum(one == other for one, other in pairs) / len(pairs) > by_chance + (1 - by_chance) / 3
