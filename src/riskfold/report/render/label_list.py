"""The list for the data's holder: the labels to look at again, each beside its post."""

import csv
import io

from riskfold.analysis.doubtful_labels import COLUMNS, doubts_of
from riskfold.analysis.heldout import HeldOut
from riskfold.core.formulas import guard
from riskfold.data.corpus.corrections import VERDICT
from riskfold.report.render.formats import escape_spreadsheet


def label_list(heldout: HeldOut) -> str:
    """Return the doubtful labels of all tasks as CSV."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["task", "rank", *COLUMNS, "post", VERDICT])
    for task in heldout.codebook.tasks:
        doubts = doubts_of(heldout, task)
        for rank, row in enumerate(doubts.round(4).itertuples(index=False), start=1):
            cells = [guard(cell) if isinstance(cell, str) else cell for cell in row]
            writer.writerow([task, rank, *cells, escape_spreadsheet(heldout.posts["post"][row.row_id]), ""])
    return text.getvalue()
