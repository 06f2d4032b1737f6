"""Qualtrics' exports, which have the questions' texts and their import ids under the header."""

import re
from collections import defaultdict
from dataclasses import replace

from riskfold.core.codebook import ChecklistTask, spelling_key
from riskfold.data.files.grid import Sheet, is_blank
from riskfold.data.tools.roles import Roles

IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']""")
# The column Status, as text and as numbers.
NOT_REAL = re.compile(r".*(preview|test|spam).*|1|2|8|9|12|17|40", re.IGNORECASE)
SEEN_BUT_UNANSWERED = "-99"


def read(sheet: Sheet, roles: Roles) -> Sheet:
    top = [list(map(str, cells)) for _, cells in sheet.rows[:2]]
    count = next((index + 1 for index, row in enumerate(top) if any(map(IMPORT_ID.match, row))), 0)
    # A workbook has no import ids.
    if not count and top and {"Response ID", "Start Date"}.intersection(top[0]):
        count = 1
    if not count:
        return sheet
    questions = dict(zip(sheet.header, top[0], strict=False))
    header = [_with_choice(name, questions.get(name, ""), roles) for name in sheet.header]
    # By question: the columns of its choices.
    split = defaultdict(list)
    for name, renamed in zip(sheet.header, header, strict=True):
        if renamed != name:
            split[name.rpartition("_")[0]].append(renamed)
    sheet = replace(sheet, header=header, rows=sheet.rows[count:])
    if roles.wants_labels and sheet.has("ResponseId", "Status"):
        # The status is written in the account's language, and the channel is not.
        about = zip(sheet.texts("Status"), sheet.texts("DistributionChannel"), strict=True)
        trials = [bool(NOT_REAL.fullmatch(status)) or by in ("preview", "test") for status, by in about]
        sheet = sheet.leaving_out(trials, "preview, test or spam response(s)")
    unfinished = [finished.casefold() in ("0", "false") for finished in sheet.texts("Finished")]
    whole = dict.fromkeys(roles.task_headers(sheet).values())
    for columns in [*([name] for name in whole), *split.values()]:
        sheet = _with_answers(sheet, columns, unfinished)
    return roles.unanswered(sheet.counting(unfinished, "response(s) are not finished"))


def _with_choice(name: str, question: str, roles: Roles) -> str:
    """Return `Q3 work` for `Q3_1`, the column of one choice, whose question ends in `- work`."""
    checklists = (task for task in roles.codebook.tasks.values() if isinstance(task, ChecklistTask))
    labels = (label for task in checklists for label in task.labels)
    ending = [label for label in labels if spelling_key(question).endswith(f" - {spelling_key(label)}")]
    is_named = any(name in names for names in roles.spellings.values())
    if ending and not is_named and (match := re.fullmatch(r"(.+)_\d+", name)):
        return f"{match[1]} {max(ending, key=len)}"
    return name


def _with_answers(sheet: Sheet, columns: list[str], unfinished: list[bool]) -> Sheet:
    """Mark a question's blanks as not annotated, where its respondent may never have seen it."""
    rows = list(zip(*map(sheet.column, columns), strict=True))
    marks_seen = any(SEEN_BUT_UNANSWERED in row for row in rows)
    unseen = [
        (stopped or marks_seen) and all(map(is_blank, row))
        for row, stopped in zip(rows, unfinished, strict=True)
    ]
    for name in columns:
        sheet = sheet.mapping(name, lambda cell: "" if cell == SEEN_BUT_UNANSWERED else cell)
        sheet = sheet.not_annotated(name, unseen)
    return sheet
