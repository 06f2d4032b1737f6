"""REDCap's exports, which give each checkbox a column: `topics___1`, or `Which topics? (choice=work)`."""

import re
from collections import defaultdict
from dataclasses import replace

from riskfold.core.codebook import ChecklistTask, spelling_key
from riskfold.data.files.grid import Sheet
from riskfold.data.tools.roles import Roles

CHOICE = re.compile(r"(.*?)[(（]choice=('?)(.*)\2[)）]\s*", re.DOTALL | re.IGNORECASE)
FORM_STATUS = re.compile(r"\w+_complete|Complete\?")


def read(sheet: Sheet, roles: Roles) -> Sheet:
    # By question: the choice of each of its columns.
    questions: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sheet.header:
        if match := CHOICE.fullmatch(name):
            questions[match[1].strip()][name] = match[3]
    if not questions and not any("___" in name for name in sheet.header):
        return sheet
    renamed = {
        name: f"{_task_name(question, questions, roles)} {choice}"
        for question, choices in questions.items()
        for name, choice in choices.items()
    }
    sheet = replace(sheet, header=[renamed.get(name, name) for name in sheet.header])
    statuses = zip(*(sheet.texts(name) for name in sheet.header if FORM_STATUS.fullmatch(name)), strict=True)
    if not (incomplete := [bool({"0", "Incomplete"}.intersection(of_row)) for of_row in statuses]):
        return sheet
    what = "record(s) have an incomplete form, whose empty boxes count as absent"
    return sheet.counting(incomplete, what, for_tables=True)


def _task_name(question: str, questions: dict[str, dict[str, str]], roles: Roles) -> str:
    """Return the checklist whose labels this question alone offers, or else the question."""
    if any(roles.is_spelling(question, role) for role in roles.spellings):
        return question
    for name, task in roles.codebook.tasks.items():
        if isinstance(task, ChecklistTask) and name in roles.spellings[name]:
            labels = set(map(spelling_key, task.labels))
            offered = {text: set(map(spelling_key, choices.values())) for text, choices in questions.items()}
            if [text for text in questions if labels <= offered[text]] == [question]:
                return name
    return question
