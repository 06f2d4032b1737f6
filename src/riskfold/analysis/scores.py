"""Pooled out-of-fold scores of every system, as the table `metrics.parquet`."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from riskfold.analysis.bootstrap import Draws, weighted_mean
from riskfold.analysis.heldout import HeldOut
from riskfold.core.codebook import Codebook
from riskfold.study.lineup import FINAL

OVERALL = "overall"
METRICS_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("system", "task", "metric")),
        *((name, pa.float64()) for name in ("value", "low", "high")),
        ("n", pa.int64()),
    ]
)
# Per task and metric.
SystemScores = dict[str, dict[str, Draws]]


def seed_rows(system: str) -> tuple[str, str]:
    """Return the names of the mean and the standard deviation over a system's seeds."""
    return f"{system} (seed mean)", f"{system} (seed SD)"


def with_composites(codebook: Codebook, scores: SystemScores) -> SystemScores:
    """Return the scores, and under `OVERALL` each weighted mean whose tasks all have one."""
    means = {}
    for name, members in codebook.composites.items():
        tasks = {member: codebook.tasks[member] for member in members if codebook.tasks[member].weight}
        if tasks.keys() <= scores.keys():
            parts = [scores[member][task.metric] for member, task in tasks.items()]
            means[name] = weighted_mean(parts, [task.weight for task in tasks.values()])
    return scores | {OVERALL: means}


def study_scores(heldout: HeldOut) -> dict[str, SystemScores]:
    """Return the scores of each system and ensemble, of the final system, and over seeds."""
    study, codebook = heldout.study, heldout.codebook
    scores: dict[str, SystemScores] = {}
    for system, task in heldout.tables:
        scores.setdefault(system, {})[task] = heldout.scores(system, task)
    final = {task: study.final[task] for task in codebook.tasks if task in study.final}
    if final and scores.keys() >= set(final.values()):
        scores[FINAL] = {task: scores[system][task] for task, system in final.items()}
    scores = {system: with_composites(codebook, by_task) for system, by_task in scores.items()}
    for seeds in heldout.lineup.seed_groups:
        if scores.keys() >= set(seeds):
            scores |= zip(seed_rows(seeds[0]), _over_seeds([scores[name] for name in seeds]), strict=True)
    return scores


def _over_seeds(seeds: Sequence[SystemScores]) -> tuple[SystemScores, SystemScores]:
    means: SystemScores = {}
    spreads: SystemScores = {}
    for task, metrics in seeds[0].items():
        for metric in metrics:
            parts = [seed[task][metric] for seed in seeds]
            mean = means.setdefault(task, {})[metric] = weighted_mean(parts)
            deviation = np.std([part.values[:1] for part in parts], axis=0, ddof=1)
            spreads.setdefault(task, {})[metric] = replace(mean, values=deviation)
    return means, spreads


def metrics_table(scores: Mapping[str, SystemScores]) -> pd.DataFrame:
    rows = [
        (system, task, metric, *astuple(draws.estimate()))
        for system, tasks in scores.items()
        for task, metrics in tasks.items()
        for metric, draws in metrics.items()
    ]
    return pd.DataFrame(rows, columns=METRICS_SCHEMA.names)
