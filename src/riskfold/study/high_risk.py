"""Which labels of a task count as high risk: those that a screening must not miss."""

from riskfold.combine.rules.max_missed import MaxMissedOptions, high_levels
from riskfold.core.codebook import ChoiceTask, LabelledTask, Task
from riskfold.study.config import Study


def high_risk_labels(study: Study, name: str, task: Task) -> list[str]:
    """Those that the task's rule limits the misses of, or else a scale's high levels, or else none."""
    options, lowest = study.decisions.tasks.get(name), study.tables.high_risk.get(name)
    if isinstance(options, MaxMissedOptions) and isinstance(task, LabelledTask):
        return options.labels_of(task, lowest)
    return high_levels(task, lowest) if isinstance(task, ChoiceTask) and task.ordered else []


def scored_high_risk(study: Study, name: str, task: Task) -> list[str]:
    """The same for the metric `missed_share`, which only a task under `decisions.tasks` has.

    Other studies' tables of scores keep the columns that papers have taken from them.
    """
    return high_risk_labels(study, name, task) if name in study.decisions.tasks else []
