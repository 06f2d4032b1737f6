"""Settling the kind, order and codes of a new study's choice or checklist."""

from typing import Any

from riskfold.cli.init.questions import PossibleAnswer, Question
from riskfold.core.codebook import NOT_ANNOTATED, spelling_key
from riskfold.core.errors import Refusal, suggest
from riskfold.core.reading import MULTI_HOT
from riskfold.data.guess.column import GAPS
from riskfold.data.guess.tasks import NUMBER, SCALE_WORDS, TaskGuess, known_steps, labels_in

KINDS = ("choice", "checklist")


def settle_kind(task: TaskGuess, kind: str | None) -> Question | None:
    """Give the task the stated kind. Unstated, lists that repeat a value are a question."""
    [column], question = task.columns, None
    if kind not in (None, *KINDS):
        raise Refusal(f"--kind {column.name}: {suggest(str(kind), KINDS)}")
    lists = [labels_in(cell, task.separator) for cell in column.filled]
    several = [labels for labels in lists if len(labels) > 1]
    have_one_length = len(set(map(len, lists))) == 1
    has_flags = bool(several) and task.labels == ["0", "1"] and have_one_length
    repeating = sum(len(set(labels)) < len(labels) for labels in several)
    if not kind and repeating > (0 if have_one_length else len(several) / 4):
        kind = "checklist" if has_flags or not all(lists) else "choice"
        meanings = {
            "choice": "each is one annotator's vote, and their majority counts",
            "checklist": "a 0 or 1 for each label" if has_flags else "the labels that apply",
        }
        candidates = [
            PossibleAnswer(["--kind", f"{column.name}={name}"], meaning, name == kind)
            for name, meaning in meanings.items()
        ]
        question = Question(f"What are the values in one cell of {column.name!r}?", candidates)
    task.kind = kind or task.kind
    if task.kind == "choice" and several:
        task.has_votes, task.separator, task.reason = True, None, "each cell holds several annotators' votes"
    elif has_flags:
        task.labels = [f"label {number}" for number in range(1, len(several[0]) + 1)]
        task.is_multi_hot, task.reason = True, "each cell has a 0 or 1 for each label"
    return question


def settle_order(task: TaskGuess, order: str | None) -> Question | None:
    """Give a choice the stated order, or a known one. Labels that are only partly known are a question."""
    [column], steps = task.columns, known_steps(task.labels)
    if order is not None:
        stated = [label.strip() for label in order.split(",")]
        keys = set(map(spelling_key, stated))
        if missing := [label for label in task.labels if spelling_key(label) not in keys]:
            raise Refusal(f"--order {column.name}: give every label. It lacks {', '.join(missing)}.")
        task.labels, task.ordered = stated, True
    elif all(map(NUMBER.fullmatch, task.labels)):
        task.ordered = len(task.labels) > 2 and bool(column.words & SCALE_WORDS)
    elif sorted(steps) == sorted(task.labels):
        task.labels, task.ordered = steps, True
    elif len(task.labels) > 2 and len(steps) > 1:
        example = ",".join(dict.fromkeys([*steps, *task.labels]))
        candidates = [
            PossibleAnswer(["--order", f"{column.name}={example}"], "yes; put them in order, lowest first"),
            PossibleAnswer(["--kind", f"{column.name}=choice"], "no, they have no order", is_likeliest=True),
        ]
        return Question(f"Are the labels of {column.name!r} a scale?", candidates)
    return None


def stated_labels(codes: Any) -> list[str]:
    """Return the labels that a task's `reading.codes` name, if any."""
    if not isinstance(codes, dict):
        return []
    return codes.get(MULTI_HOT) or [
        label for label in dict.fromkeys(codes.values()) if label != NOT_ANNOTATED
    ]


def needed_codes(task: TaskGuess, stated: Any) -> Any:
    """Return the task's `reading.codes`: the stated ones, and the cells that stand for no answer."""
    # In a checklist, a blank means that no label applies.
    gap_words = GAPS - {NOT_ANNOTATED} - (set() if task.kind == "choice" else {""})
    gaps = gap_words.intersection(key for column in task.columns for key in column.keys)
    if task.is_multi_hot and not isinstance(stated, dict):
        stated = {MULTI_HOT: task.labels} if gaps else MULTI_HOT
    return stated if isinstance(stated, str) else dict.fromkeys(sorted(gaps), NOT_ANNOTATED) | (stated or {})
