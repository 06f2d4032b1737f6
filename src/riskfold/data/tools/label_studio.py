"""Label Studio's exports: JSON, with annotations inside each task; JSON-MIN and CSV, with a row for each."""

from collections import defaultdict
from typing import Any

from riskfold.core.codebook import ChecklistTask
from riskfold.data.grid import Sheet, is_blank, objects
from riskfold.data.tools.roles import Roles, from_records

LABEL_VALUES = {"choices", "taxonomy", "rating", "number"}


def read(sheet: Sheet, roles: Roles) -> Sheet:
    labels: list[str] = []
    spans: list[str] = []
    key = "completions" if sheet.has("completions") else "annotations"
    if sheet.has("data", key) and all(map(objects, sheet.column("data"))):
        sheet, labels, spans = _flatten(sheet, key, roles)
    elif not sheet.has("annotator", "annotation_id"):
        return sheet
    if roles.wants_labels:
        sheet = sheet.leaving_out(
            list(map(is_blank, sheet.column("annotation_id"))), "task(s) with no annotation"
        )
    if roles.wants_post(sheet) and sheet.has("text"):
        sheet = roles.borrow(sheet, post="text", row_id="id")
    sheet = roles.unanswered(roles.route(sheet, labels=labels, spans=spans))
    for name, task in roles.codebook.tasks.items():
        # Where nothing is ticked, Label Studio writes no result.
        if isinstance(task, ChecklistTask) and (header := roles.header(sheet, name)):
            sheet = sheet.with_column(
                header, [[] if is_blank(cell) else cell for cell in sheet.column(header)]
            )
    return roles.annotated_by(sheet, sheet.texts("annotator"), tool_ids="id")


def _flatten(sheet: Sheet, key: str, roles: Roles) -> tuple[Sheet, list[str], list[str]]:
    """A row for each annotation, as in JSON-MIN, and the names of the controls for labels and for spans."""
    rows = []
    labels: dict[str, None] = {}
    spans: dict[str, None] = {}
    cancelled = []
    tasks = zip(sheet.rows, sheet.column("id"), sheet.column("data"), sheet.column(key), strict=True)
    for (number, _), task_id, data, cell in tasks:
        done = [one for one in objects(cell) if not one.get("was_cancelled") and not one.get("skipped")]
        cancelled.append(len(done) < len(objects(cell)))
        for annotation in done or [{}]:
            results = _results(annotation)
            for control, values in results.items():
                (labels if LABEL_VALUES & values[0].keys() else spans)[control] = None
            about = {"annotator": _annotator(annotation), "annotation_id": "given" if done else ""}
            rows.append((number, {"id": task_id or number, **objects(data)[0]}, results | about))
    if roles.wants_labels:
        sheet = sheet.counting(cancelled, "task(s) have a cancelled annotation, which was not read")
    # Labels that were imported with a task are not its annotator's answers.
    posts = roles.spellings["post"]
    hidden = (labels.keys() | spans.keys()) - {"text", *posts}
    records = [
        (
            number,
            results | {name: value for name, value in data.items() if name not in hidden | {"annotator"}},
        )
        for number, data, results in rows
    ]
    return from_records(sheet, records), list(labels), [name for name in spans if name in hidden]


def _results(annotation: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The values of an annotation, by the name of their control. A relation has none."""
    results = defaultdict(list)
    for result in objects(annotation.get("result")):
        match result:
            case {"from_name": str(control), "value": dict(value)}:
                results[control].append(value)
    return results


def _annotator(annotation: dict[str, Any]) -> Any:
    match annotation.get("completed_by"):
        case dict(user):
            return user.get("email") or user.get("id")
        case user:
            return user
