"""A sample as files: for a spreadsheet, Label Studio or doccano, each with its set-up from the codebook."""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, LabelledTask, Task, spelling_key
from riskfold.core.errors import refuse_if_any
from riskfold.data.corpus.rows import further_columns
from riskfold.data.tools.samples import NO_USER, REVIEW, SAMPLE_COLUMN, escape
from riskfold.report.render.formats import escape_markdown
from riskfold.sampling.request import Drawn

# doccano's limit.
MAX_LABEL_CHARS = 100


@dataclass(frozen=True)
class Assignment:
    """The posts and questions that annotators get."""

    drawn: Drawn
    codebook: Codebook
    # By role: the name that the study's own files have for its column, where the study says so.
    columns: Mapping[str, str]

    @property
    def tasks(self) -> dict[str, Task]:
        return {name: self.codebook.tasks[name] for name in self.drawn.tasks}

    def fields(self, names: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Yield each post's fields, with `user` and `post` under these `names`."""
        posts, record = self.drawn.posts, self.drawn.record
        further = further_columns(posts).to_dict("index")
        for row_id, post in posts.to_dict("index").items():
            user = {names["user"]: post["user"] or NO_USER} if "user" in post else {}
            ours = {SAMPLE_COLUMN: record.name if record else REVIEW, "row_id": row_id, **user}
            yield ours | further[row_id] | {names["post"]: post["post"]}

    def suggested(self, row_id: str) -> dict[str, list[str]]:
        """Return by task the labels that the model gave a post."""
        answers = {task: given.get(row_id) for task, given in self.drawn.suggestions.items()}
        lists = {task: [answer] if isinstance(answer, str) else answer for task, answer in answers.items()}
        return {task: list(labels) for task, labels in lists.items() if isinstance(labels, Iterable)}

    def suggestion_fields(self, row_id: str) -> dict[str, str]:
        given = self.suggested(row_id)
        return {
            f"suggested {task}": "; ".join(given[task]) or "none" if task in given else ""
            for task in self.drawn.suggestions
        }


def _spreadsheet(assignment: Assignment) -> dict[str, str]:
    usual = assignment.codebook.roles | {name: task.column or name for name, task in assignment.tasks.items()}
    names = usual | {**assignment.columns}
    rows = [
        fields
        | assignment.suggestion_fields(fields["row_id"])
        | {names[task]: "" for task in assignment.tasks}
        for fields in assignment.fields(names)
    ]
    # Without the byte order mark, Excel garbles every character outside ASCII.
    text = io.StringIO("\ufeff")
    text.seek(1)
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(escape, line) for line in lines)
    return {".csv": text.getvalue()}


def _label_studio(assignment: Assignment) -> dict[str, str]:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Text", name="post", value="$text")
    for name, task in assignment.tasks.items():
        ElementTree.SubElement(view, "Header", value=name)
        if not isinstance(task, LabelledTask):
            ElementTree.SubElement(
                ElementTree.SubElement(view, "Labels", name=name, toName="post"), "Label", value=name
            )
            continue
        how = (
            {"choice": "single-radio", "required": "true"}
            if isinstance(task, ChoiceTask)
            else {"choice": "multiple"}
        )
        choices = ElementTree.SubElement(view, "Choices", how, name=name, toName="post")
        for label, definition in task.labels.items():
            ElementTree.SubElement(choices, "Choice", {"hint": definition} if definition else {}, value=label)
    ElementTree.indent(view)
    items = []
    for fields in assignment.fields({"user": "user", "post": "text"}):
        results = [
            {"from_name": task, "to_name": "post", "type": "choices", "value": {"choices": labels}}
            for task, labels in assignment.suggested(fields["row_id"]).items()
            if labels
        ]
        predictions = {"predictions": [{"model_version": "riskfold", "result": results}]}
        items.append({"data": fields} | (predictions if results else {}))
    return {".json": _json(items), ".interface.xml": ElementTree.tostring(view, "unicode") + "\n"}


def _doccano(assignment: Assignment) -> dict[str, str]:
    tasks = assignment.tasks
    labels = [label for task in tasks.values() if isinstance(task, LabelledTask) for label in task.labels]
    spans = [name for name, task in tasks.items() if not isinstance(task, LabelledTask)]
    _check_labels_for_doccano(labels)
    # Its projects for one kind of answer have `label`. That for both has the other two.
    empty: dict[str, list[str]] = {"cats": [], "entities": []} if labels and spans else {"label": []}
    # A suggestion among the labels would be exported as the annotator's, even if nobody had seen it.
    lines = [
        json.dumps(fields | assignment.suggestion_fields(fields["row_id"]) | empty) + "\n"
        for fields in assignment.fields({"user": "user", "post": "text"})
    ]
    lists = {".labels.json": labels, ".span-labels.json": spans}
    set_up = {suffix: _json([{"text": name} for name in names]) for suffix, names in lists.items() if names}
    return {".jsonl": "".join(lines)} | set_up


def _check_labels_for_doccano(labels: list[str]) -> None:
    counts = Counter(map(spelling_key, labels))
    refuse_if_any(
        "--out: doccano has one list of labels for all tasks. Use .json or .csv, or rename these",
        [f"two tasks have {label!r}" for label, count in counts.items() if count > 1]
        + [
            f"{label!r} has over {MAX_LABEL_CHARS} characters"
            for label in labels
            if len(label) > MAX_LABEL_CHARS
        ],
    )


def _json(value: Any) -> str:
    return json.dumps(value, indent=1) + "\n"


def _guideline(assignment: Assignment, is_spreadsheet: bool) -> str:
    blocks = []
    for name, task in assignment.tasks.items():
        if isinstance(task, ChoiceTask):
            how = "Give exactly one label."
        elif isinstance(task, ChecklistTask):
            typed = f' Put "{task.separator}" between them, and write "none" if none does.'
            how = "Give every label that applies." + typed * is_spreadsheet
        else:
            supported = f"your answer to {task.explains}" if task.explains else task.statement
            how = f"Mark the shortest phrases that support {supported}" if supported else "Mark the phrases"
            how = f"{how.rstrip('.')}."
            typed = f' Copy them, with "{task.separator}" between them, or write "{task.none_word}".'
            how += typed * is_spreadsheet
        blocks += [f"## {escape_markdown(name)}", escape_markdown(how)]
        if isinstance(task, LabelledTask):
            lines = (
                f"- **{escape_markdown(label)}** {escape_markdown(text)}"
                for label, text in task.labels.items()
            )
            blocks.append("\n".join(map(str.rstrip, lines)))
    return "\n\n".join(blocks) + "\n"


# By the suffix of the file of posts. Each gives its files' texts by their suffixes, that of the posts first.
FORMATS: dict[str, Callable[[Assignment], dict[str, str]]] = {
    ".csv": _spreadsheet,
    ".json": _label_studio,
    ".jsonl": _doccano,
}


def sample_files(assignment: Assignment, suffix: str) -> dict[str, str]:
    """Return the text of each file by its suffix: the posts, the tool's set-up, and a guideline."""
    return FORMATS[suffix](assignment) | {".guideline.md": _guideline(assignment, suffix == ".csv")}
