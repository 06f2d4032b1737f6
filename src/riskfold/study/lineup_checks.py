"""What can be wrong between the parts of a study config. Each problem begins with its key."""

from collections.abc import Iterator, Mapping
from itertools import product

from riskfold.combine.rules.registry import RULES
from riskfold.combine.settings import Decisions
from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, Columns, spelling_key
from riskfold.core.errors import unknown
from riskfold.data.cells import TICKS
from riskfold.study.config import Study
from riskfold.systems.base import System


def unknown_references(study: Study, codebook: Codebook) -> Iterator[str]:
    tasks = codebook.tasks
    yield from unknown("data.columns", study.data.columns, [*Columns.model_fields, *tasks], "column role")
    if study.folds.stratify:
        choices = [name for name, task in tasks.items() if isinstance(task, ChoiceTask)]
        yield from unknown("folds.stratify", [study.folds.stratify], choices, "choice task")
    for name, mix in study.mixes.items():
        yield from unknown(f"mixes.{name}", mix.tasks, tasks, "task")
    for index, grid in enumerate(study.grid):
        yield from unknown(f"grid.{index}.backbones", grid.backbones, study.backbones, "backbone")
        yield from unknown(f"grid.{index}.mixes", grid.mixes, study.mixes, "mix")
    for name, entry in study.systems.items():
        yield from unknown(f"systems.{name}.mix", [entry.mix], study.mixes, "mix")
    for name, ensemble in study.ensembles.items():
        yield from unknown(f"ensembles.{name}.tasks", ensemble.tasks or [], tasks, "task")
    yield from unknown("final", study.final, tasks, "task")


def decision_problems(decisions: Decisions, codebook: Codebook, key: str = "decisions") -> Iterator[str]:
    yield from unknown(f"{key}.tasks", decisions.tasks, codebook.tasks, "task")
    for task in filter(codebook.tasks.__contains__, decisions.tasks):
        kind = codebook.tasks[task].kind
        suitable = [name for name, rule in RULES.items() if kind in rule.task_kinds]
        yield from unknown(f"{key}.tasks.{task}.rule", [decisions.tasks[task].rule], suitable, f"{kind} rule")


def recoding_problems(study: Study, codebook: Codebook) -> Iterator[str]:
    """A test file is read without `values`, so no value may mean something else there."""
    for index, source in enumerate(study.labelled if study.test else []):
        for role, meanings in source.values.items():
            task = codebook.tasks.get(role)
            if isinstance(task, ChoiceTask):
                unmapped = {spelling_key(label): label for label in task.labels}
            else:
                unmapped = {cell: "present" if ticked else "absent" for cell, ticked in TICKS.items()}
            for value, meaning in meanings.items():
                in_test = unmapped.get(spelling_key(value), meaning)
                if spelling_key(in_test) != spelling_key(meaning):
                    yield (
                        f"labelled.{index}.values.{role}: {value!r} stands for {meaning!r} here, but "
                        f"for {in_test!r} in the test file. Recode the labelled file instead"
                    )


def ensemble_problems(study: Study, codebook: Codebook, systems: Mapping[str, System]) -> Iterator[str]:
    tasks_of = {name: system.tasks for name, system in systems.items()}
    for name, ensemble in study.ensembles.items():
        key, members = f"ensembles.{name}", ensemble.members
        if strangers := list(unknown(f"{key}.members", members, tasks_of, "system")):
            yield from strangers
            continue
        if len(set(members)) < len(members):
            yield f"{key}.members: a system is listed twice"
        if ensemble.min_votes and ensemble.min_votes > len(members):
            yield f"{key}.min_votes: {ensemble.min_votes} is more than its {len(members)} members"
        tasks = ensemble.tasks or sorted(set.intersection(*(set(tasks_of[member]) for member in members)))
        if not tasks:
            yield f"{key}.members: their mixes share no task"
        for task, member in product(tasks, members):
            if task not in tasks_of[member]:
                yield f"{key}.tasks: the mix of {member!r} lacks the task {task!r}"
        for task in tasks:
            if ensemble.select and not isinstance(codebook.tasks[task], ChecklistTask):
                yield f"{key}.select: {task!r} is no checklist; name the checklists under tasks"
        for member in members:
            if ensemble.select and not systems[member].traits.decided:
                yield f"{key}.select: {member!r} gives probabilities, not yes or no; average it instead"
