"""The high-risk labels of a task: those that a screening must not miss."""

from riskfold.core.codebook import ChoiceTask, Task
from riskfold.study.config import Study


def high_risk_labels(study: Study, name: str, task: Task) -> list[str]:
    """Return the labels whose misses the task's rule limits, or else the study's, or else the codebook's."""
    return study.decisions.options_for(name, task).high_risk_labels(task, study.tables.high_risk.get(name))


def can_alarm(study: Study, name: str, task: Task) -> bool:
    """Return whether the task has early alarms, wherever the posts are in order."""
    return task.unit == "user" and isinstance(task, ChoiceTask) and bool(high_risk_labels(study, name, task))


def with_high_risk(study: Study, name: str, task: Task) -> Task:
    """Return the task with the study's high-risk labels, for what is fitted to its main metric."""
    if not isinstance(task, ChoiceTask):
        return task
    return task.model_copy(update={"positive": high_risk_labels(study, name, task) or None})
