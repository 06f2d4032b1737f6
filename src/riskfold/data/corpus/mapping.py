"""A labelled file's `columns` and `values`, checked against the codebook.

A label of a checklist that has a column to itself is the role `checklist.label`. It is read as a choice
between absent and present, and `gather_checklist` makes the checklist of these.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from riskfold.core.codebook import NOT_ANNOTATED, ChecklistTask, ChoiceTask, Codebook, spelling_key
from riskfold.core.errors import refuse_if_any, suggest
from riskfold.data.cells.answers import TICKS, ValueMap
from riskfold.data.columns import column_spellings
from riskfold.data.settings import LabelledFile

ABSENT, PRESENT = "absent", "present"
ONE_LABEL = ChoiceTask(kind="choice", prompt="{post}", labels={ABSENT: "", PRESENT: ""})
USUAL_TICKS = {cell: PRESENT if ticked else ABSENT for cell, ticked in TICKS.items()}


@dataclass(frozen=True)
class FileMapping:
    """The columns and values to look for in one file."""

    # The study's, with a further task for each `checklist.label`.
    codebook: Codebook
    # Per role that is read: the names that its column may have.
    spellings: dict[str, list[str]]
    values: dict[str, ValueMap]
    # The roles that this file's own settings name, and those that `data.columns` names.
    named: set[str]
    named_for_all: set[str]
    # Whether its posts get timelines.
    by_user: bool


def label_roles(codebook: Codebook, task: str) -> dict[str, str]:
    """Return the labels of a checklist by their role, or nothing for any other task."""
    checklist = codebook.tasks[task]
    if not isinstance(checklist, ChecklistTask):
        return {}
    return {role: label for label in checklist.labels if (role := f"{task}.{label}") not in codebook.tasks}


def map_file(
    source: LabelledFile,
    key: str,
    codebook: Codebook,
    tasks: Collection[str],
    shared: Mapping[str, str],
    by_user: bool = False,
) -> FileMapping:
    """Return how to read `tasks` from the file at the config's `key`. `shared` is `data.columns`."""
    codebook = codebook.read_as(source.reading, f"{key}.reading")
    labels = {role: ONE_LABEL for task in codebook.tasks for role in label_roles(codebook, task)}
    extended = codebook.model_copy(update={"tasks": codebook.tasks | labels})
    problems = [*_column_problems(source, codebook, extended), *_value_problems(source, labels, extended)]
    refuse_if_any("The study config is not valid", [f"{key}.{problem}" for problem in problems])

    columns = {**shared, **source.columns}
    roles = [role for role in codebook.roles if role != "order" or by_user]
    for task in tasks:
        roles += [role for role in label_roles(codebook, task) if columns.get(role)] or [task]
    roles = [role for role in roles if columns.get(role, role) is not None]
    names = {role: name for role, name in columns.items() if role in roles and name is not None}
    values = {}
    for role in roles:
        if given := source.values.get(role, USUAL_TICKS if role in labels else None):
            meanings = _meanings(extended, role)
            by_cell = {spelling_key(cell): meanings[spelling_key(label)] for cell, label in given.items()}
            values[role] = ValueMap(f"{key}.values.{role}", by_cell)
    named = {*source.columns, *source.values}.intersection(roles)
    spellings, named_for_all = column_spellings(extended, roles, names), set(names) - named
    if "order" in roles and codebook.names_order:
        named_for_all.add("order")
    return FileMapping(extended, spellings, values, named, named_for_all, by_user)


def _meanings(codebook: Codebook, role: str) -> dict[str, str | None]:
    """Return what a value may stand for, by spelling key: a label, or None for not annotated."""
    task = codebook.tasks[role]
    assert isinstance(task, ChoiceTask)
    return {NOT_ANNOTATED: None, **{spelling_key(label): label for label in task.labels}}


def _column_problems(source: LabelledFile, codebook: Codebook, extended: Codebook) -> Iterator[str]:
    known = [*codebook.roles, *extended.tasks]
    for role in source.columns:
        if role not in known:
            yield f"columns: there is no column role {role!r}; {suggest(role, known)}"
    for task in codebook.tasks:
        if task in source.columns and any(map(source.columns.get, label_roles(codebook, task))):
            yield f"columns.{task}: map either the whole checklist or its labels, not both"


def _value_problems(source: LabelledFile, labels: Collection[str], extended: Codebook) -> Iterator[str]:
    choices = [role for role, task in extended.tasks.items() if isinstance(task, ChoiceTask)]
    for role, given in source.values.items():
        if role not in choices:
            yield f"values: {role!r} is no choice task and no checklist.label; {suggest(role, choices)}"
            continue
        if not source.columns.get(role) and (role in labels or role in source.columns):
            yield f"values.{role}: name its column too, under columns"
        meanings = _meanings(extended, role)
        seen: dict[str, str] = {}
        for cell, label in given.items():
            if spelling_key(label) not in meanings:
                known = [meaning or NOT_ANNOTATED for meaning in meanings.values()]
                yield f"values.{role}.{cell}: there is no label {label!r}; {suggest(label, known)}"
            if spelling_key(given[twin := seen.setdefault(spelling_key(cell), cell)]) != spelling_key(label):
                yield f"values.{role}: {twin!r} and {cell!r} are read as one value, but have different labels"


def lacking_roles(codebook: Codebook, task: str, given: Collection[str]) -> list[str]:
    """Return the roles that `given` lacks to answer `task`: the task, some of its labels, or none."""
    labels = label_roles(codebook, task)
    if any(role in given for role in labels):
        return [role for role in labels if role not in given]
    return [] if task in given else [task]


def gather_checklist(values: dict[str, Any], task: str, labels: Mapping[str, str]) -> bool:
    """Replace the roles of `labels` by their checklist. Return False if only some have an answer.

    The checklist is then not annotated: a label that nobody judged must not count as absent.
    """
    answers = {label: values.pop(role, None) for role, label in labels.items()}
    if all(answers.values()):
        values[task] = [label for label, answer in answers.items() if answer == PRESENT]
        return True
    return not any(answers.values())
