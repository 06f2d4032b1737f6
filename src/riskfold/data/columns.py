"""Finding the column that holds each role: the id, the user, the post or a task."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import regex

from riskfold.core.codebook import ChecklistTask, Codebook, spelling_key
from riskfold.core.errors import refuse_if_any, suggest
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.files.grid import Spellings, header_key

# A file need not name its writers as the codebook does.
USUAL_USER_COLUMNS = ("author", "author_id", "user", "user_id", "user_name", "username")
ANNOTATOR_WORDS = {"annotator", "annotatorid", "rater", "coder", "worker", "workerid", "labeler", "judge"}


@dataclass
class ColumnPlaces:
    """The columns that were found for each role, and the problems with those that were not."""

    # Per role: the index of its column.
    columns: dict[str, int] = field(default_factory=dict)
    # Per checklist that has a 0/1 column for each label: their indices, by label.
    ticks: dict[str, dict[str, int]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def used(self) -> set[int]:
        return {
            *self.columns.values(),
            *(index for labels in self.ticks.values() for index in labels.values()),
        }


def column_spellings(
    codebook: Codebook, roles: list[str], columns: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the names that each role's column may have. A name in `columns` replaces them all."""
    known = {role: [name, role] for role, name in codebook.roles.items()}
    for role, task in codebook.tasks.items():
        known[role] = [name for name in (task.column or role, task.submission_column, role) if name]
    refuse_if_any(
        "The column mapping is not valid",
        [f"{role!r} is no role; {suggest(role, known)}" for role in columns if role not in known],
    )
    return {role: [columns[role]] if role in columns else known[role] for role in roles}


def quotable(header: Iterable[str]) -> list[str]:
    """Return the headers that a message may show. In a file with no header, a long one is a post."""
    return [name for name in header if 0 < len(name) <= MAX_QUOTED_CHARS]


def columns_named(header: Sequence[str], names: Iterable[str]) -> list[int]:
    keys = set(map(header_key, names))
    found = {index: key for index, name in enumerate(header) if (key := header_key(name)) in keys}
    # Where `user.id` is asked for, the object `user` is no rival.
    return [
        index
        for index, key in found.items()
        if not any(other.startswith(f"{key}.") for other in found.values())
    ]


def name_words(name: str) -> set[str]:
    """Return the words of a column's name: `HITId`, `hitId` and `hit_id` all have "hit" and "id"."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return set(re.findall(r"[^\W\d_]+", header_key(spaced)))


def annotator_advice(header: Sequence[str], codebook: Codebook) -> str:
    """Return advice to add to a message on repeated ids, if the file may have a row per annotator."""
    if columns_named(header, [codebook.reading.annotator_column]):
        return ", or set reading.annotator to a name or to majority"
    if any(name_words(name) & ANNOTATOR_WORDS for name in header):
        return ", or set reading.annotator_column and reading.annotator"
    return ""


def find_columns(
    header: Sequence[str],
    spellings: Spellings,
    codebook: Codebook,
    required: Collection[str],
    helpful: Collection[str],
) -> ColumnPlaces:
    """Find each role's column. A role that is only `helpful` is skipped if two columns could be it."""
    places = ColumnPlaces()
    for role, names in spellings.items():
        matches = columns_named(header, names)
        if len(matches) == 1:
            places.columns[role] = matches[0]
        elif matches and role not in helpful:
            twins = " and ".join(repr(header[index]) for index in matches)
            places.problems.append(f"the columns {twins} could both be {role}; remove or rename one")
        elif not matches and not _find_ticks(places, header, role, names, codebook) and role in required:
            places.problems.append(f"no column {names[0]!r} for {role}; {_advice(header, role, names)}")
    return places


def usual_user_column(header: Sequence[str], taken: Collection[int]) -> int | None:
    """Return the first free column with a usual name for the writer."""
    found = (index for name in USUAL_USER_COLUMNS for index in columns_named(header, [name]))
    return next((index for index in found if index not in taken), None)


def _advice(header: Sequence[str], role: str, names: Sequence[str]) -> str:
    prefixes = set(map(_words, names))
    parted = (_words(name).rpartition(" ") for name in header)
    if sum(prefix in prefixes and code.isdecimal() for prefix, _, code in parted) > 1:
        return f"if its numbered columns are one for each label, say which under reading.codes.{role}"
    return suggest(names[0], quotable(header))


def _words(name: str) -> str:
    """Return a column's name without punctuation, which R and pandas turn into dots and underscores."""
    return " ".join(regex.findall(r"[\p{L}\p{M}\p{N}]+", spelling_key(name)))


def _find_ticks(
    places: ColumnPlaces, header: Sequence[str], role: str, prefixes: Sequence[str], codebook: Codebook
) -> bool:
    """Add a checklist's columns named `LABEL`, `PREFIX LABEL` or `PREFIX CODE`; return whether any fit."""
    checklists = {name: task for name, task in codebook.tasks.items() if isinstance(task, ChecklistTask)}
    if role not in checklists:
        return False
    meanings = Counter(_words(label) for task in checklists.values() for label in task.labels)
    meanings.update(_words(name) for pair in codebook.roles.items() for name in pair)
    keys, matches = list(map(_words, header)), {}
    for label in checklists[role].labels:
        codes = [
            code for code, name in codebook.codes(role).items() if spelling_key(name) == spelling_key(label)
        ]
        matches[label] = {_words(f"{prefix} {name}") for prefix in prefixes for name in (label, *codes)}
    # Bare names count only where none has a prefix: those may be the gold labels beside a system's answers.
    if not any(names.intersection(keys) for names in matches.values()):
        if role not in prefixes:
            return False
        matches = {label: {_words(label)} if meanings[_words(label)] == 1 else set() for label in matches}
    found = {label: [i for i, key in enumerate(keys) if key in names] for label, names in matches.items()}
    if 2 * sum(map(bool, found.values())) < len(found):
        return False
    problems = [
        f"{role} has a 0/1 column for each label, but {len(indices) or 'none'} for {label!r}; "
        + ("remove one" if indices else "correct its name, or add a column of 0s")
        for label, indices in found.items()
        if len(indices) != 1
    ]
    places.problems += problems
    if not problems:
        places.ticks[role] = {label: indices[0] for label, indices in found.items()}
    return True
