"""The high-risk labels of a task: those that a screening must not miss."""

from riskfold.core.codebook import Task
from riskfold.study.config import Study


def high_risk_labels(study: Study, name: str, task: Task) -> list[str]:
    """Return the labels whose misses the task's rule limits, or else a scale's high levels, or else none."""
    return study.decisions.options_for(name, task).high_risk_labels(task, study.tables.high_risk.get(name))


def scored_high_risk(study: Study, name: str, task: Task) -> list[str]:
    """Return the labels that the metric `missed_share` counts. Only a task under `decisions.tasks` has it.

    Other studies' tables of scores keep the columns that papers have taken from them.
    """
    return high_risk_labels(study, name, task) if name in study.decisions.tasks else []
