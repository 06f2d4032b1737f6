"""The checks of the keys that say what a study publishes. Each problem begins with its key."""

from collections.abc import Iterator, Mapping

from riskfold.core.codebook import ChoiceTask, Codebook, LabelledTask, Task
from riskfold.core.errors import unknown
from riskfold.core.metrics import METRICS, metrics_of
from riskfold.core.sources import AnswerFiles
from riskfold.study.config import Study
from riskfold.study.high_risk import high_risk_labels
from riskfold.study.publishing import Comparison

TasksOf = Mapping[str, list[str]]


def own_file_row(system: str) -> str:
    """Return the name under which a file of answers is scored against its own labels."""
    return f"{system} (own file)"


def compared_tasks(comparison: Comparison, tasks_of: TasksOf) -> list[str]:
    first, second = (tasks_of[name] for name in comparison.systems)
    return [task for task in first if task in second and comparison.task in (None, task)]


def _metric_names(study: Study, name: str, task: Task) -> list[str]:
    has_high_risk = bool(high_risk_labels(study, name, task))
    return [metric.name for metric in metrics_of(task, True, has_high_risk, task.unit == "user")]


def publishing_problems(study: Study, codebook: Codebook, tasks_of: TasksOf) -> Iterator[str]:
    yield from unknown("tables.tuned", study.tables.tuned, tasks_of, "system or ensemble")
    for name, variant in study.tables.ablation.items():
        key = f"tables.ablation.{name}"
        yield from unknown(f"{key}.system", [variant.system], tasks_of, "system or ensemble")
        yield from variant.decisions.problems(f"{key}.decisions", codebook.tasks)
    yield from _comparison_problems(study, codebook, tasks_of)
    yield from _published_problems(study, codebook, tasks_of)


def high_risk_problems(study: Study, codebook: Codebook) -> Iterator[str]:
    scales = {
        name: task for name, task in codebook.tasks.items() if isinstance(task, ChoiceTask) and task.ordered
    }
    yield from unknown("tables.high_risk", study.tables.high_risk, scales, "ordered task")
    for task in scales.keys() & study.tables.high_risk.keys():
        level, allowed = study.tables.high_risk[task], list(scales[task].labels)[1:]
        yield from unknown(f"tables.high_risk.{task}", [level], allowed, "level above the lowest called")
    choices = {name: task for name, task in codebook.tasks.items() if isinstance(task, ChoiceTask)}
    yield from unknown("tables.prevalence", study.tables.prevalence, choices, "choice task")
    for name in filter(choices.__contains__, study.tables.prevalence):
        if not (choices[name].ordered or high_risk_labels(study, name, choices[name])):
            yield f"tables.prevalence.{name}: name the task's `positive` label in the codebook"


def alarm_problems(study: Study, has_order: bool) -> Iterator[str]:
    """Yield the keys that name a metric of early alarms, if the labelled posts turn out to have no order."""
    named = {
        f"comparisons.{index}": [pair.metric] for index, pair in enumerate(study.comparisons) if pair.metric
    }
    for task, published in study.published.items():
        named[f"published.{task}"] = [metric for scores in published.scores.values() for metric in scores]
    for key, metrics in named.items():
        for metric in metrics:
            if METRICS[metric].needs_alarms and not has_order:
                yield f"{key}: {metric} needs the order of the posts. Name its column as data.columns.order"


def _comparison_problems(study: Study, codebook: Codebook, tasks_of: TasksOf) -> Iterator[str]:
    seen = set()
    for index, comparison in enumerate(study.comparisons):
        key = f"comparisons.{index}"
        if problems := list(unknown(key, comparison.systems, tasks_of, "system or ensemble")):
            yield from problems
            continue
        if len(set(comparison.systems)) == 1:
            yield f"{key}: a system is compared with itself"
        if not (tasks := compared_tasks(comparison, tasks_of)):
            yield f"{key}: they do not both answer {comparison.task or 'any one task'}"
        for task in tasks:
            asked = codebook.tasks[task]
            metric = comparison.metric or asked.metric
            known = _metric_names(study, task, asked)
            yield from unknown(f"{key}.metric", [metric], known, f"{task} metric")
            # A repeat would make Holm's correction stricter for all.
            if (test := (frozenset(comparison.systems), task, metric)) in seen:
                yield f"{key}: they are already compared on {task} by {metric}"
            seen.add(test)


def _published_problems(study: Study, codebook: Codebook, tasks_of: TasksOf) -> Iterator[str]:
    yield from unknown("published", study.published, codebook.tasks, "task")
    for name in codebook.tasks.keys() & study.published.keys():
        key, published, task = f"published.{name}", study.published[name], codebook.tasks[name]
        rows = [system for system, tasks in tasks_of.items() if name in tasks]
        rows += [
            own_file_row(system)
            for system, entry in study.systems.items()
            if isinstance(entry, AnswerFiles) and name in entry.own_labels
        ]
        yield from unknown(f"{key}.scores", published.scores, rows, f"{name} system")
        for system, scores in published.scores.items():
            yield from unknown(f"{key}.scores.{system}", scores, _metric_names(study, name, task), "metric")
            if isinstance(published.posts, dict) and system not in published.posts:
                yield f"{key}.posts: give the count of {system!r} too"
        labels = task.labels if isinstance(task, LabelledTask) else {}
        yield from unknown(f"{key}.labels", published.labels, labels, "label")
