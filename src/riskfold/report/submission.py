"""Answers as a CSV in the codebook's spelling."""

import csv
import io
from collections.abc import Mapping, Sequence

import pandas as pd

from riskfold.core.codebook import ChecklistTask, Codebook, SpansTask, Task
from riskfold.core.errors import refuse_if_any


def submission_csv(row_ids: Sequence[str], answers: Mapping[str, pd.Series], codebook: Codebook) -> str:
    columns = {"row_id": list(row_ids)}
    for name, task in codebook.tasks.items():
        if name in answers:
            ordered = answers[name].reindex(row_ids)
            refuse_if_any(f"The final system has no {name} answer for", list(ordered.index[ordered.isna()]))
            columns[task.submission_column or name] = [_cell(answer, task) for answer in ordered]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def _cell(answer: str | list[str], task: Task) -> str:
    if isinstance(task, SpansTask):
        return f"{task.separator} ".join(answer) or task.none_word
    return repr(list(answer)) if isinstance(task, ChecklistTask) else str(answer)
