"""Placing a file's evidence in the post that it is scored on, for tasks scored by characters."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.metrics import by_characters
from riskfold.data.cells.evidence import FileEvidence, placed_in
from riskfold.data.corpus.rows import Rows
from riskfold.data.faults import DataFinding, name_rows


def placed_answers(answers: pd.DataFrame, posts: Mapping[str, str]) -> pd.DataFrame:
    """Return the answers, with `placed_in` applied to each row's evidence."""
    placed = {}
    for name in _evidence_columns(answers):
        cells = [placed_in(posts[row_id], answer) for row_id, answer in answers[name].items()]
        placed[name] = pd.Series(cells, answers.index, dtype=object)
    return answers.assign(**placed)


def _evidence_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame if any(isinstance(cell, FileEvidence) for cell in frame[name])]


def count_unlocated(cells: Iterable[Any]) -> int:
    """Count the phrases of a column that are not in their post."""
    return sum(cell.unlocated for cell in cells if isinstance(cell, FileEvidence))


def require_posts(path: Path, gold: Rows, codebook: Codebook, known: Collection[str] = ()) -> None:
    """Refuse gold labels that are scored by characters, unless each row has a post or a `known` id."""
    tasks = [name for name, task in codebook.tasks.items() if name in gold.frame and by_characters(task)]
    lacking = [gold.numbers[key] for key in gold.frame.index if key not in gold.texts and key not in known]
    if tasks and lacking:
        raise Refusal(
            f"{path}, {name_rows(lacking)}: {tasks[0]} is scored by the characters of each post, "
            "and the post is missing. Add a post column, or fill it in."
        )


def without_unplaced_gold(rows: Rows) -> Rows:
    """Mark a post as not annotated if none of its gold phrases is in it.

    It has evidence, but no characters to compare: left in, it would reward a system for marking nothing.
    """
    frame, findings = rows.frame.copy(), list(rows.findings)
    for name in _evidence_columns(frame):
        gold = {row_id: cell for row_id, cell in frame[name].items() if count_unlocated([cell])}
        if not gold:
            continue
        unplaced = [row_id for row_id, cell in gold.items() if not cell.spans]
        frame.loc[unplaced, name] = None
        sentence = (
            f"{name}: {count_unlocated(gold.values())} gold phrase(s) are not in their post, and mark nothing"
        )
        if unplaced:
            sentence += f"; {len(unplaced)} post(s) have no other, and count as not annotated"
        findings.append(DataFinding(sentence, list(gold), for_tables=True))
    return replace(rows, frame=frame, findings=findings)
