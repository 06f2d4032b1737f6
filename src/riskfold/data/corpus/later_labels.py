"""Files that label posts which riskfold has already. They know them by their ids, their texts or both."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.data.cells.record import Leniency
from riskfold.data.corpus.mapping import FileMapping, gather_checklist, label_roles, map_file
from riskfold.data.corpus.read import require_any_task
from riskfold.data.corpus.rows import SAMPLE_ROLE, read_rows
from riskfold.data.files.grid import Sheet
from riskfold.data.settings import LabelledFile
from riskfold.data.tools.exports import read_table
from riskfold.data.tools.samples import SAMPLE_COLUMN


def open_labels(
    source: LabelledFile, key: str, codebook: Codebook, tasks: Collection[str], usual: Mapping[str, str]
) -> tuple[Sheet, FileMapping]:
    """Open the file at the config's `key`. Its columns may also have the `usual` names of their roles."""
    mapping = map_file(source, key, codebook, tasks, {})
    spellings = {
        role: [*names, usual[role]] if role in usual and role not in mapping.named else names
        for role, names in mapping.spellings.items()
        if role != "user"
    }
    mapping = replace(mapping, spellings=spellings | {SAMPLE_ROLE: [SAMPLE_COLUMN]})
    return read_table(source.path(), mapping.spellings, mapping.codebook, needs_post=False), mapping


def read_labels(
    sheet: Sheet, mapping: FileMapping, tasks: Collection[str], leniency: Leniency
) -> pd.DataFrame:
    """Return `post`, `SAMPLE_ROLE` and each task by row id, with None for all that the file does not give."""
    codebook, leniency = mapping.codebook, replace(leniency, helpful=["post", SAMPLE_ROLE])
    rows = read_rows(sheet, mapping.spellings, mapping.named - {"user"}, codebook, leniency, mapping.values)
    require_any_task(
        str(sheet.path), rows, {**{name: [name] for name in codebook.tasks}, **mapping.spellings}, codebook
    )
    if not (rows.has_ids or "post" in rows.frame):
        raise Refusal(f"{sheet.path} needs the posts' ids or their texts, in a column row_id or post.")
    records = rows.frame.to_dict("index")
    for values in records.values():
        for task in tasks:
            if (labels := label_roles(codebook, task)).keys() & values.keys():
                gather_checklist(values, task, labels)
    roles = ["post", SAMPLE_ROLE, *tasks]
    cells = {role: [values.get(role) for values in records.values()] for role in roles}
    return pd.DataFrame(cells, rows.frame.index, dtype=object)
