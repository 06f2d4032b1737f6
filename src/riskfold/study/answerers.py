"""How each system or ensemble of a study comes to its answers: its members, its combiner and its rule."""

from riskfold.combine.combiners import Combiner
from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.cutoffs import OwnThresholds
from riskfold.combine.rules.max_missed import MaxMissedOptions
from riskfold.combine.rules.registry import AS_GIVEN
from riskfold.combine.selection import Best, Candidate
from riskfold.core.codebook import ChecklistTask, Codebook, LabelledTask
from riskfold.study.config import Study
from riskfold.study.high_risk import high_risk_labels
from riskfold.systems.base import System


class Answerers:
    """What can be asked of any system or ensemble by its name, whether it runs or is switched off."""

    def __init__(self, study: Study, codebook: Codebook, all_systems: dict[str, System]) -> None:
        self._study, self._codebook, self.all_systems = study, codebook, all_systems

    def members(self, name: str) -> list[str]:
        """The systems behind a name: an ensemble's members, or the system itself."""
        if name not in self._study.ensembles:
            return [name]
        members = self._study.ensembles[name].members
        return list(dict.fromkeys(system for member in members for system in self.members(member)))

    def has_fold_models(self, name: str) -> bool:
        """Whether any system behind it learns a model for each fold."""
        return any(self.all_systems[member].traits.per_fold for member in self.members(name))

    def is_selection(self, name: str) -> bool:
        """Whether it stands for the best of several candidates."""
        return name in self._study.ensembles and self._study.ensembles[name].method == "best"

    def is_stack(self, name: str) -> bool:
        return name in self._study.ensembles and self._study.ensembles[name].method == "stack"

    def is_vote(self, name: str) -> bool:
        """Whether it is a mean of hard answers, so that ties are common."""
        return self.combines(name) and self.has_hard_answers(name)

    def combines(self, name: str) -> bool:
        """Whether it is an ensemble that combines its members, and does not choose one."""
        return name in self._study.ensembles and not self.is_selection(name)

    def candidates(self, name: str) -> list[str]:
        """The systems and ensembles whose answers this name can give: a selection's, or else itself."""
        return self._study.ensembles[name].members if self.is_selection(name) else [name]

    def combiner(self, name: str, task: str) -> Combiner | None:
        """What combines an ensemble's members for a task, not yet fitted. None for a system."""
        ensemble, asked = self._study.ensembles.get(name), self._codebook.tasks[task]
        if self.is_selection(name):
            return Best(
                asked, self.members(name), [self._candidate(one, task) for one in self.candidates(name)]
            )
        return ensemble.combiner(asked) if ensemble else None

    def _candidate(self, name: str, task: str) -> Candidate:
        ensemble = self._study.ensembles.get(name)
        settings = ensemble.digested(without=["members", "tasks"]) if ensemble else None
        return Candidate(
            name, self.combiner(name, task), self.rule(name, task), self.keeps_answers(name, task), settings
        )

    def study_rule(self, task: str) -> Rule:
        """The rule that the study names for a task, not yet fitted."""
        asked, decisions = self._codebook.tasks[task], self._study.decisions
        if isinstance(options := decisions.tasks.get(task), MaxMissedOptions):
            labels = high_risk_labels(self._study, task, asked)
            return decisions.rule_with(options.model_copy(update={"labels": labels}), asked)
        return decisions.rule_for(task, asked)

    def rule(self, name: str, task: str) -> Rule:
        """The rule that makes a system's or an ensemble's answers to a task, not yet fitted."""
        asked = self._codebook.tasks[task]
        if not self.keeps_answers(name, task):
            return self.study_rule(task)
        rule = self._study.decisions.plain_rule(AS_GIVEN[asked.kind], asked)
        if name in self.all_systems and self.is_decided(name, task) and not self.has_hard_answers(name):
            return OwnThresholds(asked, rule.shared, rule.options)
        return rule

    def keeps_answers(self, name: str, task: str) -> bool:
        """Whether the study's rule leaves its answers as it gave them."""
        return self.is_left_as_given(name, task, self.study_rule(task))

    def is_left_as_given(self, name: str, task: str, rule: Rule) -> bool:
        """The same of any rule."""
        if self.is_selection(name):
            return all(self.is_left_as_given(candidate, task, rule) for candidate in self.candidates(name))
        is_hard = name in self.all_systems and self.has_hard_answers(name)
        return self.is_decided(name, task) or (is_hard and rule.needs_probabilities)

    def is_decided(self, name: str, task: str) -> bool:
        """Whether the task is a checklist that it answers with its own yes or no."""
        if not isinstance(self._codebook.tasks[task], ChecklistTask):
            return False
        if self.is_selection(name):
            return all(self.is_decided(candidate, task) for candidate in self.candidates(name))
        combiner = self.combiner(name, task)
        return combiner.decided if combiner else self.all_systems[name].traits.decided

    def has_hard_answers(self, name: str) -> bool:
        """Whether it gives hard answers, or their mean. A stack makes probabilities of them."""
        if self.is_stack(name):
            return False
        if name in self._study.ensembles:
            return all(map(self.has_hard_answers, self._study.ensembles[name].members))
        return self.all_systems[name].traits.hard_answers

    def has_probabilities(self, name: str, task: str) -> bool:
        """Whether its numbers for this task are probabilities of labels, and not answers."""
        return isinstance(self._codebook.tasks[task], LabelledTask) and not any(
            self.has_hard_answers(one) or self.is_decided(one, task) for one in self.candidates(name)
        )
