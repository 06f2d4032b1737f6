"""The checks between the parts of a study config. Each problem begins with its key."""

from collections.abc import Iterable, Iterator
from itertools import chain, product

from riskfold.combine.settings import selection_name
from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, LabelledTask, spelling_key
from riskfold.core.errors import unknown
from riskfold.data.cells.answers import TICKS
from riskfold.study.config import FINAL, Study
from riskfold.study.publishing_checks import high_risk_problems, publishing_problems
from riskfold.study.unchecked import UncheckedLineup
from riskfold.systems.base import System

KEYS_THAT_NEED_LABELS = (
    "corrections",
    "validation",
    "test",
    "tests",
    "annotators",
    "corpus",
    "transfer",
    "refit",
)


def rounds_of_problems(lineup: UncheckedLineup) -> Iterator[Iterable[str]]:
    """Yield the problems in rounds. Stop at the first round that has any: each relies on those before."""
    study, codebook = lineup.study, lineup.codebook
    yield (text for system in lineup.all_systems.values() for text in system.reference_problems())
    yield () if study.has_labels else _problems_without_labels(lineup)
    yield chain(
        _name_problems(lineup),
        *(_ensemble_problems(lineup, name) for name in filter(lineup.combines, study.ensembles)),
        study.decisions.problems("decisions", codebook.tasks),
        high_risk_problems(study, codebook),
        _recoding_problems(study, codebook),
        _running_problems(lineup),
    )
    yield _selection_problems(lineup)
    yield chain(_final_problems(lineup), publishing_problems(study, codebook, lineup.all_tasks_of))
    yield chain(_hard_answer_problems(lineup), _cascade_problems(lineup))
    yield (text for name in lineup.students for text in _teaching_problems(lineup, lineup.systems[name]))


def unknown_references(study: Study, codebook: Codebook) -> Iterator[str]:
    tasks = codebook.tasks
    yield from unknown("data.columns", study.data.columns, [*codebook.roles, *tasks], "column role")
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


def _problems_without_labels(lineup: UncheckedLineup) -> Iterator[str]:
    study = lineup.study
    needs = {
        **{key: getattr(study, key) for key in KEYS_THAT_NEED_LABELS},
        "decisions.tasks": study.decisions.tasks,
        "predict.calibrate": study.predict.calibrate,
        "predict.defer": study.predict.defer,
    }
    for name, system in lineup.systems.items():
        needs[name] = system.traits.per_fold or not system.traits.answers_new_posts
    for name in study.ensembles.keys() - set(study.not_run):
        needs[name] = study.ensembles[name].combiner_type.learns
    if needing := [key for key, is_used in needs.items() if is_used]:
        yield f"labelled: give the file of labelled posts (or data.download), for {', '.join(needing)}"
    elif not study.final:
        yield "final: the study has no labelled posts, so name the system that answers each task of new ones"


def _name_problems(lineup: UncheckedLineup) -> Iterator[str]:
    """Yield the names that clash, also in case alone, as they become folders. Grids may repeat a system."""
    taken, systems = {FINAL}, dict[str, System]()
    for key, system, _ in lineup.declared:
        name, earlier = system.name, systems.get(system.name)
        is_repeat = key.startswith("grid") and earlier is not None and earlier.entry == system.entry
        if name.casefold() in taken and not is_repeat:
            yield f"{key}: the name {name!r} is already taken"
        taken.add(name.casefold())
        systems[name] = system
    for name in lineup.study.ensembles:
        if name.casefold() in taken:
            yield f"ensembles.{name}: the name {name!r} is already taken"
        taken.add(name.casefold())


def _running_problems(lineup: UncheckedLineup) -> Iterator[str]:
    study = lineup.study
    switches = [*lineup.all_systems, *study.ensembles, *study.backbones, *study.hosts]
    yield from unknown("not_run", study.not_run, switches, "system, ensemble, backbone or host")
    if not lineup.systems:
        yield "grid: the study has no system to run; give a grid or systems"
    for system in lineup.systems.values():
        yield from system.problems()
    if study.corpus and (of_users := [task for task in study.final if task in lineup.codebook.user_tasks]):
        yield (
            f"corpus: it counts posts, and final.{of_users[0]} is a task of users. Answer those with "
            "`riskfold predict`"
        )


def _recoding_problems(study: Study, codebook: Codebook) -> Iterator[str]:
    """Yield the labelled files' `values` that a validation or test file would read in another way."""
    files = {key: part for key, part in study.evaluation_sets.items() if part.file}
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


def _ensemble_problems(lineup: UncheckedLineup, name: str) -> Iterator[str]:
    key, ensemble, systems = f"ensembles.{name}", lineup.study.ensembles[name], lineup.all_systems
    if problems := list(unknown(f"{key}.members", ensemble.members, systems, "system")):
        yield from problems
        return
    if len(set(ensemble.members)) < len(ensemble.members):
        yield f"{key}.members: a system is listed twice"
    tasks = {task: lineup.codebook.tasks[task] for task in lineup.tasks_answered(name)}
    has_labels = any(isinstance(task, LabelledTask) for task in tasks.values())
    if not tasks:
        yield f"{key}.members: their mixes share no task"
    elif lineup.is_cascade(name):
        choices = [task for task, asked in tasks.items() if isinstance(asked, ChoiceTask)]
        for task in tasks:
            if task not in choices or task in lineup.codebook.user_tasks:
                yield f"{key}.tasks: a cascade answers only choices of single posts, and {task!r} is none"
    elif not has_labels and (lineup.is_stack(name) or ensemble.min_answers):
        yield f"{key}: method and min_answers are for choices and checklists, and it answers none"
    for task, member in product(tasks, ensemble.members):
        if task not in systems[member].tasks:
            yield f"{key}.tasks: the mix of {member!r} lacks the task {task!r}"
        if ensemble.select and not isinstance(tasks[task], ChecklistTask):
            yield f"{key}.select: {task!r} is no checklist; name the checklists under tasks"
        if ensemble.select and not systems[member].traits.decided:
            yield f"{key}.select: {member!r} gives probabilities, not yes or no; average it instead"


def _selection_problems(lineup: UncheckedLineup) -> Iterator[str]:
    study = lineup.study
    keys = {selection_name(task): f"final.{task}" for task in study.final}
    known = [*lineup.all_systems, *filter(lineup.combines, study.ensembles)]
    for name in filter(lineup.is_selection, study.ensembles):
        key, candidates = keys.get(name, f"ensembles.{name}.members"), lineup.candidates(name)
        if problems := list(unknown(key, candidates, known, "system or combining ensemble")):
            yield from problems
            continue
        if len(set(candidates)) < len(candidates):
            yield f"{key}: a candidate is listed twice"
        for cascade in filter(lineup.is_cascade, candidates):
            yield f"{key}: the cascade {cascade!r} is for saving work, and cannot compete by its score alone"
        if not (tasks := lineup.tasks_answered(name)):
            yield f"{key}: the candidates share no task"
        for task, candidate in product(tasks, candidates):
            if task not in lineup.tasks_answered(candidate):
                yield f"{key}: {candidate!r} lacks the task {task!r}"


def _final_problems(lineup: UncheckedLineup) -> Iterator[str]:
    study, known = lineup.study, lineup.all_tasks_of
    for task, name in study.final.items():
        if name not in known:
            yield from unknown(f"final.{task}", [name], known, "system or ensemble")
        elif name not in lineup.tasks_of:
            yield f"final.{task}: {name!r} is switched off by not_run; name another system"
        elif task not in known[name]:
            yield f"final.{task}: {name!r} lacks the task {task!r}; it answers {', '.join(known[name])}"
    if study.unlabelled and not study.final:
        yield "final: unlabelled posts are given, so name the system that answers each task"
    for name, test in study.test_sets.items():
        key = f"{study.test_key(name)}.systems"
        yield from unknown(key, test.systems or [], [FINAL, *known], "system or ensemble")
        if not study.final and not lineup.tested_pairs(name):
            yield f"{key}: no system that runs can answer these posts; name one here or under `final`"


def _cascade_problems(lineup: UncheckedLineup) -> Iterator[str]:
    """Yield where the final system needs a cascade's costly member for further posts."""
    for (costly, task), (other, name) in product(lineup.passed_on_to.items(), lineup.study.final.items()):
        if other != task and costly in lineup.members(name):
            yield (
                f"final.{other}: it uses {costly!r}, which the cascade of final.{task} runs only on the "
                "posts that it passes on. Give one of the two tasks a system of its own"
            )


def _hard_answer_problems(lineup: UncheckedLineup) -> Iterator[str]:
    """Yield where probabilities are needed but not given. Only a baseline may keep its hard answers."""
    study, codebook = lineup.study, lineup.codebook
    for task in codebook.tasks:
        if not (rule := lineup.study_rule(task)).needs_probabilities:
            continue
        if task in study.final:
            candidates = lineup.candidates(study.final[task])
            hard = [name for name in candidates if lineup.keeps_answers(name, task)]
        else:
            names = [name for name, tasks in lineup.tasks_of.items() if task in tasks]
            hard = names if all(lineup.keeps_answers(name, task) for name in names) else []
        if hard:
            key = f"decisions.tasks.{task}" if task in study.decisions.tasks else "decisions"
            yield (
                f"{key}: {rule.name} needs probabilities, but gets only hard answers to {task} from "
                f"{', '.join(hard)}. Use another system, or an ensemble with `method: stack`"
            )
    for row, variant in study.tables.ablation.items():
        for task in lineup.all_tasks_of[variant.system]:
            rule = variant.decisions.rule_for(task, codebook.tasks[task])
            if rule.needs_probabilities and lineup.keeps_answers(variant.system, task, rule):
                yield f"tables.ablation.{row}: {rule.name} needs probabilities, not hard answers"
    wanted = [key for key in ("calibrate", "defer") if getattr(study.predict, key)]
    if not any(lineup.has_probabilities(name, task) for task, name in study.final.items()):
        for key in wanted:
            yield f"predict.{key}: it needs a choice or checklist whose `final` gives probabilities"


def _teaching_problems(lineup: UncheckedLineup, student: System) -> Iterator[str]:
    study, key, teacher = lineup.study, f"systems.{student.name}.teacher", str(student.entry.teacher)
    if not study.transfer:
        yield f"transfer: {student.name} has a teacher, so give a file of unlabelled posts to teach it on"
    if not student.traits.per_fold:
        yield f"{key}: the kind {student.entry.kind} learns from no posts"
    if lineup.codebook.has_user_task(student.tasks):
        yield f"{key}: a teacher answers single posts, so a student's mix can have no task of users"
    if student.entry.user_share < 1:
        yield f"{key}: a teacher has seen more users than user_share allows; leave one of the two out"
    if teacher not in lineup.all_tasks_of:
        yield from unknown(key, [teacher], lineup.all_tasks_of, "system or ensemble")
        return
    if teacher not in lineup.tasks_of:
        yield f"{key}: {teacher!r} is switched off by not_run; switch its student off too"
        return
    if not (tasks := lineup.taught_tasks(student.name)):
        yield f"{key}: {teacher!r} answers no task of the mix {student.entry.mix!r}"
    if any((combiner := lineup.combiner(teacher, task)) and combiner.learns for task in tasks):
        yield (
            f"{key}: {teacher!r} is fitted to out-of-fold predictions, through which each fold's labels "
            "would reach its own student. Name a system, or an ensemble with `method: mean`"
        )
    for member in map(lineup.all_systems.__getitem__, lineup.members(teacher)):
        if lineup.codebook.has_user_task(member.tasks):
            yield f"{key}: {member.name!r} has a task of users, and cannot read single transfer posts"
        if member.entry.teacher:
            yield f"{key}: {member.name!r} is a student itself, and cannot teach"
        if not member.traits.answers_new_posts:
            yield f"{key}: {member.name!r} has its answers from a file, and cannot read the transfer posts"
        if study.validation and member.traits.chooses_epoch:
            yield f"{key}: {member.name!r} chooses its epoch on the validation part, which scores its student"
