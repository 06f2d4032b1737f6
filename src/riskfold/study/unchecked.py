"""A study's systems and ensembles, and the members, combiner and rule that make each one's answers."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

from riskfold.combine.combiners import Combiner
from riskfold.combine.rules.base import Rule
from riskfold.combine.selection import Candidate
from riskfold.core.codebook import ChecklistTask, Codebook, LabelledTask
from riskfold.core.recipes import Training
from riskfold.study.config import Study
from riskfold.study.high_risk import high_risk_labels, with_high_risk
from riskfold.systems.base import System
from riskfold.systems.registry import build_system, read_entry


class Declared(NamedTuple):
    """A system, with the config key that declares it and its row in a table of backbones by mixes."""

    key: str
    system: System
    row: str


def _declared_systems(study: Study, codebook: Codebook) -> Iterator[Declared]:
    for index, grid in enumerate(study.grid):
        variants = [("", Training()), *grid.variants.items()]
        for backbone, mix, (variant, settings) in product(grid.backbones, grid.mixes, variants):
            usual_seed = study.training.overridden(study.mixes[mix].training, settings).seed
            for seed, share in product(grid.seeds or [usual_seed], sorted({1, *grid.user_shares})):
                # The usual seed adds nothing to the name, so listing more seeds renames no system.
                suffix = [part for part in (variant, "" if seed == usual_seed else f"seed{seed}") if part]
                training = settings.model_dump(exclude_unset=True) | {"seed": seed}
                keys = {"kind": grid.kind, "backbone": backbone, "mix": mix, "training": training}
                if share < 1:
                    suffix.append(f"share{share:g}")
                entry = read_entry(keys | {"user_share": share})
                system = build_system("_".join([backbone, mix, *suffix]), entry, study, codebook)
                yield Declared(f"grid.{index}", system, " ".join([backbone, *suffix]))
    for name, entry in study.systems.items():
        system = build_system(name, entry, study, codebook)
        yield Declared(f"systems.{name}", system, system.row)


class UncheckedLineup:
    """The part of a `Lineup` that its checks read. Everything else uses `Lineup`.

    `name` is that of a system or an ensemble. `systems` and `tasks_of` hold those that run; `all_systems`
    and `all_tasks_of` also those that `not_run` switches off. No rule or combiner here is fitted yet.
    """

    def __init__(self, study: Study, codebook: Codebook) -> None:
        self.study, self.codebook = study, codebook
        self.declared = list(_declared_systems(study, codebook))
        self.all_systems = {system.name: system for _, system, _ in self.declared}
        # Per system: its row in a table of backbones by mixes.
        self.grid_rows = {system.name: row for _, system, row in self.declared}

    # These are lazy, as they hold only once the names that they rest on have been checked.

    @cached_property
    def systems(self) -> dict[str, System]:
        return {
            name: system
            for name, system in self.all_systems.items()
            if {name, *system.backbones, system.host}.isdisjoint(self.study.not_run)
        }

    @cached_property
    def all_tasks_of(self) -> dict[str, list[str]]:
        names = [*self.all_systems, *sorted(self.study.ensembles, key=self.is_selection)]
        return {name: self.tasks_answered(name) for name in names}

    @cached_property
    def tasks_of(self) -> dict[str, list[str]]:
        return {
            name: tasks
            for name, tasks in self.all_tasks_of.items()
            if {name, *self.candidates(name)}.isdisjoint(self.study.not_run)
            and self.systems.keys() >= set(self.members(name))
        }

    def tasks_answered(self, name: str) -> list[str]:
        """Return a system's tasks, or an ensemble's: by default those that all its members answer."""
        if name in self.all_systems:
            return self.all_systems[name].tasks
        ensemble = self.study.ensembles[name]
        shared = set.intersection(*(set(self.tasks_answered(member)) for member in ensemble.members))
        return [task for task in self.codebook.tasks if task in (ensemble.tasks or shared)]

    @property
    def students(self) -> list[str]:
        """Return the names of the systems that run and have a teacher."""
        return [name for name, system in self.systems.items() if system.entry.teacher]

    def taught_tasks(self, student: str) -> list[str]:
        system = self.systems[student]
        return [task for task in system.tasks if task in self.tasks_of[str(system.entry.teacher)]]

    def members(self, name: str) -> list[str]:
        """Return the systems behind an ensemble, through any ensembles in it, or else the system itself."""
        if name not in self.study.ensembles:
            return [name]
        members = self.study.ensembles[name].members
        return list(dict.fromkeys(system for member in members for system in self.members(member)))

    def has_fold_models(self, name: str) -> bool:
        """Return whether any system behind it trains a model for each fold."""
        return any(self.all_systems[member].traits.per_fold for member in self.members(name))

    def is_selection(self, name: str) -> bool:
        """Return whether it is an ensemble that picks the best of several candidates."""
        return name in self.study.ensembles and self.study.ensembles[name].combiner_type.picks_one

    def is_stack(self, name: str) -> bool:
        """Return whether it is an ensemble that fits a model to its members' probabilities."""
        return name in self.study.ensembles and self.study.ensembles[name].combiner_type.fits_probabilities

    def is_cascade(self, name: str) -> bool:
        """Return whether it is an ensemble whose last member answers only the posts passed on to it."""
        return name in self.study.ensembles and self.study.ensembles[name].combiner_type.passes_on

    @cached_property
    def passed_on_to(self) -> dict[str, str]:
        """Return the costly member of each cascade in the final system, with that cascade's task."""
        final = self.study.final
        return {self.members(name)[-1]: task for task, name in final.items() if self.is_cascade(name)}

    def is_vote(self, name: str) -> bool:
        """Return whether it is an ensemble that averages hard answers, so that ties are common."""
        return self.combines(name) and self.has_hard_answers(name)

    def combines(self, name: str) -> bool:
        """Return whether it is an ensemble that combines its members, and does not pick one."""
        return name in self.study.ensembles and not self.is_selection(name)

    def candidates(self, name: str) -> list[str]:
        """Return the systems and ensembles among which a selection picks, or else the name itself."""
        return self.study.ensembles[name].members if self.is_selection(name) else [name]

    def combiner(self, name: str, task: str) -> Combiner | None:
        """Return an ensemble's combiner for a task, or None for a system."""
        if not (ensemble := self.study.ensembles.get(name)):
            return None
        asked = with_high_risk(self.study, task, self.codebook.tasks[task])
        return ensemble.combiner(asked, lambda member: self._candidate(member, task))

    def _candidate(self, name: str, task: str) -> Candidate:
        ensemble = self.study.ensembles.get(name)
        settings = ensemble.digested(without=["members", "tasks"]) if ensemble else None
        return Candidate(
            name, self.combiner(name, task), self.rule(name, task), self.keeps_answers(name, task), settings
        )

    def study_rule(self, task: str) -> Rule:
        """Return the rule that the config gives a task."""
        asked, decisions = self.codebook.tasks[task], self.study.decisions
        if not self.study.has_labels:
            return decisions.without_labels(asked)
        options = decisions.options_for(task, asked).with_high_risk(high_risk_labels(self.study, task, asked))
        return decisions.rule_with(options, with_high_risk(self.study, task, asked))

    def rule(self, name: str, task: str) -> Rule:
        """Return the rule that makes its answers: the study's, unless it keeps its own answers."""
        if not self.keeps_answers(name, task, rule := self.study_rule(task)):
            return rule
        is_tuned = (
            name in self.all_systems and self.gives_yes_or_no(name, task) and not self.has_hard_answers(name)
        )
        return self.study.decisions.as_given(rule.task, has_own_thresholds=is_tuned)

    def keeps_answers(self, name: str, task: str, rule: Rule | None = None) -> bool:
        """Return whether a rule, by default the study's, must leave its answers as it gave them."""
        rule = rule or self.study_rule(task)
        if self.is_selection(name):
            return all(self.keeps_answers(candidate, task, rule) for candidate in self.candidates(name))
        is_hard = name in self.all_systems and self.has_hard_answers(name)
        return self.gives_yes_or_no(name, task) or (is_hard and rule.needs_probabilities)

    def gives_yes_or_no(self, name: str, task: str) -> bool:
        """Return whether the task is a checklist that it answers with its own yes or no."""
        if not isinstance(self.codebook.tasks[task], ChecklistTask):
            return False
        if self.is_selection(name):
            return all(self.gives_yes_or_no(candidate, task) for candidate in self.candidates(name))
        combiner = self.combiner(name, task)
        return combiner.decided if combiner else self.all_systems[name].traits.decided

    def has_hard_answers(self, name: str) -> bool:
        """Return whether it gives hard answers, or their mean. A stack makes probabilities of them."""
        if ensemble := self.study.ensembles.get(name):
            return not self.is_stack(name) and all(map(self.has_hard_answers, ensemble.members))
        return self.all_systems[name].traits.hard_answers

    def has_probabilities(self, name: str, task: str) -> bool:
        """Return whether its numbers for this task are probabilities of labels, and not answers."""
        return isinstance(self.codebook.tasks[task], LabelledTask) and not any(
            self.has_hard_answers(candidate) or self.gives_yes_or_no(candidate, task)
            for candidate in self.candidates(name)
        )

    def tested_pairs(self, test: str) -> list[tuple[str, str]]:
        """Return the (name, task) pairs that answer a test set, those of the final system first."""
        names = self.study.test_sets[test].systems
        if names is None:
            names = [name for name in self.tasks_of if self._can_answer(name, test)]
        pairs = [(name, task) for task, name in self.study.final.items()]
        pairs += [(name, task) for name in names for task in self.tasks_of.get(name, [])]
        return list(dict.fromkeys(pairs))

    def _can_answer(self, name: str, test: str) -> bool:
        """Return False if it needs imported answers that have no file for this test set."""
        is_in_labelled = bool(self.study.test_sets[test].column)
        files = (self.systems[member].answer_files for member in self.members(name))
        return is_in_labelled or all(given.file_for_test(test) for given in files if given)
