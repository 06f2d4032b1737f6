"""An export with several annotators, as a table for each of them."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from riskfold.core.codebook import Codebook
from riskfold.core.reading import Reading
from riskfold.data.files.sheets import Sheet, Spellings, read_sheet


def read_each_annotator(path: Path, wanted: Spellings, codebook: Codebook) -> dict[str, Sheet]:
    """Each annotator's rows by their name, whatever `reading.annotator` says, for `read_rows`.

    A file that names no annotator gives one sheet, under the name "".
    """
    named = Reading(annotator=None, annotator_column=codebook.reading.annotator_column)
    sheet = read_sheet(path, wanted, codebook.read_as(named, "reading"))
    if not sheet.annotations:
        return {"": sheet}
    rows = defaultdict(list)
    for annotation, row in zip(sheet.annotations, sheet.rows, strict=True):
        rows[annotation.annotator].append(row)
    return {name: replace(sheet, rows=rows[name], annotations=()) for name in sorted(rows)}
