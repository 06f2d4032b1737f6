"""Prodigy's `db-out`: a line for each question that an annotator accepted, rejected or ignored."""

from collections import defaultdict
from dataclasses import replace

from riskfold.core.codebook import NOT_ANNOTATED, ChoiceTask, LabelledTask, spelling_key
from riskfold.core.errors import Refusal
from riskfold.data.files.grid import Cell, Sheet, objects
from riskfold.data.tools.roles import Roles

ANSWERS = {"accept", "reject", "ignore"}
# These interfaces ask for no spans. Any that they show were found by a pattern or a model.
LABEL_VIEWS = {"choice", "classification"}


def read(sheet: Sheet, roles: Roles) -> Sheet:
    answers = set(sheet.texts("answer")) - {""}
    headers = roles.task_headers(sheet).values()
    if not answers or not answers <= ANSWERS or ("answer" in headers and not sheet.has("_task_hash")):
        return sheet
    columns = sheet.header
    sheet = replace(sheet, answer_columns=_answer_columns(sheet), annotated_text="text")
    metas = [next(iter(objects(cell)), {}) for cell in sheet.column("meta")]
    for key in dict.fromkeys(key for meta in metas for key in meta):
        sheet = sheet.with_column(f"meta.{key}", [str(meta.get(key, "")) for meta in metas])
    if roles.wants_post(sheet):
        sheet = roles.borrow(sheet, post="text", row_id="meta.row_id", user="meta.user")
    names = zip(sheet.texts("_annotator_id"), sheet.texts("_session_id"), strict=True)
    sheet = roles.annotated_by(sheet, [annotator or session for annotator, session in names])
    if not roles.wants_labels:
        return sheet
    skipped = [answer in ("ignore", "") for answer in sheet.texts("answer")]
    sheet = sheet.leaving_out(skipped, "ignored example(s)")
    if sheet.annotations and (tasks := _asked_label_by_label(sheet, roles)):
        sheet = _gather_labels(sheet, tasks, roles)
    elif "answer" in headers or (not headers and sheet.answer_columns == ["answer"]):
        # The question had two answers, and "reject" is one of them.
        return sheet
    elif not headers and sheet.annotations and sheet.answer_columns == ["label"]:
        return _with_accepted_labels(sheet)
    sheet = sheet.leaving_out([answer == "reject" for answer in sheet.texts("answer")], "rejected example(s)")
    if sheet.has("accept"):
        chosen = zip(sheet.column("accept"), sheet.column("options"), strict=True)
        sheet = sheet.with_column("accept", [_option_names(ids, options, roles) for ids, options in chosen])
    if sheet.has("spans"):
        sheet = sheet.mapping("spans", _accepted_spans)
    sheet = roles.route(sheet, labels=["accept"], spans=["spans"])
    return roles.unanswered(_without_unasked(sheet, columns, roles))


def _answer_columns(sheet: Sheet) -> list[str]:
    """Return the columns of chosen options and spans, or else `label` if it varies, or else `answer`."""
    views = set(sheet.texts("_view_id"))
    chosen = [name for name in ("accept", "spans") if any(sheet.column(name))]
    if chosen := [name for name in chosen if name == "accept" or not views <= LABEL_VIEWS]:
        return chosen
    return ["label"] if len(set(sheet.texts("label"))) > 1 else ["answer"]


def _with_accepted_labels(sheet: Sheet) -> Sheet:
    """Give each line all accepted labels of its post, for a file that is read without a task."""
    accepted = defaultdict(list)
    for key, label, answer in zip(
        sheet.annotations, sheet.texts("label"), sheet.texts("answer"), strict=True
    ):
        if answer == "accept":
            accepted[key].append(label)
    return sheet.with_column("label", [accepted[key] for key in sheet.annotations])


def _without_unasked(sheet: Sheet, columns: list[str], roles: Roles) -> Sheet:
    """Mark a task as not annotated where a line did not ask it, as in merged datasets.

    `columns` are the file's own.
    """
    views = sheet.texts("_view_id")
    for name, header in roles.task_headers(sheet).items():
        if header in columns and header not in ("accept", "spans") and roles.is_named(name):
            continue
        if isinstance(roles.codebook.tasks[name], LabelledTask):
            sheet = sheet.not_annotated(header, [view.endswith("_manual") for view in views])
        else:
            sheet = sheet.not_annotated(header, [view in LABEL_VIEWS for view in views])
    return sheet


def _accepted_spans(cell: Cell) -> Cell:
    unwanted = [span for span in objects(cell) if span.get("answer", "accept") != "accept"]
    return [span for span in cell if span not in unwanted] if unwanted else cell


def _option_names(ids: Cell, options: Cell, roles: Roles) -> Cell:
    """Return the ids of the chosen options, or their texts where those are the codebook's labels."""
    if not isinstance(ids, list):
        return ids or []
    known = roles.all_label_keys()
    texts = {str(option.get("id")): str(option.get("text")) for option in objects(options)}
    if all(spelling_key(text) in known for text in texts.values()):
        return [texts.get(str(chosen), chosen) for chosen in ids]
    return ids


def _asked_label_by_label(sheet: Sheet, roles: Roles) -> dict[str, LabelledTask]:
    """Return the tasks for which each line asks whether one `label` applies."""
    asked = set(map(spelling_key, sheet.texts("label")))

    def is_imported(task: str) -> bool:
        is_own = roles.header(sheet, task) in (None, *sheet.answer_columns)
        return not is_own and not roles.is_named(task) and "accept" not in sheet.answer_columns

    return {
        name: task
        for name, task in roles.codebook.tasks.items()
        if isinstance(task, LabelledTask)
        and asked & set(map(spelling_key, task.labels))
        and (roles.header(sheet, name) == "label" or roles.is_open(sheet, name) or is_imported(name))
    }


def _gather_labels(sheet: Sheet, tasks: dict[str, LabelledTask], roles: Roles) -> Sheet:
    """Return one row for each post and annotator, with the labels that their answers settle."""
    verdicts: dict[tuple[str, str], dict[str, bool]] = defaultdict(dict)
    firsts = []
    for (number, _), key, label, answer in zip(
        sheet.rows, sheet.annotations, sheet.texts("label"), sheet.texts("answer"), strict=True
    ):
        firsts.append(key not in verdicts)
        applies = verdicts[key].setdefault(spelling_key(label), answer == "accept")
        if applies != (answer == "accept"):
            raise Refusal(f"{sheet.path}, row {number}: its annotator has another answer to this; keep one.")
        if "" in verdicts[key] and len(verdicts[key]) > 1:
            raise Refusal(
                f"{sheet.path}, row {number}: this post has lines that ask about a label, and others. "
                "Export each dataset to a file of its own, and set data.join."
            )
    sheet = sheet.keeping(firsts)
    known = roles.all_label_keys()
    for name, task in tasks.items():
        cells = [_settled(task, verdicts[key], known) for key in sheet.annotations]
        sheet = sheet.with_column(roles.header(sheet, name) or name, cells)
    settled = zip(*(sheet.column(str(roles.header(sheet, name))) for name in tasks), strict=True)
    is_rejected = [
        not any(verdicts[key].values()) and all(cell == NOT_ANNOTATED for cell in cells)
        for key, cells in zip(sheet.annotations, settled, strict=True)
    ]
    return sheet.with_column("answer", ["reject" if flag else "accept" for flag in is_rejected])


def _settled(task: LabelledTask, verdicts: dict[str, bool], known: set[str]) -> Cell:
    """Return the task's answer. A label that was never asked about does not count as absent."""
    labels = list(map(spelling_key, task.labels))
    # An unknown label stays, to be refused.
    accepted = [
        label for label, applies in verdicts.items() if applies and (label in labels or label not in known)
    ]
    unasked = [label for label in labels if label not in verdicts]
    if isinstance(task, ChoiceTask):
        return accepted or (unasked if len(unasked) == 1 else NOT_ANNOTATED)
    return NOT_ANNOTATED if unasked else accepted
