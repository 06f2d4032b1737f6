"""The jobs behind the target `faithfulness`, and what they need of a study."""

from collections.abc import Iterator
from typing import Any

from riskfold import __version__
from riskfold.core.codebook import SpansTask
from riskfold.core.errors import refuse_if_any
from riskfold.core.predictions import NO_FOLD
from riskfold.core.storage import digest
from riskfold.plan.plan import Plan
from riskfold.store.job import Job

# Raise this if `altered_posts` comes to give other texts. It reruns every user's rescoring.
ALTERING_VERSION = 1


def explained_choices(plan: Plan) -> dict[str, str]:
    """Map each spans task to the choice task that it explains, if it names one."""
    return {name: task.explains for name, task in _spans_tasks(plan).items() if task.explains}


def _spans_tasks(plan: Plan) -> dict[str, SpansTask]:
    tasks = {name: plan.codebook.tasks[name] for name in plan.lineup.tasks}
    return {name: task for name, task in tasks.items() if isinstance(task, SpansTask)}


def faithfulness_problems(plan: Plan) -> Iterator[str]:
    """Yield the reasons why the study cannot have the table, each after its key."""
    if not _spans_tasks(plan):
        yield "mixes: no system answers a spans task, so there is no evidence to test"
    elif not explained_choices(plan):
        for task in _spans_tasks(plan):
            yield f"tasks.{task}.explains: in the codebook, name the choice task that it is evidence for"
    for task, choice in explained_choices(plan).items():
        for lacking in (needed for needed in (task, choice) if needed not in plan.study.final):
            yield f"final.{lacking}: name the system or ensemble that answers it"
        if choice not in plan.study.final:
            continue
        # Only these read the altered posts. The evidence may come from anywhere.
        for name in plan.lineup.members(plan.study.final[choice]):
            system = plan.lineup.systems[name]
            if not system.traits.answers_new_posts:
                yield f"final.{choice}: {name} cannot answer new posts, and so none with words taken out"
            if system.host is not None:
                yield f"final.{choice}: {name} would send the altered posts to the host {system.host}"


def rescoring_systems(plan: Plan, task: str) -> list[str]:
    """Return the systems behind the final answer to the choice that this spans task explains."""
    return plan.lineup.members(plan.study.final[explained_choices(plan)[task]])


def final_systems(plan: Plan, task: str) -> dict[str, str]:
    """Return the final system of a spans task, and that of the choice which it explains, by task."""
    return {name: plan.study.final[name] for name in (task, explained_choices(plan)[task])}


def evidence_inputs(plan: Plan, task: str) -> list[Job]:
    """Return the folds' predictions from which the evidence and the decided label follow.

    Not the pooled tables: every upgrade rebuilds those, and must not cost a GPU job.
    """
    members = (member for name in final_systems(plan, task).values() for member in plan.lineup.members(name))
    return [job for member in dict.fromkeys(members) for job in plan.prediction_jobs(member, "heldout")]


def _answer_settings(plan: Plan, name: str, task: str) -> dict[str, Any]:
    """Return the settings that make the answers, without defaults so that a new key reruns nothing."""
    rule, ensemble = plan.lineup.rule(name, task), plan.study.ensembles.get(name)
    combiner, asked = plan.lineup.combiner(name, task), plan.codebook.without_statements().tasks[task]
    return (combiner.result_settings() if combiner else {}) | {
        "task": digest(asked.model_dump_json(exclude_defaults=True, exclude={"weight"})),
        "rule": [rule.name, rule.options.model_dump(mode="json", exclude_defaults=True)],
        "ensemble": ensemble and ensemble.model_dump(exclude_defaults=True, exclude={"members", "tasks"}),
        "labels": [(fold.validation or fold.training)[task] for fold in plan.data.folds],
    }


def rescore_job(plan: Plan, task: str, name: str, fold: int) -> Job:
    """Return the job that scores one fold's altered posts, even for a system that has no folds."""
    system, inputs = plan.lineup.systems[name], evidence_inputs(plan, task)
    settings = {
        "version": ALTERING_VERSION,
        "model": plan.prediction_jobs(name, "heldout")[fold if system.traits.per_fold else 0].digest,
        "rows": plan.data.folds[fold].rows,
        "predictions": [job.digest for job in inputs],
        "answers": {
            asked: _answer_settings(plan, by, asked) for asked, by in final_systems(plan, task).items()
        },
    }
    output, choice = plan.folder.rescored(task, name, fold), explained_choices(plan)[task]
    job = Job(settings, output, [choice], f"rescore/{task}/{name}/fold{fold}", inputs=inputs)
    return plan.scoring_with(job, name, fold if system.traits.per_fold else NO_FOLD)


def faithfulness_inputs(plan: Plan) -> list[Job]:
    """List the jobs that the table is made from, or refuse a study that cannot have it."""
    refuse_if_any("The target `faithfulness` cannot be made", list(faithfulness_problems(plan)))
    jobs = []
    for task in explained_choices(plan):
        jobs += evidence_inputs(plan, task)
        for name in rescoring_systems(plan, task):
            jobs += [rescore_job(plan, task, name, fold) for fold in plan.folds]
    return jobs


def faithfulness_job(plan: Plan) -> Job:
    inputs = faithfulness_inputs(plan)
    settings = {
        "riskfold": __version__,
        "inputs": [job.digest for job in inputs],
        "labelled": plan.data.labelled,
        "notes": plan.notes,
        "shown": digest(plan.study.model_dump_json(include={"final", "decisions", "intervals", "tables"})),
    }
    return Job(settings, plan.folder.faithfulness_record, inputs=inputs)
