"""Any tool's export as a plain table."""

from riskfold.core.codebook import Codebook
from riskfold.data.columns import column_spellings
from riskfold.data.files.fields import nested_names, with_fields, with_nested_fields
from riskfold.data.files.grid import Sheet, Spellings
from riskfold.data.tools import doccano, label_studio, prodigy, qualtrics, redcap, reddit, responses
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


def as_plain_table(sheet: Sheet, wanted: Spellings, codebook: Codebook, *, needs_post: bool) -> Sheet:
    """A row for each post and annotator, with a column for each role that the export gives."""
    usual = column_spellings(codebook, ["row_id", "user", "post", *codebook.tasks], {})
    roles = Roles({**usual, **wanted}, codebook, any(role in codebook.tasks for role in wanted), needs_post)
    sheet = _with_named_fields(sheet, roles)
    for read in READERS:
        if (plain := read(sheet, roles)) is not sheet:
            # A reader may have brought more columns to light.
            sheet = _with_named_fields(plain, roles)
            break
    sheet = reddit.join_named_columns(without_unusable_rows(sheet, roles), roles)
    reading = codebook.reading
    if sheet.annotations or not (reading.annotator or "annotator_column" in reading.model_fields_set):
        return sheet
    if names := sheet.named([reading.annotator_column]):
        return roles.annotated_by(sheet, sheet.texts(names[0]))
    return responses.with_votes_apart(sheet, roles) if roles.wants_labels else sheet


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
