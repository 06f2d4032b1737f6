"""Pooled out-of-fold scores of every system, as the table `metrics.parquet`."""

from collections.abc import Iterator, Mapping

import pandas as pd
import pyarrow as pa

from riskfold.combine.average import average_folds
from riskfold.combine.decide import heldout_answers
from riskfold.core.codebook import ChecklistTask, Codebook, Task
from riskfold.core.errors import Refusal
from riskfold.core.lineup import FINAL, Lineup
from riskfold.core.metrics import Score, Scores, composites, mean_auroc, presence, score_task
from riskfold.core.study import Decisions, Study

OVERALL = "overall"
METRICS_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("system", "task", "metric")),
        *((name, pa.float64()) for name in ("value", "low", "high")),
        ("n", pa.int64()),
    ]
)


def heldout_scores(table: pd.DataFrame, task: Task, gold: pd.Series, settings: Decisions) -> Scores:
    scores = score_task(task, gold, heldout_answers(table, task, gold, settings))
    if isinstance(task, ChecklistTask):
        probabilities = average_folds(table, task.labels).dropna()
        present = presence(gold.loc[probabilities.index].tolist(), list(task.labels))
        scores["mean_auroc"] = Score(mean_auroc(present, probabilities.to_numpy()), len(present))
    return scores


def own_file_row(system: str) -> str:
    """The name under which an imported file is scored against its own labels."""
    return f"{system} (own file)"


def study_scores(
    tables: Mapping[tuple[str, str], pd.DataFrame], posts: pd.DataFrame, study: Study, codebook: Codebook
) -> dict[str, dict[str, Scores]]:
    """Per system and task. `tables` holds their pooled predictions."""
    lineup = Lineup(study, codebook)
    scores: dict[str, dict[str, Scores]] = {}
    for (system, task), table in tables.items():
        if set(zip(table["row_id"], table["fold"], strict=True)) != set(posts["fold"].items()):
            raise Refusal(f"The {task} predictions of {system} are not one for each post, from its own fold.")
        scored = heldout_scores(table, codebook.tasks[task], posts[task], lineup.decisions(system))
        scores.setdefault(system, {})[task] = scored
    final = {task: study.final[task] for task in codebook.tasks if task in study.final}
    if final and scores.keys() >= set(final.values()):
        scores[FINAL] = {task: scores[system][task] for task, system in final.items()}
    return scores


def metrics_table(scores: Mapping[str, dict[str, Scores]], codebook: Codebook) -> pd.DataFrame:
    return pd.DataFrame(_rows(scores, codebook), columns=METRICS_SCHEMA.names)


def _rows(scores: Mapping[str, dict[str, Scores]], codebook: Codebook) -> Iterator[tuple[object, ...]]:
    for system, tasks in scores.items():
        for task, metrics in (tasks | {OVERALL: composites(codebook, tasks)}).items():
            for metric, score in metrics.items():
                yield system, task, metric, score.value, None, None, score.n
