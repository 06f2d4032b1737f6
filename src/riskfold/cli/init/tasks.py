"""The tasks of a new study: as the user says, as is plain, or else as a question."""

import re
from collections.abc import Iterator
from dataclasses import replace

from riskfold.cli.init.labels import needed_codes, settle_kind, settle_order, stated_labels
from riskfold.cli.init.questions import Candidate, Question, Statements
from riskfold.cli.init.roles import SettledRoles
from riskfold.core.codebook import RESERVED_TASK_NAMES, spelling_key
from riskfold.core.errors import Refusal
from riskfold.core.reading import MAJORITY
from riskfold.data.cells import MAX_QUOTED_CHARS
from riskfold.data.columns import name_words, quotable
from riskfold.data.guess.column import Column
from riskfold.data.guess.roles import NOT_LABELS
from riskfold.data.guess.scales import SCALE_WORDS
from riskfold.data.guess.tasks import NUMBER, TaskGuess, guess_tasks
from riskfold.data.sheets import header_key
from riskfold.data.span_labels import count_span_labels
from riskfold.data.tools.responses import question_of

# In the name of a column of labels.
LABEL_WORDS = SCALE_WORDS | {"label", "labels", "class", "target", "category", "gold", "annotations"}
# Mechanical Turk begins the names of its answers so.
ANSWER_PREFIX = "Answer."
SHOWN_LABELS = 4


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
        for name in {*self._kinds, *self._orders} - used:
            raise Refusal(f"--kind and --order describe a task, and {name!r} is none. Add: --task {name}")
        for task in chosen:
            for name, part in self._by_span_label(task, chosen):
                self._add(name, part)
        self.unused = quotable(column.name for column in roles.free if column.name not in used)

    def _stated(self) -> list[TaskGuess]:
        columns = list(dict.fromkeys(map(self._roles.column, self._said.tasks)))
        tasks = guess_tasks(columns, self._roles.post, are_answers=True)
        for column in set(columns) - {column for task in tasks for column in task.columns}:
            raise Refusal(
                f"--task: {column.name!r} holds neither two or more short labels, nor phrases of the posts."
            )
        return tasks

    def _found(self) -> list[TaskGuess]:
        free, post = self._roles.free, self._roles.post
        if tasks := guess_tasks(list(filter(self._is_tools_answer, free)), post, are_answers=True):
            return tasks
        metadata = [column for column in free if column.words & NOT_LABELS or column.name.startswith("_")]
        others = [column for column in free if column not in metadata]
        tasks = guess_tasks(others, post, are_answers=False)
        used = {column for task in tasks for column in task.columns}
        # `label_id` is a candidate too, unless it only numbers the labels of another column.
        doubtful = [column for column in metadata if column.words & LABEL_WORDS or not tasks]
        doubtful = [column for column in doubtful if not any(map(column.recodes, used))]
        further = guess_tasks(doubtful, post, are_answers=False)
        if not tasks and not further:
            raise Refusal(
                f"{self._roles.sheet.path}: no column seems to hold labels or evidence. "
                f"Name it with --task COLUMN. {self._roles.listed_columns}"
            )
        labels = [task for task in tasks if task.kind != "spans"]
        spans = [task for task in tasks if task.kind == "spans"]
        named = [task for task in labels if name_words(task.column or "") & LABEL_WORDS]
        has_rival = further or len(labels) > 1 or len(spans) > 1
        if not has_rival and (named or not any(_could_be_gold(one) for one in others if one not in used)):
            return tasks
        # `severity` is likelier than `gpt_label`.
        best = [task for task in named if name_words(task.column or "") <= LABEL_WORDS] or named or labels
        likeliest = [task for task in tasks if task in best or task in spans] or further
        candidates = [_candidate(task, task in likeliest) for task in [*tasks, *further]]
        text = "Which columns hold the answers that a model should learn? Name each one."
        self.questions.append(Question(text, candidates))
        return likeliest

    def _is_tools_answer(self, column: Column) -> bool:
        return column.name in self._roles.sheet.answer_columns or column.name.startswith(ANSWER_PREFIX)

    def _by_span_label(self, task: TaskGuess, chosen: list[TaskGuess]) -> Iterator[tuple[str, TaskGuess]]:
        """Yield the task with its name; or one for each label of its spans, unless those are a choice's."""
        types = sorted(count_span_labels(task.columns[0].cells)) if task.kind == "spans" else []
        is_evidence = any(
            set(map(spelling_key, types)) <= set(map(spelling_key, one.labels)) for one in chosen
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
        source = question_of(source).removeprefix(ANSWER_PREFIX)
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
        task.labels = stated_labels(codes) or task.labels
        if len(task.columns) == 1:
            questions.append(settle_kind(task, kind or (task.kind if codes else None)))
        if task.kind == "choice":
            # To call a column a choice also says that it need not be a scale.
            question = settle_order(task, self._orders.get(column))
            questions.append(None if kind or any(questions) else question)
        self.questions += filter(None, questions)
        if task.has_votes:
            self.reading.setdefault("annotator", MAJORITY)
        if codes := needed_codes(task, codes):
            self.reading["codes"] = self.reading.get("codes", {}) | {name: codes}


def _could_be_gold(column: Column) -> bool:
    """Return whether it may hold labels in a form that was not recognised: numbers, or repeated values."""
    repeats = 1 < len(column.values) < len(column.filled) / 2 and column.mean_length <= MAX_QUOTED_CHARS
    return repeats or (len(column.values) > 1 and all(map(NUMBER.fullmatch, column.values)))


def _candidate(task: TaskGuess, is_likeliest: bool) -> Candidate:
    options = [word for column in task.columns for word in ("--task", column.name)]
    shown = ", ".join(task.labels[:SHOWN_LABELS]) + (", …" if len(task.labels) > SHOWN_LABELS else "")
    return Candidate(options, f"{task.reason}: {shown}" if shown else task.reason, is_likeliest)
