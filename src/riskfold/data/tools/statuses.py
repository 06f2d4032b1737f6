"""Leaving out work that a tool marks as rejected, discarded or unfinished."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from riskfold.core.errors import Refusal, suggest
from riskfold.core.reading import NO_COLUMN
from riskfold.data.columns import quotable
from riskfold.data.files.grid import Sheet, header_key, objects
from riskfold.data.tools.roles import Roles

UNUSABLE = {
    *("rejected", "discarded", "draft", "skipped", "cancelled", "canceled"),
    *("expired", "returned", "timed out", "screened out", "not approved", "reject"),
}
# A column's name, without case or punctuation. A `claim_status` is about the post, not about its annotation.
STATUS_COLUMN = re.compile(
    "(assignment|annotation|approval|label|response|review|submission|task|worker)*status"
)
# Mechanical Turk's last columns, which a requester fills in. Its rows end before them.
VERDICT_COLUMNS = ["approve", "reject"]
LEFT_OUT = "rejected, discarded or unfinished"


def is_unusable(status: Any) -> bool:
    return header_key(str(status)) in UNUSABLE


def is_unusable_work(work: Mapping[str, Any]) -> bool:
    """Return whether a tool's object for one annotator's work says that it does not count."""
    action = work.get("last_action")
    last_review = [{}, *objects(work.get("reviews"))][-1]
    return bool(
        work.get("was_cancelled")
        or work.get("skipped")
        or is_unusable(work.get("status"))
        or is_unusable(action)
        # A rejected annotation may have been corrected since.
        or (last_review.get("accepted") is False and not action)
    )


def without_unusable_rows(sheet: Sheet, roles: Roles) -> Sheet:
    """Return the sheet without the rows that a column of statuses rules out, and with their count."""
    keys = list(map(_letters, sheet.header))
    if has_verdicts := keys[-2:] == VERDICT_COLUMNS and "assignmentid" in keys:
        short = len(sheet.header) - len(VERDICT_COLUMNS)
        rows = [(number, [*row, "", ""] if len(row) == short else row) for number, row in sheet.rows]
        sheet = replace(sheet, rows=rows)
    if not roles.wants_labels or roles.codebook.reading.status_column == NO_COLUMN:
        return sheet
    if has_verdicts:
        sheet = sheet.leaving_out(
            list(map(bool, sheet.texts(sheet.header[-1]))), "row(s) marked for rejection"
        )
    for name in _status_columns(sheet, roles):
        unusable = list(map(is_unusable, sheet.texts(name)))
        advice = f"If {name!r} is not about the annotation, set reading.status_column to {NO_COLUMN}."
        sheet = sheet.leaving_out(unusable, f"{LEFT_OUT} row(s)", advice)
    return sheet


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.casefold()))


def _status_columns(sheet: Sheet, roles: Roles) -> list[str]:
    if named := roles.codebook.reading.status_column:
        # One codebook serves a labelled file and the answers to it, which have no such column.
        if not (found := sheet.named([named])) and roles.needs_post:
            advice = suggest(named, quotable(sheet.header))
            raise Refusal(f"reading.status_column: {sheet.path} has no column {named!r}; {advice}")
        return found
    # Beside a tool's own answers, such a column was imported with the posts.
    if sheet.answer_columns:
        return []
    tasks = roles.task_headers(sheet).values()
    return [name for name in sheet.header if STATUS_COLUMN.fullmatch(_letters(name)) and name not in tasks]
