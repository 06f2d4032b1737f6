"""A codebook says what is asked: tasks, labels, prompts, column names and score weights."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from riskfold.core.errors import Refusal, refuse_if_any, suggest, unknown
from riskfold.core.limits import MAX_LABELS, MAX_TASKS, check_count, check_entries
from riskfold.core.metrics import METRICS, metric_of_answers
from riskfold.core.phrase_f1 import PhraseMatching
from riskfold.core.reading import MULTI_HOT, OneOrMore, Reading, reading_field
from riskfold.core.schema import Name, Settings, read_yaml

SHIPPED = Path(__file__).parents[1] / "codebooks"
RESERVED_TASK_NAMES = ("row_id", "user", "post", "fold", "final", "overall")
PLACEHOLDER = re.compile(r"\{(\w+)\}")
# In a cell: this task was not annotated for this post.
NOT_ANNOTATED = "not annotated"
# What programs and people write in a cell that has no value.
GAP_WORDS = frozenset({"n/a", "na", "nan", "null", "#n/a", "<na>"})
INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")

# By the kind of a task that has no prompt of its own.
PLAIN_PROMPTS = {
    kind: f"{instruction}\n\nPost:\n{{post}}\n"
    for kind, instruction in {
        "spans": "Copy the shortest spans of the post that are evidence, one per line. "
        "If there is none, write none.",
        "choice": "Choose the label that fits the post.\n{definitions}",
        "checklist": "Say for each label whether it applies to the post.\n{definitions}",
    }.items()
}


def spelling_key(text: str) -> str:
    """Normalise a label or header: its case, spaces, accents and apostrophes, and 3.0 or 3e+00 for 3."""
    text = unicodedata.normalize("NFKC", INVISIBLE.sub("", text))
    key = " ".join(text.casefold().replace("’", "'").split())
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?e\+0[0-9]", key):
        key = str(float(key))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)


class HostedPrompt(Settings):
    """An alternative prompt for hosted models."""

    prompt: str
    """The text, with the same placeholders as the task's `prompt`."""
    guidance: dict[str, str] = {}
    """For each label, text to follow its definition."""
    reasons_key: str | None = None
    """The JSON key under which the prompt asks for reasons. Needed with `json_schema`."""


class BaseTask(Settings):
    """A task is one thing to predict. Each needs a `kind`, and takes these keys and those of its kind."""

    prompt: str
    """The language model's instruction. It contains `{post}` once, ideally last, and optionally
    `{definitions}` or `{labels}`.
    """
    hosted_prompts: dict[Name, HostedPrompt] = {}
    column: str | None = None
    """Its column in labelled files; by default the task's name."""
    submission_column: str | None = None
    """Its column in `submission.csv`; by default the task's name."""
    weight: float = Field(1.0, ge=0)
    """Its weight in the composite score."""
    unit: Literal["post", "user"] = Field("post", exclude_if=lambda unit: unit == "post")
    """Whether a label describes one post or all of a user's posts. Spans require `post`."""

    @property
    def high_risk(self) -> list[str]:
        """Return the labels that a screening must find, unless the study names others."""
        return []

    @model_validator(mode="before")
    @classmethod
    def _with_plain_prompt(cls, raw: Any) -> Any:
        # Not a default of the field: some digests leave defaults out, and `init` writes these very words.
        if isinstance(raw, dict) and "prompt" not in raw and raw.get("kind") in PLAIN_PROMPTS:
            return raw | {"prompt": PLAIN_PROMPTS[raw["kind"]]}
        return raw

    @model_validator(mode="after")
    def _check_prompts(self) -> Self:
        labels = self.labels if isinstance(self, LabelledTask) else {}
        allowed = ["post", "definitions", "labels"] if labels else ["post"]
        _check_placeholders("prompt", self.prompt, allowed)
        for name, hosted in self.hosted_prompts.items():
            key = f"hosted_prompts.{name}"
            _check_placeholders(f"{key}.prompt", hosted.prompt, allowed)
            for label in hosted.guidance.keys() - labels.keys():
                raise ValueError(f"{key}.guidance: {label!r} is no label; {suggest(label, labels)}")
            if hosted.guidance and "{definitions}" not in hosted.prompt:
                raise ValueError(f"{key}.guidance is shown in {{definitions}}, which the prompt lacks")
        return self


def _check_placeholders(key: str, prompt: str, allowed: list[str]) -> None:
    used = PLACEHOLDER.findall(prompt)
    if used.count("post") != 1:
        raise ValueError(f"{key} must hold {{post}} exactly once")
    for name in used:
        if name not in allowed:
            raise ValueError(f"{key} holds the unknown placeholder {{{name}}}; {suggest(name, allowed)}")


def _main_metric_of(kind: str) -> AfterValidator:
    """Return the check that a metric can be the main score of this kind of task."""

    def check(name: str) -> str:
        known = [key for key, metric in METRICS.items() if metric.can_be_main and kind in metric.task_kinds]
        if name not in known:
            advice = f"give one of {', '.join(known)}" if name in METRICS else suggest(name, known)
            raise ValueError(f"{name!r} cannot be the main score of a {kind} task; {advice}")
        return name

    return AfterValidator(check)


class LabelledTask(BaseTask):
    """A task that is answered from a list of labels."""

    labels: dict[str, str] = Field(min_length=1)
    """A list of names, or `name: definition` pairs."""
    statements: dict[str, str] = Field({}, exclude_if=lambda statements: not statements)
    """For each label, a sentence for probes to check against the post; by default the definition."""

    @model_validator(mode="after")
    def _check_statements(self) -> Self:
        for label in self.statements.keys() - self.labels.keys():
            raise ValueError(f"statements: {label!r} is no label; {suggest(label, self.labels)}")
        return self

    def statement_of(self, label: str) -> str:
        """Return what a frozen reader is asked of a post for this label. It is empty if nothing is."""
        return " ".join(self.statements.get(label, self.labels[label]).split())

    @field_validator("labels", mode="before")
    @classmethod
    def _accept_bare_names(cls, labels: Any) -> Any:
        if isinstance(labels, list | dict):
            check_count(len(labels), "labels", MAX_LABELS)
        if not isinstance(labels, list):
            return labels
        if any(isinstance(label, dict | list) or labels.count(label) > 1 for label in labels):
            raise ValueError("give a list of distinct names, or one 'name: definition' line per label")
        return dict.fromkeys(labels, "")

    @field_validator("labels")
    @classmethod
    def _check_distinct(cls, labels: dict[str, str]) -> dict[str, str]:
        if len({spelling_key(label) for label in labels} - {""}) < len(labels):
            raise ValueError("labels must not be blank, and must differ in more than case or spaces")
        return labels


class ChoiceTask(LabelledTask):
    """A task whose answer is exactly one label."""

    kind: Literal["choice"]
    """Each post has exactly one label."""
    ordered: bool = False
    """The labels form a scale, lowest first."""
    positive: OneOrMore | None = Field(None, exclude_if=lambda labels: labels is None)
    """The high-risk labels; by default a scale's upper half, including its middle level."""
    answer_prefix: str = "Answer:"
    """Text that starts the model's reply."""
    answer_words: dict[str, str] = {}
    """For each label, another word for the model to write. Needed if labels share their first token (`1`,
    `10`).
    """
    metric: Annotated[str, _main_metric_of("choice")] = "weighted_f1"
    """The main [metric](method.md#metrics)."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if len(self.labels) < 2:
            raise ValueError("labels: a choice needs at least two")
        if METRICS[self.metric].needs_order and not self.ordered:
            raise ValueError(f"metric {self.metric} needs 'ordered: true'")
        for label in self.answer_words.keys() - self.labels.keys():
            raise ValueError(f"answer_words: {label!r} is no label; {suggest(label, self.labels)}")
        return self

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        for problem in unknown("positive", self.positive or [], self.labels, "label"):
            raise ValueError(problem)
        if len(self.high_risk) == len(self.labels):
            raise ValueError("positive: leave at least one label for the negative cases")
        if self.ordered and self.high_risk != list(self.labels)[-len(self.high_risk) :]:
            raise ValueError("positive: on a scale, list a level together with all those above it")
        if METRICS[self.metric].needs_high_risk and not self.high_risk:
            raise ValueError(f"metric {self.metric} needs the label that is `positive`, or 'ordered: true'")
        return self

    @property
    def high_risk(self) -> list[str]:
        """Return the `positive` labels, or else a scale's upper half with its middle."""
        labels = list(self.labels)
        if self.positive:
            return [label for label in labels if label in self.positive]
        return labels[len(labels) // 2 :] if self.ordered else []


class ChecklistTask(LabelledTask):
    """A task whose answer is any number of labels."""

    kind: Literal["checklist"]
    """Each post has any number of labels."""
    separator: str = Field(";", min_length=1)
    """Separates labels within a cell."""
    present_word: str = "Yes"
    """The model's reply if a label applies."""
    absent_word: str = "No"
    """The model's reply otherwise."""
    metric: Annotated[str, _main_metric_of("checklist")] = "macro_f1"
    """The main metric."""


class SpansTask(BaseTask):
    """A task whose answer is phrases of the post."""

    kind: Literal["spans"]
    """Each post has any number of evidence phrases, quoted from its text."""
    answer_prefix: str = "Evidence:"
    """Text that starts the model's reply."""
    separator: str = Field(";", min_length=1)
    """Separates phrases within a cell."""
    none_word: str = Field("none", min_length=1)
    """The word for "no evidence"."""
    preamble_end: str | None = None
    """Discard a cell's text up to and including these words."""
    explains: str | None = None
    """The choice task that these phrases are evidence for."""
    statement: str = Field("", exclude_if=lambda statement: not statement)
    """The sentence for which probes seek evidence; by default the statements of `explains`."""
    matching: PhraseMatching = PhraseMatching()
    metric: Annotated[str, _main_metric_of("spans")] = "phrase_f1"
    """The main metric."""

    @model_validator(mode="after")
    def _is_of_posts(self) -> Self:
        if self.unit != "post":
            raise ValueError("unit: phrases belong to a post. Only a choice or a checklist can be of users")
        return self


Task = Annotated[ChoiceTask | SpansTask | ChecklistTask, Field(discriminator="kind")]


class Columns(Settings):
    """The default column names of the data files."""

    row_id: str = "row_id"
    """Each post's id."""
    user: str = "user"
    """Each post's author."""
    post: str = "post"
    """Each post's text."""
    order: str = Field("order", exclude_if=lambda name: name == "order")
    """Numbers or dates that order a user's posts, for tasks with `unit: user`."""


class Codebook(Settings):
    """The top-level keys of a [codebook](data.md#codebooks), the YAML file that defines what to predict."""

    columns: Columns = Columns()
    tasks: dict[Name, Task] = Field(min_length=1)
    subscores: dict[Name, Annotated[list[str], Field(min_length=1)]] = {}
    """Named lists of tasks, each reported as a weighted mean score."""
    reading: Reading = reading_field()

    @model_validator(mode="before")
    @classmethod
    def _check_size(cls, raw: Any) -> Any:
        if isinstance(raw, dict) and isinstance(raw.get("tasks"), dict):
            check_count(len(raw["tasks"]), "tasks", MAX_TASKS, "tasks")
        check_entries(raw)
        return raw

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name in self.tasks.keys() & set(RESERVED_TASK_NAMES):
            raise ValueError(f"tasks.{name}: this name is reserved")
        choices = [name for name, task in self.tasks.items() if isinstance(task, ChoiceTask)]
        for name, task in self.tasks.items():
            if isinstance(task, SpansTask) and task.explains not in (None, *choices):
                hint = suggest(str(task.explains), choices)
                raise ValueError(f"tasks.{name}.explains: {task.explains!r} is no choice task; {hint}")
            if isinstance(task, SpansTask) and task.explains in self.user_tasks:
                raise ValueError(f"tasks.{name}.explains: {task.explains} is a task of users, not of posts")
        if self.user_tasks and "order" in self.tasks:
            raise ValueError("tasks.order: beside a task of users, this name is reserved")
        if "composite" in self.subscores:
            raise ValueError("subscores.composite: this name is reserved")
        for score, names in self.composites.items():
            for name in set(names) - self.tasks.keys():
                raise ValueError(f"subscores.{score}: {name!r} is no task; {suggest(name, self.tasks)}")
            if not sum(self.tasks[name].weight for name in names):
                raise ValueError(f"the tasks of {score} all have weight 0")
        headers = ["row_id", *(task.submission_column or name for name, task in self.tasks.items())]
        if len(set(map(spelling_key, headers))) < len(headers):
            raise ValueError("two tasks have the same submission_column")
        for problem in self._reading_problems():
            raise ValueError(f"reading.{problem}")
        return self

    def _reading_problems(self) -> Iterator[str]:
        labelled = {name: task for name, task in self.tasks.items() if isinstance(task, LabelledTask)}
        yield from unknown("codes", self.reading.codes, labelled, "choice or checklist")
        yield from unknown(
            "span_labels", self.reading.span_labels, self.tasks.keys() - labelled, "spans task"
        )
        for name in self.reading.codes.keys() & labelled.keys():
            labels = {spelling_key(label): label for label in labelled[name].labels}
            order = self.multi_hot_order(name)
            if order is not None and sorted(map(spelling_key, order)) != sorted(labels):
                yield f"codes.{name}.{MULTI_HOT}: list each of these once: {', '.join(labels.values())}"
            for code, label in self.codes(name).items():
                if spelling_key(label) not in (*labels, NOT_ANNOTATED):
                    yield f"codes.{name}: there is no label {label!r}; {suggest(label, labels.values())}"
                elif code in labels and code != spelling_key(label):
                    # Answers that riskfold wrote would be read as other labels.
                    yield f"codes.{name}: {code} is itself a label, so it cannot stand for {label!r}"

    def codes(self, name: str) -> dict[str, str]:
        """Return the label that each code in a task's column stands for, by the code's spelling key."""
        task, codes = self.tasks[name], self.reading.codes.get(name)
        if isinstance(codes, dict):
            return {spelling_key(code): label for code, label in codes.items() if isinstance(label, str)}
        if codes in (None, MULTI_HOT) or not isinstance(task, LabelledTask):
            return {}
        first = 1 if codes == "from 1" else 0
        return {str(number): label for number, label in enumerate(task.labels, first)}

    def multi_hot_order(self, name: str) -> list[str] | None:
        """Return the labels that a cell's zeros and ones stand for in turn, if `reading.codes` says so."""
        match self.reading.codes.get(name), self.tasks[name]:
            case {"multi-hot": list(order)}, _:
                return order
            case "multi-hot", LabelledTask(labels=labels):
                return list(labels)
        return None

    def read_as(self, reading: Reading, key: str) -> Self:
        """Return this codebook with the keys that `reading` sets. `key` is its place in the config."""
        if not reading.model_fields_set:
            return self
        given = self.reading.model_dump(exclude_unset=True)
        for name, value in reading.model_dump(exclude_unset=True).items():
            # Keys that go by task are replaced task by task.
            given[name] = given.get(name, {}) | value if isinstance(value, dict) else value
        merged = self.model_copy(update={"reading": Reading(**given)})
        problems = [f"{key}.{problem}" for problem in merged._reading_problems()]
        refuse_if_any("These keys do not fit the codebook", problems)
        return merged

    def without_statements(self) -> Self:
        """Return the codebook as digests hold it. A system that reads statements digests those itself."""
        tasks = {
            name: task.model_copy(
                update={"statements": {}} if isinstance(task, LabelledTask) else {"statement": ""}
            )
            for name, task in self.tasks.items()
        }
        return self.model_copy(update={"tasks": tasks})

    def for_answers(self) -> Self:
        """Return the codebook with main metrics that need no probabilities."""
        tasks = {
            name: task.model_copy(update={"metric": metric_of_answers(task)})
            for name, task in self.tasks.items()
        }
        return self.model_copy(update={"tasks": tasks})

    @property
    def user_tasks(self) -> list[str]:
        """Return the names of the tasks that have one answer for each user."""
        return [name for name, task in self.tasks.items() if task.unit == "user"]

    def has_user_task(self, names: Iterable[str]) -> bool:
        return any(self.tasks[name].unit == "user" for name in names)

    def are_of_users(self, names: Iterable[str]) -> bool:
        return all(self.tasks[name].unit == "user" for name in names)

    @property
    def names_order(self) -> bool:
        """Return whether it says which column orders the posts, so that labelled files must have that."""
        return bool(self.user_tasks) and self.columns.order != Columns().order

    @property
    def roles(self) -> dict[str, str]:
        """Return the usual name of each column that is no task's."""
        return {role: name for role, name in self.columns if role != "order" or self.user_tasks}

    @property
    def composites(self) -> dict[str, list[str]]:
        """Return each weighted mean of task scores, with its tasks."""
        return {"composite": list(self.tasks), **self.subscores}


def load_codebook(name_or_path: str) -> Codebook:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    path = shipped.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        hint = suggest(name_or_path, shipped)
        raise Refusal(f"codebook: {name_or_path!r} is neither a file nor a shipped codebook; {hint}")
    return Codebook.parse(read_yaml(path, as_text=True), f"The codebook {name_or_path}")
