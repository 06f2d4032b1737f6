"""doccano's exports: `id`, `text` and `label`, in a zip archive with a file for each annotator."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from riskfold.core.codebook import NOT_ANNOTATED, ChoiceTask
from riskfold.data.files.grid import Annotation, Sheet
from riskfold.data.files.lists import listed_items
from riskfold.data.tools.roles import Roles, from_records

ANSWER_COLUMNS = ("label", "labels", "cats", "entities", "annotations")


def read(sheet: Sheet, roles: Roles) -> Sheet:
    columns = [name for name in ANSWER_COLUMNS if sheet.has(name)]
    if not columns and not sheet.annotations:
        return sheet
    if roles.wants_post(sheet) and (text := _text_column(sheet)):
        sheet = roles.borrow(sheet, post=text, row_id="id")
    elif not _text_column(sheet) and not sheet.has("Comments"):
        return sheet
    if sheet.annotations and roles.wants_labels:
        sheet = _without_idle_members(sheet, columns)
    spans = [name for name in columns if _holds_spans(sheet, name)]
    # Any table may have the columns `text` and `label`.
    is_export = sheet.annotations or any(isinstance(cell, list) for cell in sheet.column("Comments"))
    if not is_export and sheet.has("id", "Comments") and roles.wants_labels:
        roles.refuse_rivals(sheet, columns)
    # An imported `label` can stand beside doccano's own `cats` and `entities`.
    answers = [name for name in columns if name in ("cats", "entities")] or columns
    sheet = replace(sheet, answer_columns=answers if is_export else (), annotated_text=_text_column(sheet))
    sheet = roles.route(sheet, labels=[name for name in columns if name not in spans], spans=spans)
    if sheet.annotations:
        return roles.unanswered(sheet)
    return roles.map_answers(sheet, ChoiceTask, lambda cell: NOT_ANNOTATED if cell == [] else cell)


def _without_idle_members(sheet: Sheet, columns: list[str]) -> Sheet:
    """Drop the project's members who gave no answer at all: doccano writes a file for each."""
    answers = zip(sheet.annotations, *map(sheet.texts, columns), strict=True)
    active = {annotation.annotator for annotation, *cells in answers if not set(cells) <= {"", "[]"}}
    return (
        sheet.keeping([annotation.annotator in active for annotation in sheet.annotations])
        if active
        else sheet
    )


def _text_column(sheet: Sheet) -> str | None:
    """Return the column of the texts, which some versions call `data`."""
    return next((name for name in ("text", "data") if sheet.has(name)), None)


def _holds_spans(sheet: Sheet, name: str) -> bool:
    match next(filter(None, map(listed_items, sheet.column(name))), None):
        case [[int(), int(), *_] | {"start_offset": _} | {"start": _}, *_]:
            return True
    return False


def _posts(sheet: Sheet) -> set[tuple[str, str]]:
    return set(zip(sheet.texts("id"), sheet.texts(_text_column(sheet) or "post"), strict=True))


def _share_posts(sheets: Collection[Sheet]) -> bool:
    """Return whether these files of one archive are annotators' copies of one project."""
    if not all(sheet.has("id") for sheet in sheets):
        return False
    posts = [post for sheet in sheets for post in _posts(sheet)]
    return (
        len(set(posts)) < len(posts)
        and len(dict(posts)) == len(set(posts))
        and all(text for _, text in posts)
    )


def stack_annotators(files: Mapping[str, Sheet]) -> Sheet | None:
    """Return an archive's files as one sheet, if each is one annotator's. Rows are counted through all."""
    sheets = {PurePosixPath(name).stem: sheet for name, sheet in files.items()}
    if not 1 < len(files) == len(sheets) or not _share_posts(sheets.values()):
        return None
    rows = (
        dict(zip(sheet.header, cells, strict=False)) for sheet in sheets.values() for _, cells in sheet.rows
    )
    records = list(enumerate(rows, start=1))
    annotations = [Annotation(post, name) for name, sheet in sheets.items() for post in sheet.texts("id")]
    return replace(from_records(next(iter(sheets.values())), records), annotations=annotations)
