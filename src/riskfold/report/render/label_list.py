"""The list for the data's holder: the labels to look at again, each beside its post."""

import csv
import io
from collections.abc import Iterable

from riskfold.analysis.doubtful_labels import COLUMNS, doubts_of
from riskfold.analysis.heldout import HeldOut
from riskfold.core.formulas import guard
from riskfold.core.timelines import timelines_of
from riskfold.data.corpus.corrections import VERDICT
from riskfold.report.render.formats import escape_spreadsheet

# A spreadsheet's cell holds 32,767.
CELL_CHARACTERS = 30_000


def label_list(heldout: HeldOut) -> str:
    """Return the doubtful labels of all tasks as CSV."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    texts = heldout.posts["post"]
    timelines = {timeline[-1]: timeline for timeline in timelines_of(heldout.posts)}
    writer.writerow(["task", "rank", *COLUMNS, "post", *["all posts of the user"] * bool(timelines), VERDICT])
    for task in heldout.codebook.tasks:
        doubts = doubts_of(heldout, task)
        for rank, row in enumerate(doubts.round(4).itertuples(index=False), start=1):
            cells = [guard(cell) if isinstance(cell, str) else cell for cell in row]
            shown = [texts[row.row_id]]
            if timelines:
                shown.append(
                    _in_one_cell(texts[timelines[row.row_id]]) if task in heldout.codebook.user_tasks else ""
                )
            writer.writerow([task, rank, *cells, *map(escape_spreadsheet, shown), ""])
    return text.getvalue()


def _in_one_cell(posts: Iterable[str]) -> str:
    text = " ".join(f"({number}) {post}" for number, post in enumerate(posts, start=1))
    return text if len(text) <= CELL_CHARACTERS else f"{text[:CELL_CHARACTERS]} [cut: see errors.html]"
