"""A study's systems and ensembles, expanded from its grid and checked against its codebook."""

from collections.abc import Collection, Iterator
from itertools import product

from riskfold.combine.combiners import Combiner
from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.registry import AS_GIVEN
from riskfold.combine.rules.votes import Votes
from riskfold.core.codebook import ChecklistTask, Codebook
from riskfold.core.errors import refuse_if_any, unknown
from riskfold.core.limits import MAX_SYSTEMS_TIMES_FOLDS, over_limit
from riskfold.core.recipes import Training
from riskfold.study.config import Study
from riskfold.study.lineup_checks import (
    decision_problems,
    ensemble_problems,
    recoding_problems,
    unknown_references,
)
from riskfold.study.publishing_checks import publishing_problems
from riskfold.systems.base import System
from riskfold.systems.pretrained import Pretrained
from riskfold.systems.registry import build_system, read_entry

FINAL = "final"
NOT_RUN = "not run"
INVALID = "The study config is not valid"


class Lineup:
    """All systems and ensembles of a study, by name.

    `systems` and `tasks_of` hold what runs; `all_systems` and `all_tasks_of` also what is switched off.
    """

    def __init__(self, study: Study, codebook: Codebook) -> None:
        self._study, self._codebook = study, codebook
        refuse_if_any(INVALID, list(unknown_references(study, codebook)))
        self.all_systems: dict[str, System] = {}
        # Per system: its row in a table of backbones by mixes.
        self.rows: dict[str, str] = {}
        problems = list(self._add_systems())
        refuse_if_any(
            INVALID, [text for system in self.all_systems.values() for text in system.reference_problems()]
        )

        self.all_tasks_of = {name: system.tasks for name, system in self.all_systems.items()}
        problems += ensemble_problems(study, codebook, self.all_systems)
        problems += decision_problems(study.decisions, codebook)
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

        for name, ensemble in study.ensembles.items():
            self.all_tasks_of[name] = self._in_order(ensemble.tasks or self._shared_tasks(ensemble.members))
        self.tasks_of = {
            name: tasks
            for name, tasks in self.all_tasks_of.items()
            if name not in study.not_run and self.systems.keys() >= set(self.members(name))
        }
        refuse_if_any(
            INVALID, [*self._final_problems(), *publishing_problems(study, codebook, self.all_tasks_of)]
        )

    def members(self, name: str) -> list[str]:
        """The systems behind a name: an ensemble's members, or the system itself."""
        return self._study.ensembles[name].members if name in self._study.ensembles else [name]

    def combiner(self, name: str, task: str) -> Combiner | None:
        """What combines an ensemble's members for a task, not yet fitted. None for a system."""
        ensemble = self._study.ensembles.get(name)
        return ensemble.combiner(self._codebook.tasks[task]) if ensemble else None

    def rule(self, name: str, task: str) -> Rule:
        """The rule that makes a system's or an ensemble's answers to a task, not yet fitted."""
        asked = self._codebook.tasks[task]
        if self.is_decided(name, task):
            return self._study.decisions.plain_rule(AS_GIVEN, asked)
        return self._study.decisions.rule_for(task, asked)

    def level_source(self, name: str, task: str) -> tuple[str, str] | None:
        """The system or ensemble, and its task, whose answers this one's evidence must agree with.

        The final evidence follows the final level. Any other follows the level from the same system.
        """
        level, final = self.rule(name, task).explains, self._study.final
        source = final.get(level or "") if final.get(task) == name else name
        return (source, level) if source and level and level in self.tasks_of[source] else None

    def is_decided(self, name: str, task: str) -> bool:
        """Whether the task is a checklist that it answers with its own yes or no."""
        if not isinstance(self._codebook.tasks[task], ChecklistTask):
            return False
        combiner = self.combiner(name, task)
        return combiner.decided if combiner else self.systems[name].traits.decided

    def has_hard_answers(self, name: str) -> bool:
        """Whether all probabilities that go into it are 0 or 1."""
        return all(self.all_systems[member].traits.hard_answers for member in self.members(name))

    def is_vote(self, name: str) -> bool:
        """Whether it is an ensemble of hard answers, so that ties are common."""
        return name in self._study.ensembles and self.has_hard_answers(name)

    def in_final(self, system: str) -> bool:
        return any(system in self.members(name) for name in self._study.final.values())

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
        groups: dict[str, dict[int, str]] = {}
        for name, system in self.systems.items():
            if seeded := system.seed_and_recipe():
                seed, recipe = seeded
                groups.setdefault(recipe, {}).setdefault(seed, name)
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
        if votes > count and any(
            isinstance(self.rule(name, task), Votes) for task, name in self._study.final.items()
        ):
            problems.append(f"decisions.min_votes: {votes} is more than the {count} folds")
        refuse_if_any(INVALID, problems)

    def _in_order(self, tasks: Collection[str]) -> list[str]:
        return [task for task in self._codebook.tasks if task in tasks]

    def _shared_tasks(self, members: list[str]) -> set[str]:
        return set.intersection(*(set(self.all_systems[member].tasks) for member in members))

    def _add_systems(self) -> Iterator[str]:
        """Fills `all_systems` and `rows`, and yields a problem for each name that is taken."""
        # Folder names must differ on file systems that ignore case, too.
        taken = {FINAL}
        for key, system, row in self._expand():
            name, earlier = system.name, self.all_systems.get(system.name)
            is_repeat = key.startswith("grid") and earlier is not None and earlier.entry == system.entry
            if name.casefold() in taken and not is_repeat:
                yield f"{key}: the name {name!r} is already taken"
            taken.add(name.casefold())
            self.all_systems[name], self.rows[name] = system, row
        for name in self._study.ensembles:
            if name.casefold() in taken:
                yield f"ensembles.{name}: the name {name!r} is already taken"
            taken.add(name.casefold())

    def _expand(self) -> Iterator[tuple[str, System, str]]:
        """Each system, after the config key that gives it, and with its row."""
        study = self._study
        for index, grid in enumerate(study.grid):
            variants = [("", Training()), *grid.variants.items()]
            for backbone, mix, (variant, settings) in product(grid.backbones, grid.mixes, variants):
                usual_seed = study.training.overridden(study.mixes[mix].training, settings).seed
                for seed in grid.seeds or [usual_seed]:
                    # The usual seed adds nothing to the name, so listing more seeds renames no system.
                    suffix = [part for part in (variant, "" if seed == usual_seed else f"seed{seed}") if part]
                    training = settings.model_dump(exclude_unset=True) | {"seed": seed}
                    keys = {"kind": grid.kind, "backbone": backbone, "mix": mix, "training": training}
                    entry = read_entry(keys)
                    system = build_system("_".join([backbone, mix, *suffix]), entry, study, self._codebook)
                    yield f"grid.{index}", system, " ".join([backbone, *suffix])
        for name, entry in study.systems.items():
            system = build_system(name, entry, study, self._codebook)
            yield f"systems.{name}", system, system.row

    def _final_problems(self) -> Iterator[str]:
        for task, name in self._study.final.items():
            yield from unknown(f"final.{task}", [name], self.all_tasks_of, "system or ensemble")
            if name in self.all_tasks_of.keys() - self.tasks_of.keys():
                yield f"final.{task}: {name!r} is switched off by not_run; name another system"
            if name in self.tasks_of and task not in self.tasks_of[name]:
                answered = ", ".join(self.tasks_of[name])
                yield f"final.{task}: {name!r} lacks the task {task!r}; it answers {answered}"
        if (self._study.unlabelled or self._study.test) and not self._study.final:
            posts = "unlabelled" if self._study.unlabelled else "test"
            yield f"final: {posts} posts are given, so name the system that answers each task"
