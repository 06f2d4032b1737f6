"""A study's systems and ensembles, expanded from its grid and checked against its codebook."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product

from riskfold.combine.settings import Decisions
from riskfold.core.codebook import Codebook, SpansTask
from riskfold.core.errors import refuse_if_any
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.study.config import Study
from riskfold.study.lineup_checks import ensemble_problems, system_problems, unknown, unknown_references
from riskfold.study.publishing_checks import publishing_problems
from riskfold.systems.kinds import BackboneEntry, EncoderEntry, Entry, FullEntry, HostedEntry, QloraEntry

FINAL = "final"
NOT_RUN = "not run"
INVALID = "The study config is not valid"
FULL_TRAINING = Training(learning_rate=1e-5)
ENCODER_FOLDS = 3


@dataclass(frozen=True)
class System:
    entry: Entry
    tasks: list[str]
    # For a language model. Zero-shot systems take only the cut of the post from it.
    training: Training
    # Its row in a backbone x mix table.
    row: str

    @property
    def backbone(self) -> str | None:
        return self.entry.backbone if isinstance(self.entry, BackboneEntry) else None

    @property
    def is_trained(self) -> bool:
        """Whether each fold stores a model."""
        return self.entry.per_fold and self.backbone is not None

    def backbone_settings(self, study: Study) -> BackboneSettings:
        settings = study.backbones[str(self.backbone)]
        # Weights that are trained cannot be quantised.
        whole = isinstance(self.entry, FullEntry | EncoderEntry)
        return settings.model_copy(update={"quantisation": "none"}) if whole else settings


class Lineup:
    """`systems` and `tasks_of` hold what runs; `all_systems` and `all_tasks_of` also what is switched off."""

    def __init__(self, study: Study, codebook: Codebook) -> None:
        self._study, self._codebook = study, codebook
        refuse_if_any(INVALID, list(unknown_references(study, codebook)))

        problems = []
        self.all_systems: dict[str, System] = {}
        # Folder names must differ on file systems that ignore case, too.
        taken = {FINAL}
        for key, name, system in self._expand():
            if name.casefold() in taken and (
                key.startswith("systems") or self.all_systems.get(name) != system
            ):
                problems.append(f"{key}: the name {name!r} is already taken")
            taken.add(name.casefold())
            self.all_systems[name] = system
        for name in study.ensembles:
            if name.casefold() in taken:
                problems.append(f"ensembles.{name}: the name {name!r} is already taken")
            taken.add(name.casefold())
        self.all_tasks_of = {name: system.tasks for name, system in self.all_systems.items()}
        decided = [name for name, system in self.all_systems.items() if system.entry.decided]
        problems += ensemble_problems(study, codebook, self.all_tasks_of, decided)
        switches = [*self.all_systems, *study.ensembles, *study.backbones, *study.hosts]
        problems += unknown("not_run", study.not_run, switches, "system, ensemble, backbone or host")
        self.systems = {name: system for name, system in self.all_systems.items() if self._runs(name)}
        if not self.systems:
            problems.append("grid: the study has no system to run; give a grid or systems")
        for name, system in self.systems.items():
            problems += system_problems(name, system.entry, study, codebook)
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

    def _runs(self, name: str) -> bool:
        system = self.all_systems[name]
        host = system.entry.host if isinstance(system.entry, HostedEntry) else None
        return {name, system.backbone, host}.isdisjoint(self._study.not_run)

    def members(self, name: str) -> list[str]:
        """The systems behind a name: an ensemble's members, or the system itself."""
        return self._study.ensembles[name].members if name in self._study.ensembles else [name]

    def of_kind(self, *kinds: str) -> dict[str, System]:
        return {name: system for name, system in self.systems.items() if system.entry.kind in kinds}

    def systems_on(self, backbone: str, *kinds: str) -> dict[str, System]:
        return {name: system for name, system in self.of_kind(*kinds).items() if system.backbone == backbone}

    def is_decided(self, name: str) -> bool:
        """Whether its checklist answers are final, so that no rule is fitted to them."""
        if ensemble := self._study.ensembles.get(name):
            return ensemble.select is not None
        return self.systems[name].entry.decided

    def is_vote(self, name: str) -> bool:
        """Whether it averages only probabilities of 0 and 1, so that ties are common."""
        hard = self.of_kind("hosted", "imported", "majority")
        return name in self._study.ensembles and hard.keys() >= set(self.members(name))

    def decisions(self, name: str) -> Decisions:
        settings = self._study.decisions
        return settings.model_copy(update={"rule": "half"}) if self.is_decided(name) else settings

    def in_final(self, system: str) -> bool:
        return any(system in self.members(name) for name in self._study.final.values())

    @property
    def seed_groups(self) -> list[list[str]]:
        """Systems that differ in their seed alone."""
        groups: dict[str, dict[int, str]] = {}
        for name, system in self.of_kind("qlora", "full", "encoder").items():
            entry = system.entry
            training = entry.training if isinstance(entry, EncoderEntry) else system.training
            recipe = repr([entry.kind, system.backbone, entry.mix, training.model_dump(exclude={"seed"})])
            groups.setdefault(recipe, {}).setdefault(training.seed, name)
        return [list(seeds.values()) for seeds in groups.values() if len(seeds) > 1]

    @property
    def backbones(self) -> list[str]:
        """Those that at least one system uses."""
        return list(dict.fromkeys(system.backbone for system in self.systems.values() if system.backbone))

    @property
    def tasks(self) -> list[str]:
        """The tasks that at least one system answers."""
        return self._in_order({task for tasks in self.tasks_of.values() for task in tasks})

    def _in_order(self, tasks: Collection[str]) -> list[str]:
        return [task for task in self._codebook.tasks if task in tasks]

    def _shared_tasks(self, members: list[str]) -> set[str]:
        return set.intersection(*(set(self.all_systems[member].tasks) for member in members))

    def _system(self, entry: Entry, row: str, *overrides: Training) -> System:
        mix = self._study.mixes[entry.mix]
        # The study's learning rate is meant for adapters.
        own = [FULL_TRAINING] if isinstance(entry, FullEntry) else []
        own += [entry.training] if isinstance(entry, QloraEntry | FullEntry) else []
        training = self._study.training.overridden(mix.training, *own, *overrides)
        return System(entry, self._in_order(mix.tasks), training, row)

    def _expand(self) -> Iterator[tuple[str, str, System]]:
        for index, grid in enumerate(self._study.grid):
            variants = [("", Training()), *grid.variants.items()]
            for backbone, mix, (variant, settings) in product(grid.backbones, grid.mixes, variants):
                entry = QloraEntry(backbone=backbone, mix=mix, training=settings)
                usual_seed = self._system(entry, "").training.seed
                for seed in grid.seeds or [usual_seed]:
                    # The usual seed adds nothing to the name, so listing more seeds renames no system.
                    suffix = [part for part in (variant, "" if seed == usual_seed else f"seed{seed}") if part]
                    system = self._system(entry, " ".join([backbone, *suffix]), Training(seed=seed))
                    yield f"grid.{index}", "_".join([backbone, mix, *suffix]), system
        for name, single in self._study.systems.items():
            row = f"{single.backbone} ({name})" if isinstance(single, QloraEntry) else name
            yield f"systems.{name}", name, self._system(single, row)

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

    def check_fold_count(self, count: int) -> None:
        """The number of folds is known only once a user's own fold table is read."""
        votes = self._study.decisions.min_votes
        if votes > count and any(isinstance(self._codebook.tasks[t], SpansTask) for t in self._study.final):
            refuse_if_any(INVALID, [f"decisions.min_votes: {votes} is more than the {count} folds"])
        for name, system in self.systems.items():
            if isinstance(system.entry, EncoderEntry) and count < ENCODER_FOLDS:
                why = "one to train on, one to select with and one to hold out"
                refuse_if_any(INVALID, [f"systems.{name}: an encoder needs {ENCODER_FOLDS} folds: {why}"])
