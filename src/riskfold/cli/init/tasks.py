"""Settling a new study's tasks: from the options, by a safe guess, or by asking."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from riskfold.cli.init.questions import PossibleAnswer, Question, Statements
from riskfold.cli.init.roles import SettledRoles
from riskfold.core.codebook import NOT_ANNOTATED, RESERVED_TASK_NAMES, spelling_key
from riskfold.core.errors import Refusal, suggest
from riskfold.core.reading import MAJORITY, MULTI_HOT
from riskfold.data.cells.span_column import count_span_labels
from riskfold.data.columns import ANNOTATOR_WORDS, quotable
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.files.grid import header_key
from riskfold.data.guess.column import GAPS, RawColumn
from riskfold.data.guess.roles import NOT_LABELS
from riskfold.data.guess.tasks import NUMBER, SCALE_WORDS, TaskGuess, guess_tasks, known_steps, labels_in
from riskfold.data.tools.responses import question_of

# In the name of a column of labels.
LABEL_WORDS = {"label", "labels", "class", "target", "category", "gold", "annotation", "annotations"}
# A `score` is as often a post's votes.
LABEL_WORDS |= SCALE_WORDS - {"score"}
# Mechanical Turk and Toloka begin the names of their answers so.
ANSWER_PREFIX = re.compile(r"^(Answer\.|OUTPUT:)", re.IGNORECASE)
SHOWN_LABELS = 4
KINDS = ("choice", "checklist")


class SettledTasks:
    """The tasks of a file whose roles are settled."""

    def __init__(self, roles: SettledRoles, said: Statements) -> None:
        self._roles, self._said = roles, said
        self.questions = list(roles.questions)
        # The keys of the codebook's `reading`, and the columns that the study must map.
        self.reading, self.mapped = dict(roles.reading), roles.mapped
        self.tasks: dict[str, TaskGuess] = {}
        self._kinds, self._orders = (
            {roles.column(name).name: value for name, value in given.items()}
            for given in (said.kinds, said.orders)
        )
        chosen = self._stated() if said.tasks else self._found()
        used = {column.name for task in chosen for column in task.columns}
        if strays := [name for name in [*self._kinds, *self._orders] if name not in used]:
            raise Refusal(f"--kind and --order describe a task. Add: {shlex.join(['--task', strays[0]])}")
        for task in chosen:
            for name, part in self._by_span_label(task, chosen):
                self._add(name, part)
        self.unused = quotable(column.name for column in roles.free if column.name not in used)

    def _guess(self, columns: list[RawColumn], *, are_answers: bool) -> list[TaskGuess]:
        # A 0/1 column that is called `label` is no part of a checklist of flags.
        apart = [
            column for column in columns if self._kinds.get(column.name) == "choice" or _is_label(column)
        ]
        return guess_tasks(columns, self._roles.post, are_answers=are_answers, apart=apart)

    def _stated(self) -> list[TaskGuess]:
        columns = list(dict.fromkeys(map(self._roles.column, self._said.tasks)))
        tasks = self._guess(columns, are_answers=True)
        if unfit := [column.name for column in columns if not any(column in task.columns for task in tasks)]:
            raise Refusal(
                f"--task: {unfit[0]!r} holds neither two or more short labels, nor phrases of the posts."
            )
        return tasks

    def _found(self) -> list[TaskGuess]:
        free, answer_columns = self._roles.free, self._roles.sheet.answer_columns
        if tasks := self._guess(
            [column for column in free if column.name in answer_columns], are_answers=True
        ):
            return tasks
        free = [column for column in free if ANSWER_PREFIX.match(column.name)] or free
        metadata = [column for column in free if column.words & NOT_LABELS or column.name.startswith("_")]
        tasks = self._guess([column for column in free if column not in metadata], are_answers=False)
        used = {column for task in tasks for column in task.columns}
        # `label_id` may only number the labels of another column.
        rest = [column for column in free if column not in used and not any(map(column.recodes, used))]
        doubtful = [column for column in rest if column in metadata and (_is_rating(column) or not tasks)]
        further = self._guess(doubtful, are_answers=False)
        if not tasks and not further:
            raise Refusal(
                f"{self._roles.sheet.path}: no column seems to hold labels or evidence. "
                f"Name it with --task COLUMN. {self._roles.listed_columns}"
            )
        labels = [task for task in tasks if task.kind != "spans"]
        spans = [task for task in tasks if task.kind == "spans"]
        is_alone = not further and len(labels) <= 1 and len(spans) <= 1
        if is_alone and all(_is_plain(task, rest) for task in labels or spans):
            return tasks
        # `severity` is likelier than `gpt_label`, and that than `gender`.
        named = [task for task in [*labels, *further] if any(map(_is_rating, task.columns))]
        best = [task for task in named if _is_label(task.columns[0])] or named or labels or further
        likeliest = [task for task in [*tasks, *further] if task in best or task in spans]
        candidates = [_candidate(task, task in likeliest) for task in [*tasks, *further]]
        text = "Which columns hold the answers that a model should learn? Name each one."
        self.questions.append(Question(text, candidates))
        return likeliest

    def _by_span_label(self, task: TaskGuess, chosen: list[TaskGuess]) -> Iterator[tuple[str, TaskGuess]]:
        """Yield the task with its name; or one for each label of its spans, unless those are a choice's."""
        types = sorted(count_span_labels(task.columns[0].cells)) if task.kind == "spans" else []
        is_evidence = any(
            set(map(spelling_key, types)) <= set(map(spelling_key, other.labels)) for other in chosen
        )
        if len(types) < 2 or "span_labels" in self._said.reading.model_fields_set:
            yield self._name(task, task.column or ""), task
            return
        for labels in [types] if is_evidence else [[label] for label in types]:
            name = self._name(task, task.column or "" if is_evidence else labels[0])
            self.reading["span_labels"] = self.reading.get("span_labels", {}) | {name: labels}
            yield name, replace(task, reason=f"its spans that are labelled {', '.join(labels)}")

    def _name(self, task: TaskGuess, source: str) -> str:
        """Return a name after `source`, or else after the kind. The readers look for a column of it too."""
        source = ANSWER_PREFIX.sub("", question_of(source))
        name = "_".join(re.findall("[a-z0-9]+", source.lower()))[:40]
        if not name or NUMBER.fullmatch(name) or re.fullmatch(r"column\d+", name):
            name = {"choice": "label", "checklist": "labels", "spans": "evidence"}[task.kind]
        taken = set(map(header_key, self._roles.sheet.header)) - {header_key(task.column or "")}
        taken.update(map(header_key, [*RESERVED_TASK_NAMES, *self.tasks]))
        options = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
        return next(option for option in options if header_key(option) not in taken)

    def _add(self, name: str, task: TaskGuess) -> None:
        self.tasks[name] = task
        answer_columns = self._roles.sheet.answer_columns
        if task.column and answer_columns and task.column not in answer_columns:
            self.mapped[name] = task.column
        if task.kind == "spans":
            return
        codes, column = self.reading.get("codes", {}).get(name), task.columns[0].name
        kind, questions = self._kinds.get(column), []
        task.labels = _stated_labels(codes) or task.labels
        if len(task.columns) == 1:
            questions.append(_settle_kind(task, kind or (task.kind if codes else None)))
        if task.kind == "choice":
            # To call a column a choice also says that it need not be a scale.
            question = _settle_order(task, self._orders.get(column))
            questions.append(None if kind or any(questions) else question)
        self.questions += filter(None, questions)
        if task.has_votes:
            self.reading.setdefault("annotator", MAJORITY)
        if codes := _needed_codes(task, codes):
            self.reading["codes"] = self.reading.get("codes", {}) | {name: codes}


def _is_label(column: RawColumn) -> bool:
    return bool(column.words) and column.words <= LABEL_WORDS and not column.name[-1].isdigit()


def _is_rating(column: RawColumn) -> bool:
    """Return whether its name tells of labels, as `user_risk` and `rater2` do."""
    return bool(column.words & LABEL_WORDS or (column.words & ANNOTATOR_WORDS and column.name[-1].isdigit()))


def _is_plain(task: TaskGuess, others: list[RawColumn]) -> bool:
    """Return whether a file's only candidate is surely its task."""
    if len(task.columns) == 1:
        return _is_rating(task.columns[0]) or not any(map(_could_be_gold, others))
    # Any three flags look like a checklist. A question's boxes share its name, or are left open together.
    has_name = task.column not in (None, "is", "has") and not all(map(str.isdecimal, task.labels))
    gaps = {tuple(key in GAPS for key in column.keys) for column in task.columns}
    return has_name or (len(gaps) == 1 and any(gaps.pop()))


def _could_be_gold(column: RawColumn) -> bool:
    """Return whether it may hold labels in a form that was not recognised: numbers, or repeated values."""
    repeats = 1 < len(column.values) < len(column.filled) / 2 and column.mean_length <= MAX_QUOTED_CHARS
    return repeats or (len(column.values) > 1 and all(map(NUMBER.fullmatch, column.values)))


def _candidate(task: TaskGuess, is_likeliest: bool) -> PossibleAnswer:
    options = [word for column in task.columns for word in ("--task", column.name)]
    shown = ", ".join(task.labels[:SHOWN_LABELS]) + (", …" if len(task.labels) > SHOWN_LABELS else "")
    return PossibleAnswer(options, f"{task.reason}: {shown}" if shown else task.reason, is_likeliest)


def _settle_kind(task: TaskGuess, kind: str | None) -> Question | None:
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


def _settle_order(task: TaskGuess, order: str | None) -> Question | None:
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


def _stated_labels(codes: Any) -> list[str]:
    """Return the labels that a task's `reading.codes` name, if any."""
    if not isinstance(codes, dict):
        return []
    return codes.get(MULTI_HOT) or [
        label for label in dict.fromkeys(codes.values()) if label != NOT_ANNOTATED
    ]


def _needed_codes(task: TaskGuess, stated: Any) -> Any:
    """Return the task's `reading.codes`: the stated ones, and the cells that stand for no answer."""
    # In a checklist, a blank means that no label applies.
    gap_words = GAPS - {NOT_ANNOTATED} - (set() if task.kind == "choice" else {""})
    gaps = gap_words.intersection(key for column in task.columns for key in column.keys)
    if task.is_multi_hot and not isinstance(stated, dict):
        stated = {MULTI_HOT: task.labels} if gaps else MULTI_HOT
    return stated if isinstance(stated, str) else dict.fromkeys(sorted(gaps), NOT_ANNOTATED) | (stated or {})
