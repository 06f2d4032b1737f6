"""A user's file as a plain table, whichever tool exported it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from riskfold.core.codebook import ChecklistTask, Codebook
from riskfold.data.columns import column_spellings
from riskfold.data.files.fields import nested_names, with_fields, with_nested_fields
from riskfold.data.files.grid import Sheet, Spellings
from riskfold.data.files.large_files import read_pieces
from riskfold.data.files.sheets import (
    check_limits,
    has_extra_cell,
    only_sheet,
    read_sheets,
    refusing_unreadable,
)
from riskfold.data.tools import doccano, label_studio, prodigy, qualtrics, redcap, reddit, responses, samples
from riskfold.data.tools.roles import Roles
from riskfold.data.tools.statuses import without_unusable_rows

# Each returns the very sheet that it was given, unless that has its tool's shape.
READERS = (
    qualtrics.read,
    redcap.read,
    label_studio.read,
    responses.read,
    prodigy.read,
    reddit.read,
    doccano.read,
)


def read_table(path: Path, wanted: Spellings, codebook: Codebook, *, needs_post: bool = True) -> Sheet:
    """Return a file as a plain table. `wanted` are the roles to look for, with their columns' names."""
    sheets = read_sheets(path, wanted, codebook.reading)
    sheet = doccano.stack_annotators(sheets) or only_sheet(sheets)
    sheet = _as_plain_table(sheet, wanted, codebook, needs_post=needs_post)
    check_limits(path, len(sheet.rows), len(sheet.header))
    return sheet


def stream_table(path: Path, wanted: Spellings, codebook: Codebook) -> Iterator[Sheet]:
    """Yield the rows of `read_table` piece by piece, or all at once if the file does not allow that."""
    as_plain = partial(_as_plain_table, wanted=wanted, codebook=codebook)
    with refusing_unreadable(path):
        pieces = read_pieces(path, wanted, codebook.reading)
        first = next(pieces, None)
        # R's row names, a survey's header rows and annotators' rows are read by what other rows hold.
        if (
            first is None
            or has_extra_cell(first)
            or (plain := as_plain(first)).annotations
            or len(plain.rows) != len(first.rows)
        ):
            yield read_table(path, wanted, codebook)
            return
        for sheet, following in pairwise(chain([first], pieces, [None])):
            assert sheet
            yield as_plain(replace(sheet, is_batch=True, is_last=following is None))


def _as_plain_table(sheet: Sheet, wanted: Spellings, codebook: Codebook, *, needs_post: bool = True) -> Sheet:
    """Return a row for each post and annotator, with a column for each role that the export gives."""
    usual = column_spellings(codebook, ["row_id", "user", "post", *codebook.tasks], {})
    roles = Roles({**usual, **wanted}, codebook, any(role in codebook.tasks for role in wanted), needs_post)
    sheet = (
        _from_sample(sheet, roles, usual)
        if samples.has_field(sheet, samples.SAMPLE_COLUMN)
        else _from_any_tool(sheet, roles)
    )
    sheet = reddit.join_named_columns(without_unusable_rows(sheet, roles), roles)
    reading = codebook.reading
    if sheet.annotations or not (reading.annotator or "annotator_column" in reading.model_fields_set):
        return sheet
    if names := sheet.named([reading.annotator_column]):
        return roles.annotated_by(sheet, sheet.texts(names[0]))
    return responses.with_votes_apart(sheet, roles) if roles.wants_labels else sheet


def _from_any_tool(sheet: Sheet, roles: Roles) -> Sheet:
    sheet = _with_named_fields(sheet, roles)
    for read in READERS:
        if (plain := read(sheet, roles)) is not sheet:
            # A reader may have brought more columns to light.
            return _with_named_fields(plain, roles)
    return sheet


def _from_sample(sheet: Sheet, roles: Roles, usual: Spellings) -> Sheet:
    """Read a file that `riskfold sample` began, whatever the study's other files call their columns."""
    present = {
        role: names for role, names in roles.spellings.items() if role not in usual or sheet.named(names)
    }
    # A tool's ids would repeat from one project to the next.
    own_ids = {"row_id": ["row_id"]} if samples.has_field(sheet, "row_id") else {}
    plain = _from_any_tool(sheet, replace(roles, spellings={**usual, **present, **own_ids}))
    if not samples.is_export(plain):
        for name in plain.header:
            plain = plain.mapping(name, samples.unescape)
    elif samples.is_review(plain):
        # A tool writes no column for a checklist that nobody ticked.
        for name, task in roles.codebook.tasks.items():
            if isinstance(task, ChecklistTask) and not plain.named([*usual[name], *roles.spellings[name]]):
                plain = plain.with_column(name, [[] for _ in plain.rows])
    plain = samples.with_own_ids(plain, roles.spellings["row_id"])
    return samples.under_wanted_names(plain, {**usual, **own_ids}, roles.spellings)


def _with_named_fields(sheet: Sheet, roles: Roles) -> Sheet:
    reading = roles.codebook.reading
    names = [name for role, spellings in roles.spellings.items() if role != "post" for name in spellings]
    sheet = with_fields(sheet, [*names, reading.annotator_column, *filter(None, [reading.status_column])])
    # The columns of a post are joined as paragraphs, later.
    for name in roles.spellings["post"]:
        sheet = with_nested_fields(sheet, name)
    # A tweet holds its writer as an object, whose other fields change from day to day.
    user = roles.header(sheet, "user")
    if user and (path := f"{user}.id") in nested_names(sheet, user):
        return sheet.with_column(user, with_fields(sheet, [path]).column(path))
    return sheet
