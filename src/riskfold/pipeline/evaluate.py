"""Scores of one user's file against another."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.metrics import Score, composites, score_task
from riskfold.data.cells import MAX_QUOTED_CHARS
from riskfold.data.read import Rows, read_answers


def evaluate_files(
    gold_path: Path,
    predicted_path: Path,
    codebook: Codebook,
    gold_columns: Mapping[str, str],
    predicted_columns: Mapping[str, str],
) -> dict[str, Any]:
    gold = read_answers(gold_path, codebook, gold_columns, allow_missing=False)
    predicted = read_answers(predicted_path, codebook, predicted_columns, allow_missing=True)
    _check_pairing(gold, predicted, gold_path)
    _check_pairing(predicted, gold, predicted_path)
    lacking = _lacking_ids(gold, predicted, predicted_path) + _lacking_ids(predicted, gold, gold_path)
    refuse_if_any("The two files do not hold the same posts", lacking)
    warnings = []
    if not (gold.has_ids and predicted.has_ids):
        warnings.append("A file has no id column, so its rows are numbered from 1 in their order.")

    scores, scored = {}, {}
    for name, task in codebook.tasks.items():
        if name not in gold.frame or name not in predicted.frame:
            path = predicted_path if name in gold.frame else gold_path
            warnings.append(f"{name} is not scored: {path} has no column for it.")
            continue
        scores[name] = score_task(task, gold.frame[name], predicted.frame[name])
        scored[name] = scores[name][task.metric].n
        if missing := len(gold.frame) - scored[name]:
            warnings.append(f"{name}: {missing} post(s) have no answer, and are left out of its scores.")
    if not scores:
        refuse_if_any("The two files have no task in common", warnings)

    means = composites(codebook, scores)
    return {
        "tasks": {
            name: {metric: _number(score) for metric, score in own.items()} for name, own in scores.items()
        },
        "composite": _number(means.get("composite")),
        "subscores": {name: _number(means.get(name)) for name in codebook.subscores},
        "posts": len(gold.frame),
        "scored": scored,
        "warnings": warnings,
    }


def _number(score: Score | None) -> float | None:
    return None if score is None or math.isnan(score.value) else score.value


def _check_pairing(rows: Rows, other: Rows, path: Path) -> None:
    """A file with no ids is paired by position, but only where nothing speaks against that."""
    if rows.has_ids:
        return
    if likely := rows.unused_like("id", "rowid", "postid"):
        raise Refusal(
            f"{path} has no row_id column, but has {likely!r}. Name that as row_id=NAME, "
            "or remove it to pair the rows by their order."
        )
    if other.has_ids and not other.frame.index.equals(rows.frame.index):
        raise Refusal(f"{path} has no id column, while the other file has. Name it as row_id=NAME.")


def _lacking_ids(rows: Rows, other: Rows, other_path: Path) -> list[str]:
    lacking = rows.frame.index.difference(other.frame.index)
    return [f"{other_path} lacks the id {row_id[:MAX_QUOTED_CHARS]!r}" for row_id in lacking]
