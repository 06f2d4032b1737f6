"""A study's systems and ensembles, checked against its codebook: which run, and on which posts."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import filterfalse

from riskfold.combine.rules.votes import Votes
from riskfold.core.codebook import Codebook
from riskfold.core.errors import refuse_if_any, unknown
from riskfold.core.limits import MAX_SYSTEMS_TIMES_FOLDS, over_limit
from riskfold.core.predictions import REFERENCE, TRANSFER, Split, split_of_test
from riskfold.study.answerers import Answerers
from riskfold.study.config import Study
from riskfold.study.expansion import expand
from riskfold.study.lineup_checks import (
    decision_problems,
    ensemble_problems,
    hard_answer_problems,
    name_problems,
    recoding_problems,
    selection_problems,
    unknown_references,
)
from riskfold.study.publishing_checks import high_risk_problems, publishing_problems
from riskfold.study.teaching_checks import teaching_problems
from riskfold.systems.pretrained import Pretrained

FINAL = "final"
NOT_RUN = "not run"
INVALID = "The study config is not valid"


class Lineup(Answerers):
    """All systems and ensembles of a study, by name.

    `systems` and `tasks_of` hold what runs; `all_systems` and `all_tasks_of` also what is switched off.
    """

    def __init__(self, study: Study, codebook: Codebook) -> None:
        refuse_if_any(INVALID, list(unknown_references(study, codebook)))
        expanded = list(expand(study, codebook))
        super().__init__(study, codebook, {one.system.name: one.system for one in expanded})
        # Per system: its row in a table of backbones by mixes.
        self.rows = {one.system.name: one.row for one in expanded}
        problems = list(name_problems(study, expanded, reserved=FINAL))
        refuse_if_any(
            INVALID, [text for system in self.all_systems.values() for text in system.reference_problems()]
        )

        self.all_tasks_of = {name: system.tasks for name, system in self.all_systems.items()}
        problems += ensemble_problems(study, codebook, self.all_systems)
        problems += decision_problems(study.decisions, codebook)
        problems += high_risk_problems(study, codebook)
        problems += recoding_problems(study, codebook)
        switches = [*self.all_systems, *study.ensembles, *study.backbones, *study.hosts]
        problems += unknown("not_run", study.not_run, switches, "system, ensemble, backbone or host")
        self.systems = {
            name: system
            for name, system in self.all_systems.items()
            if {name, system.backbone, system.host}.isdisjoint(study.not_run)
        }
        if not self.systems:
            problems.append("grid: the study has no system to run; give a grid or systems")
        for system in self.systems.values():
            problems += system.problems()
        refuse_if_any(INVALID, list(dict.fromkeys(problems)))

        # A selection may choose among the other ensembles, so it comes after them.
        self._add_ensembles(filterfalse(self.is_selection, study.ensembles))
        refuse_if_any(INVALID, list(selection_problems(study, self.all_tasks_of)))
        self._add_ensembles(filter(self.is_selection, study.ensembles))
        self.tasks_of = {
            name: tasks
            for name, tasks in self.all_tasks_of.items()
            if {name, *self.candidates(name)}.isdisjoint(study.not_run)
            and self.systems.keys() >= set(self.members(name))
        }
        refuse_if_any(
            INVALID, [*self._final_problems(), *publishing_problems(study, codebook, self.all_tasks_of)]
        )
        refuse_if_any(
            INVALID, list(hard_answer_problems(study, codebook, self, self.tasks_of, self.all_tasks_of))
        )
        for student in map(self.systems.__getitem__, self.students):
            problems += teaching_problems(study, self, student, self.tasks_of, self.all_tasks_of)
        refuse_if_any(INVALID, problems)

    @property
    def students(self) -> list[str]:
        """The systems that run and have a teacher."""
        return [name for name, system in self.systems.items() if system.entry.teacher]

    def teachers_of(self, name: str) -> list[str]:
        """The systems behind its teacher, if it has one."""
        return self.members(teacher) if (teacher := self.systems[name].entry.teacher) else []

    def students_of(self, system: str) -> list[str]:
        return [name for name in self.students if system in self.teachers_of(name)]

    def taught_tasks(self, student: str) -> list[str]:
        system = self.systems[student]
        return [task for task in system.tasks if task in self.tasks_of[str(system.entry.teacher)]]

    def is_fitted(self, task: str) -> bool:
        """Whether new posts' answers to a task need the final system's out-of-fold predictions."""
        return self.rule(self._study.final[task], task).learns or self.has_further_columns(task)

    def has_further_columns(self, task: str) -> bool:
        """Whether `riskfold predict` calibrates or defers the final system's answers to a task."""
        name, predict = self._study.final[task], self._study.predict
        return bool(predict.calibrate or predict.defer) and self.has_probabilities(name, task)

    def level_source(self, name: str, task: str) -> tuple[str, str] | None:
        """The system or ensemble, and its task, whose answers this one's evidence must agree with.

        The final evidence follows the final level. Any other follows the level from the same system.
        """
        level, final = self.rule(name, task).explains, self._study.final
        source = final.get(level or "") if final.get(task) == name else name
        return (source, level) if source and level and level in self.tasks_of[source] else None

    def in_final(self, system: str) -> bool:
        return any(system in self.members(name) for name in self._study.final.values())

    def tested(self, test: str) -> list[tuple[str, str]]:
        """Each system or ensemble that answers this test set, with its task. The final system comes first."""
        study = self._study
        names = study.test_sets[test].systems
        if names is None:
            only_final = test not in study.tests and study.final and not study.validation
            names = [] if only_final else [name for name in self.tasks_of if self._can_answer(name, test)]
        pairs = [(name, task) for task, name in study.final.items()]
        pairs += [(name, task) for name in names for task in self.tasks_of.get(name, [])]
        return list(dict.fromkeys(pairs))

    def splits(self, system: str) -> list[Split]:
        """The posts that a system scores. Only the final system's members score the unlabelled ones."""
        splits = ["heldout"]
        if self._study.unlabelled and self.in_final(system):
            splits.append("unlabelled")
        for test in self._study.test_sets:
            if any(system in self.members(name) for name, _ in self.tested(test)):
                splits.append(split_of_test(test))
        if self.students_of(system):
            splits.append(TRANSFER)
        if self.systems[system].traits.per_fold and any(
            system in self.members(name) for name, _ in self.matched
        ):
            splits.append(REFERENCE)
        return splits

    @cached_property
    def matched(self) -> list[tuple[str, str]]:
        """With `refit`: each system or ensemble, and task, whose fitted values must be matched to it."""
        study = self._study
        finals = [(name, task) for task, name in study.final.items()]

        def has_fitted_values(name: str, task: str) -> bool:
            if not self.has_fold_models(name):
                return False
            if (name, task) in finals and self.has_further_columns(task):
                return True
            return self.rule(name, task).needs_matching or any(map(self.is_stack, self.candidates(name)))

        answering = [*finals, *(pair for test in study.test_sets for pair in self.tested(test))]
        return [pair for pair in dict.fromkeys(answering) if study.refit and has_fitted_values(*pair)]

    def is_refitted(self, system: str) -> bool:
        """Whether it has a further model, of all labelled posts. Only new posts need it, or a student."""
        if not (self._study.refit and self.systems[system].traits.per_fold):
            return False
        is_tested = bool(set(self.splits(system)) - {"heldout", TRANSFER})
        return self.in_final(system) or is_tested or any(map(self.is_refitted, self.students_of(system)))

    def _can_answer(self, name: str, test: str) -> bool:
        """Imported answers reach only as far as their files."""
        is_in_labelled = bool(self._study.test_sets[test].column)
        files = (self.systems[member].answer_files for member in self.members(name))
        return is_in_labelled or all(given.file_for_test(test) for given in files if given)

    @property
    def pretrained(self) -> dict[str, Pretrained]:
        """The systems that run on a backbone."""
        return {name: system for name, system in self.systems.items() if isinstance(system, Pretrained)}

    def systems_on(self, backbone: str) -> list[Pretrained]:
        return [system for system in self.pretrained.values() if system.backbone == backbone]

    @property
    def backbones(self) -> list[str]:
        """Those that at least one system uses."""
        return list(dict.fromkeys(system.backbone for system in self.pretrained.values()))

    @property
    def seed_groups(self) -> list[list[str]]:
        """Systems that differ in their seed alone."""
        groups: dict[tuple[str, str | None], dict[int, str]] = {}
        for name, system in self.systems.items():
            if seeded := system.seed_and_recipe():
                seed, recipe = seeded
                groups.setdefault((recipe, system.entry.teacher), {}).setdefault(seed, name)
        return [list(seeds.values()) for seeds in groups.values() if len(seeds) > 1]

    @property
    def tasks(self) -> list[str]:
        """The tasks that at least one system answers."""
        return self._in_order({task for tasks in self.tasks_of.values() for task in tasks})

    def check_fold_count(self, count: int) -> None:
        """The number of folds is known only once a user's own fold table is read."""
        problems = [text for system in self.systems.values() for text in system.fold_problems(count)]
        if (fits := len(self.systems) * count) > MAX_SYSTEMS_TIMES_FOLDS:
            problems.append(f"folds: {over_limit(fits, 'systems times folds', MAX_SYSTEMS_TIMES_FOLDS)}")
        votes = self._study.decisions.min_votes
        has_vote = any(isinstance(self.rule(name, task), Votes) for task, name in self._study.final.items())
        if has_vote and self._study.refit and votes > 1:
            problems.append("decisions.min_votes: with refit, one model answers new posts; leave it out")
        elif has_vote and votes > count:
            problems.append(f"decisions.min_votes: {votes} is more than the {count} folds")
        refuse_if_any(INVALID, problems)

    def _in_order(self, tasks: Collection[str]) -> list[str]:
        return [task for task in self._codebook.tasks if task in tasks]

    def _add_ensembles(self, names: Iterable[str]) -> None:
        for name in names:
            ensemble = self._study.ensembles[name]
            shared = set.intersection(*(set(self.all_tasks_of[member]) for member in ensemble.members))
            self.all_tasks_of[name] = self._in_order(ensemble.tasks or shared)

    def _final_problems(self) -> Iterator[str]:
        for task, name in self._study.final.items():
            yield from unknown(f"final.{task}", [name], self.all_tasks_of, "system or ensemble")
            if name in self.all_tasks_of.keys() - self.tasks_of.keys():
                yield f"final.{task}: {name!r} is switched off by not_run; name another system"
            if name in self.tasks_of and task not in self.tasks_of[name]:
                answered = ", ".join(self.tasks_of[name])
                yield f"final.{task}: {name!r} lacks the task {task!r}; it answers {answered}"
        if self._study.unlabelled and not self._study.final:
            yield "final: unlabelled posts are given, so name the system that answers each task"
        for name, test in self._study.test_sets.items():
            key = f"{self._study.test_key(name)}.systems"
            yield from unknown(key, test.systems or [], [FINAL, *self.all_tasks_of], "system or ensemble")
            if not self._study.final and not self.tested(name):
                yield f"{key}: no system that runs can answer these posts; name one here or under `final`"
