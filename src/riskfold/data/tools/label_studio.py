"""Label Studio's exports: JSON, with annotations inside each task; JSON-MIN and CSV, with a row for each."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from riskfold.core.codebook import ChecklistTask
from riskfold.data.files.grid import Sheet, is_blank, objects
from riskfold.data.tools.roles import Roles, from_records
from riskfold.data.tools.statuses import LEFT_OUT, is_unusable_work

LABEL_VALUES = {"choices", "taxonomy", "rating", "number"}
# What Label Studio adds to each row of JSON-MIN and CSV.
OWN_COLUMNS = {"id", "annotator", "annotation_id", "lead_time", "agreement"}


def read(sheet: Sheet, roles: Roles) -> Sheet:
    labels: list[str] = []
    spans: list[str] = []
    key = "completions" if sheet.has("completions") else "annotations"
    if sheet.has("data", key) and all(map(objects, sheet.column("data"))):
        sheet, labels, spans = _flatten(sheet, key, roles)
    elif not sheet.has("annotator", "annotation_id"):
        return sheet
    elif roles.wants_labels:
        # These formats do not tell a control from an imported column, unless both have one name.
        columns = [name for name in sheet.header if name not in OWN_COLUMNS and not name.startswith("_data_")]
        roles.refuse_rivals(sheet, columns)
    if roles.wants_labels:
        sheet = sheet.leaving_out(
            list(map(is_blank, sheet.column("annotation_id"))), "task(s) with no annotation"
        )
    if roles.wants_post(sheet) and sheet.has("text"):
        sheet = roles.borrow(sheet, post="text", row_id="id")
    sheet = roles.unanswered(roles.route(sheet, labels=labels, spans=spans))
    # Where nothing is ticked, Label Studio writes no result.
    sheet = roles.map_answers(sheet, ChecklistTask, lambda cell: [] if is_blank(cell) else cell)
    return roles.annotated_by(replace(sheet, annotated_text="text"), sheet.texts("annotator"), tool_ids="id")


def _flatten(sheet: Sheet, key: str, roles: Roles) -> tuple[Sheet, list[str], list[str]]:
    """Return a row for each annotation, as in JSON-MIN, and the controls for labels and for spans."""
    rows = []
    labels: dict[str, None] = {}
    spans: dict[str, None] = {}
    # By control: the tasks in which it describes a span.
    of_spans: dict[str, set[int]] = defaultdict(set)
    unusable = []
    for number, cells in sheet.rows:
        task = dict(zip(sheet.header, cells, strict=False))
        done = [work for work in objects(task[key]) if not is_unusable_work(work)]
        unusable.append(len(done) < len(objects(task[key])))
        nested = {name: cell for name, cell in task.items() if name.startswith(("data.", "meta."))}
        data = {"id": task.get("id") or number, **nested, **objects(task["data"])[0]}
        for annotation in done or [{}]:
            results = defaultdict(list)
            for control, value in _results(annotation):
                if _describes_span(value):
                    of_spans[control].add(number)
                else:
                    results[control].append(value)
                    (labels if LABEL_VALUES & value.keys() else spans)[control] = None
            about = {"annotator": _annotator(annotation), "annotation_id": "given" if done else ""}
            rows.append((number, data, results | about))
    if roles.wants_labels:
        what = f"task(s) have a cancelled, {LEFT_OUT} annotation, which was not read"
        sheet = sheet.counting(unusable, what, for_tables=True)
        for control, numbers in of_spans.items():
            what = f"task(s) answer {control!r} for a span, which was not read as the post's answer"
            advice = "A post's label needs a control without perRegion."
            sheet = sheet.counting([number in numbers for number, _ in sheet.rows], what, advice)
    # Labels that were imported with a task are not its annotator's answers.
    hidden = {*labels, *spans, *of_spans} - {"text", *roles.spellings["post"]}
    unread = hidden | {"annotator"}
    records = [
        (number, results | {name: value for name, value in data.items() if name not in unread})
        for number, data, results in rows
    ]
    span_controls = [name for name in spans if name in hidden]
    flat = replace(from_records(sheet, records), answer_columns=[*labels, *span_controls])
    return flat, list(labels), span_controls


def _results(annotation: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the values of an annotation, each with the name of its control. A relation has none."""
    for result in objects(annotation.get("result")):
        match result:
            case {"from_name": str(control), "value": dict(value)}:
                yield control, value


def _describes_span(value: dict[str, Any]) -> bool:
    """Return whether this is a choice or a comment on one span, by a control with `perRegion`."""
    return "start" in value and bool(LABEL_VALUES & value.keys() or isinstance(value.get("text"), list))


def _annotator(annotation: dict[str, Any]) -> Any:
    match annotation.get("completed_by"):
        case dict(user):
            return user.get("email") or user.get("id")
        case user:
            return user
