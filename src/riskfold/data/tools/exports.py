"""Any tool's export as a plain table."""

from riskfold.core.codebook import Codebook
from riskfold.data.columns import column_spellings
from riskfold.data.grid import Sheet, Spellings
from riskfold.data.tools import doccano, label_studio, prodigy, qualtrics, redcap, reddit
from riskfold.data.tools.roles import Roles

# Each returns the very sheet that it was given, unless that has its tool's shape.
READERS = (qualtrics.read, redcap.read, label_studio.read, prodigy.read, reddit.read, doccano.read)


def as_plain_table(sheet: Sheet, wanted: Spellings, codebook: Codebook, *, needs_post: bool) -> Sheet:
    """A row for each post and annotator, with a column for each role that the export gives."""
    usual = column_spellings(codebook, ["row_id", "user", "post", *codebook.tasks], {})
    roles = Roles({**usual, **wanted}, codebook, any(role in codebook.tasks for role in wanted), needs_post)
    for read in READERS:
        if (plain := read(sheet, roles)) is not sheet:
            sheet = plain
            break
    sheet = reddit.join_named_columns(sheet, roles)
    reading = codebook.reading
    asks_for_annotators = reading.annotator or "annotator_column" in reading.model_fields_set
    if asks_for_annotators and not sheet.annotations and (names := sheet.named([reading.annotator_column])):
        return roles.annotated_by(sheet, sheet.texts(names[0]))
    return sheet
