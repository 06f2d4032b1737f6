"""What can be wrong between the parts of a study config. Each problem begins with its key."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product

from riskfold.combine.rules.registry import RULES
from riskfold.combine.settings import Decisions, selection_name
from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, Columns, LabelledTask, spelling_key
from riskfold.core.errors import unknown
from riskfold.data.cells.answers import TICKS
from riskfold.study.answerers import Answerers
from riskfold.study.config import Study
from riskfold.study.expansion import Expanded
from riskfold.systems.base import System

TasksOf = Mapping[str, list[str]]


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


def name_problems(study: Study, expanded: Iterable[Expanded], reserved: str) -> Iterator[str]:
    """Folder names must differ on file systems that ignore case, too. Grids may repeat the same system."""
    taken, systems = {reserved}, dict[str, System]()
    for key, system, _ in expanded:
        name, earlier = system.name, systems.get(system.name)
        is_repeat = key.startswith("grid") and earlier is not None and earlier.entry == system.entry
        if name.casefold() in taken and not is_repeat:
            yield f"{key}: the name {name!r} is already taken"
        taken.add(name.casefold())
        systems[name] = system
    for name in study.ensembles:
        if name.casefold() in taken:
            yield f"ensembles.{name}: the name {name!r} is already taken"
        taken.add(name.casefold())


def decision_problems(decisions: Decisions, codebook: Codebook, key: str = "decisions") -> Iterator[str]:
    yield from unknown(f"{key}.tasks", decisions.tasks, codebook.tasks, "task")
    for task in filter(codebook.tasks.__contains__, decisions.tasks):
        kind = codebook.tasks[task].kind
        suitable = [name for name, rule in RULES.items() if kind in rule.task_kinds]
        yield from unknown(f"{key}.tasks.{task}.rule", [decisions.tasks[task].rule], suitable, f"{kind} rule")
        if decisions.tasks[task].rule in suitable:
            problems = decisions.rule_for(task, codebook.tasks[task]).problems()
            yield from (f"{key}.tasks.{task}.{problem}" for problem in problems)


def recoding_problems(study: Study, codebook: Codebook) -> Iterator[str]:
    """A file is read with its own `values`. Where it has none, no value may mean something else there."""
    files = {key: part for key, part in study.posts_apart.items() if part.file}
    for (index, source), (key, other) in product(enumerate(study.labelled), files.items()):
        for role, meanings in source.values.items():
            if role in other.values or other.columns.get(role, role) is None:
                continue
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
                        f"for {in_test!r} in the {key} file. Give {key}.values too"
                    )


def ensemble_problems(study: Study, codebook: Codebook, systems: Mapping[str, System]) -> Iterator[str]:
    tasks_of = {name: system.tasks for name, system in systems.items()}
    for name, ensemble in study.ensembles.items():
        key, members = f"ensembles.{name}", ensemble.members
        if ensemble.method == "best":
            continue
        if strangers := list(unknown(f"{key}.members", members, tasks_of, "system")):
            yield from strangers
            continue
        if len(set(members)) < len(members):
            yield f"{key}.members: a system is listed twice"
        if ensemble.min_votes and ensemble.min_votes > len(members):
            yield f"{key}.min_votes: {ensemble.min_votes} is more than its {len(members)} members"
        if ensemble.min_answers and ensemble.min_answers > len(members):
            yield f"{key}.min_answers: {ensemble.min_answers} is more than its {len(members)} members"
        if ensemble.select and (ensemble.method != "mean" or ensemble.min_answers):
            yield f"{key}.select: it takes the place of a method, so leave out method and min_answers"
        tasks = ensemble.tasks or sorted(set.intersection(*(set(tasks_of[member]) for member in members)))
        if not tasks:
            yield f"{key}.members: their mixes share no task"
        has_labels = any(isinstance(codebook.tasks[task], LabelledTask) for task in tasks)
        if tasks and not has_labels and (ensemble.method == "stack" or ensemble.min_answers):
            yield f"{key}: method and min_answers are for choices and checklists, and it answers none"
        for task, member in product(tasks, members):
            if task not in tasks_of[member]:
                yield f"{key}.tasks: the mix of {member!r} lacks the task {task!r}"
        for task in tasks:
            if ensemble.select and not isinstance(codebook.tasks[task], ChecklistTask):
                yield f"{key}.select: {task!r} is no checklist; name the checklists under tasks"
        for member in members:
            if ensemble.select and not systems[member].traits.decided:
                yield f"{key}.select: {member!r} gives probabilities, not yes or no; average it instead"


def selection_problems(study: Study, tasks_of: TasksOf) -> Iterator[str]:
    """Of the ensembles with `method: best`. `tasks_of` holds the systems and all other ensembles."""
    keys = {selection_name(task): f"final.{task}" for task in study.final}
    for name, ensemble in study.ensembles.items():
        if ensemble.method != "best":
            continue
        key, candidates = keys.get(name, f"ensembles.{name}.members"), ensemble.members
        if strangers := list(unknown(key, candidates, tasks_of, "system or combining ensemble")):
            yield from strangers
            continue
        if len(set(candidates)) < len(candidates):
            yield f"{key}: a candidate is listed twice"
        if ensemble.select or ensemble.min_votes or ensemble.min_answers:
            yield f"ensembles.{name}: method best combines nothing, so it takes only members and tasks"
        if not (ensemble.tasks or set.intersection(*(set(tasks_of[one]) for one in candidates))):
            yield f"{key}: the candidates share no task"
        for task, candidate in product(ensemble.tasks or [], candidates):
            if task not in tasks_of[candidate]:
                yield f"{key}: {candidate!r} lacks the task {task!r}"


def hard_answer_problems(
    study: Study, codebook: Codebook, answerers: Answerers, running: TasksOf, all_tasks_of: TasksOf
) -> Iterator[str]:
    """A baseline with hard answers keeps them, and the tables say so. A final system must not."""
    for task in codebook.tasks:
        if not (rule := answerers.study_rule(task)).needs_probabilities:
            continue
        if task in study.final:
            candidates = answerers.candidates(study.final[task])
            hard = [name for name in candidates if answerers.keeps_answers(name, task)]
        else:
            names = [name for name, tasks in running.items() if task in tasks]
            hard = names if all(answerers.keeps_answers(name, task) for name in names) else []
        if hard:
            key = f"decisions.tasks.{task}" if task in study.decisions.tasks else "decisions"
            yield (
                f"{key}: {rule.name} needs probabilities, but gets only hard answers to {task} from "
                f"{', '.join(hard)}. Use another system, or an ensemble with `method: stack`"
            )
    for row, variant in study.tables.ablation.items():
        for task in all_tasks_of[variant.system]:
            rule = variant.decisions.rule_for(task, codebook.tasks[task])
            if rule.needs_probabilities and answerers.is_left_as_given(variant.system, task, rule):
                yield f"tables.ablation.{row}: {rule.name} needs probabilities, not hard answers"
    wanted = [key for key in ("calibrate", "defer") if getattr(study.predict, key)]
    if not any(answerers.has_probabilities(name, task) for task, name in study.final.items()):
        for key in wanted:
            yield f"predict.{key}: it needs a choice or checklist whose `final` gives probabilities"
