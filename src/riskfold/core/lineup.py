"""A study's systems and ensembles, expanded from its grid and checked against its codebook."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product

from riskfold.core.codebook import ChoiceTask, Codebook, Columns, SpansTask
from riskfold.core.errors import refuse_if_any, suggest
from riskfold.core.study import Study, SystemEntry, Training

FINAL = "final"
INVALID = "The study config is not valid"


@dataclass(frozen=True)
class System:
    backbone: str
    mix: str
    tasks: list[str]
    training: Training
    # Its row in a backbone x mix table.
    row: str


class Lineup:
    def __init__(self, study: Study, codebook: Codebook) -> None:
        self._study, self._codebook = study, codebook
        refuse_if_any(INVALID, list(self._unknown_references()))

        problems = []
        self.systems: dict[str, System] = {}
        # Folder names must differ on file systems that ignore case, too.
        taken = {FINAL}
        for key, name, system in self._expand():
            if name.casefold() in taken and self.systems.get(name) != system:
                problems.append(f"{key}: the name {name!r} is already taken")
            taken.add(name.casefold())
            self.systems[name] = system
        for name in study.ensembles:
            if name.casefold() in taken:
                problems.append(f"ensembles.{name}: the name {name!r} is already taken")
            taken.add(name.casefold())
        if not self.systems:
            problems.append("grid: the study has no system; give a grid or systems")
        problems += self._ensemble_problems()
        refuse_if_any(INVALID, problems)

        self.tasks_of = {name: system.tasks for name, system in self.systems.items()}
        for name, ensemble in study.ensembles.items():
            self.tasks_of[name] = self._in_order(ensemble.tasks or self._shared_tasks(ensemble.members))
        refuse_if_any(INVALID, list(self._final_problems()))

    def members(self, name: str) -> list[str]:
        """The systems behind a name: an ensemble's members, or the system itself."""
        return self._study.ensembles[name].members if name in self._study.ensembles else [name]

    def systems_on(self, backbone: str) -> dict[str, System]:
        return {name: system for name, system in self.systems.items() if system.backbone == backbone}

    @property
    def backbones(self) -> list[str]:
        """Those that at least one system uses."""
        return list(dict.fromkeys(system.backbone for system in self.systems.values()))

    @property
    def tasks(self) -> list[str]:
        """The tasks that at least one system answers."""
        return self._in_order({task for tasks in self.tasks_of.values() for task in tasks})

    def _in_order(self, tasks: Collection[str]) -> list[str]:
        return [task for task in self._codebook.tasks if task in tasks]

    def _shared_tasks(self, members: list[str]) -> set[str]:
        return set.intersection(*(set(self.systems[member].tasks) for member in members))

    def _system(self, entry: SystemEntry, row: str, *overrides: Training) -> System:
        mix = self._study.mixes[entry.mix]
        training = self._study.training.overridden(mix.training, entry.training, *overrides)
        return System(entry.backbone, entry.mix, self._in_order(mix.tasks), training, row)

    def _expand(self) -> Iterator[tuple[str, str, System]]:
        for index, grid in enumerate(self._study.grid):
            variants = [("", Training()), *grid.variants.items()]
            for backbone, mix, (variant, settings) in product(grid.backbones, grid.mixes, variants):
                entry = SystemEntry(backbone=backbone, mix=mix, training=settings)
                usual_seed = self._system(entry, "").training.seed
                for seed in grid.seeds or [usual_seed]:
                    # The usual seed adds nothing to the name, so listing more seeds renames no system.
                    suffix = [part for part in (variant, "" if seed == usual_seed else f"seed{seed}") if part]
                    system = self._system(entry, " ".join([backbone, *suffix]), Training(seed=seed))
                    yield f"grid.{index}", "_".join([backbone, mix, *suffix]), system
        for name, entry in self._study.systems.items():
            yield f"systems.{name}", name, self._system(entry, f"{entry.backbone} ({name})")

    def _unknown_references(self) -> Iterator[str]:
        study, tasks = self._study, self._codebook.tasks
        yield from _unknown(
            "data.columns", study.data.columns, [*Columns.model_fields, *tasks], "column role"
        )
        if study.folds.stratify:
            choices = [name for name, task in tasks.items() if isinstance(task, ChoiceTask)]
            yield from _unknown("folds.stratify", [study.folds.stratify], choices, "choice task")
        for name, mix in study.mixes.items():
            yield from _unknown(f"mixes.{name}", mix.tasks, tasks, "task")
        for index, grid in enumerate(study.grid):
            yield from _unknown(f"grid.{index}.backbones", grid.backbones, study.backbones, "backbone")
            yield from _unknown(f"grid.{index}.mixes", grid.mixes, study.mixes, "mix")
        for name, entry in study.systems.items():
            yield from _unknown(f"systems.{name}.backbone", [entry.backbone], study.backbones, "backbone")
            yield from _unknown(f"systems.{name}.mix", [entry.mix], study.mixes, "mix")
        for name, ensemble in study.ensembles.items():
            yield from _unknown(f"ensembles.{name}.tasks", ensemble.tasks or [], tasks, "task")
        yield from _unknown("final", study.final, tasks, "task")

    def _ensemble_problems(self) -> Iterator[str]:
        for name, ensemble in self._study.ensembles.items():
            key, members = f"ensembles.{name}", ensemble.members
            if unknown := list(_unknown(f"{key}.members", members, self.systems, "system")):
                yield from unknown
                continue
            if len(set(members)) < len(members):
                yield f"{key}.members: a system is listed twice"
            if ensemble.min_votes and ensemble.min_votes > len(members):
                yield f"{key}.min_votes: {ensemble.min_votes} is more than its {len(members)} members"
            if not ensemble.tasks and not self._shared_tasks(members):
                yield f"{key}.members: their mixes share no task"
            for task, member in product(ensemble.tasks or [], members):
                if task not in self.systems[member].tasks:
                    yield f"{key}.tasks: the mix of {member!r} lacks the task {task!r}"

    def _final_problems(self) -> Iterator[str]:
        for task, name in self._study.final.items():
            yield from _unknown(f"final.{task}", [name], self.tasks_of, "system or ensemble")
            if name in self.tasks_of and task not in self.tasks_of[name]:
                answered = ", ".join(self.tasks_of[name])
                yield f"final.{task}: {name!r} lacks the task {task!r}; it answers {answered}"
        if self._study.unlabelled and not self._study.final:
            yield "final: unlabelled posts are given, so name the system that answers each task"

    def check_votes(self, fold_count: int) -> None:
        """The number of folds is known only once a user's own fold table is read."""
        votes = self._study.decisions.min_votes
        if votes > fold_count and any(
            isinstance(self._codebook.tasks[t], SpansTask) for t in self._study.final
        ):
            refuse_if_any(INVALID, [f"decisions.min_votes: {votes} is more than the {fold_count} folds"])


def _unknown(key: str, names: Collection[str], known: Collection[str], what: str) -> Iterator[str]:
    for name in names:
        if name not in known:
            yield f"{key}: there is no {what} {name!r}; {suggest(name, known)}"
