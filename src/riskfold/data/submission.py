"""Writing answers as a CSV file in the codebook's spelling."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from riskfold.core.codebook import (
    GAP_WORDS,
    NOT_ANNOTATED,
    ChecklistTask,
    Codebook,
    SpansTask,
    Task,
    spelling_key,
)
from riskfold.core.errors import refuse_if_any
from riskfold.core.formulas import guard
from riskfold.core.metrics import by_characters


def submission_csv(row_ids: Sequence[str], answers: Mapping[str, pd.Series], codebook: Codebook) -> str:
    columns = {"row_id": list(map(guard, row_ids))}
    for name, task in codebook.tasks.items():
        if name in answers:
            ordered = answers[name].reindex(row_ids)
            refuse_if_any(f"The final system has no {name} answer for", list(ordered.index[ordered.isna()]))
            columns[task.submission_column or name] = [answer_cell(answer, task) for answer in ordered]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def answer_cell(answer: str | list[str], task: Task) -> str:
    if by_characters(task):
        return json.dumps(answer, ensure_ascii=False)
    if isinstance(task, SpansTask):
        cell = f"{task.separator} ".join(answer)
        if _looks_like_no_phrase(cell):
            # A separator at its end shows that it is a phrase.
            return cell + task.separator
        return cell or task.none_word
    return repr(list(answer)) if isinstance(task, ChecklistTask) else guard(str(answer))


def _looks_like_no_phrase(cell: str) -> bool:
    """Return whether a cell would read back as something else, as the word "nan" would."""
    is_word = spelling_key(re.sub("[_-]", " ", cell)) in {*GAP_WORDS, NOT_ANNOTATED}
    return is_word or bool(re.fullmatch(r"""\(\s*(['"].*)?[\])]|\{\s*['"].*}""", cell, re.DOTALL))
