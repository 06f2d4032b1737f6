"""A study's systems and ensembles, checked against its codebook: which run, and on which posts."""

from functools import cached_property

from riskfold.core.codebook import Codebook
from riskfold.core.errors import refuse_if_any
from riskfold.core.limits import MAX_SYSTEMS_TIMES_FOLDS, over_limit
from riskfold.core.predictions import REFERENCE, TRANSFER, Split, split_of_test
from riskfold.study.config import FINAL as FINAL
from riskfold.study.config import Study
from riskfold.study.lineup_checks import rounds_of_problems, unknown_references
from riskfold.study.unchecked import UncheckedLineup
from riskfold.systems.pretrained import Pretrained
from riskfold.systems.reads_once import ReadsOnce

NOT_RUN = "not run"
INVALID = "The study config is not valid"


class Lineup(UncheckedLineup):
    """A study's systems and ensembles, by name. Building it refuses a config whose parts do not fit.

    Its base class says how each one makes its answers. This class says which posts each system must score.
    """

    def __init__(self, study: Study, codebook: Codebook) -> None:
        refuse_if_any(INVALID, list(unknown_references(study, codebook)))
        super().__init__(study, codebook)
        for problems in rounds_of_problems(self):
            refuse_if_any(INVALID, list(dict.fromkeys(problems)))

    def teachers_of(self, name: str) -> list[str]:
        """Return the systems behind its teacher, if it has one."""
        return self.members(teacher) if (teacher := self.systems[name].entry.teacher) else []

    def students_of(self, system: str) -> list[str]:
        return [name for name in self.students if system in self.teachers_of(name)]

    def needs_out_of_fold(self, task: str) -> bool:
        """Return whether new posts' answers to a task need the final system's out-of-fold predictions."""
        return self.rule(self.study.final[task], task).learns or self.calibrates_or_defers(task)

    def calibrates_or_defers(self, task: str) -> bool:
        """Return whether `riskfold predict` calibrates or defers the final system's answers to a task."""
        name, predict = self.study.final[task], self.study.predict
        return bool(predict.calibrate or predict.defer) and self.has_probabilities(name, task)

    def level_source(self, name: str, task: str) -> tuple[str, str] | None:
        """Return the (name, task) whose answers this system's evidence must agree with, if any.

        The final evidence follows the final level. Any other follows the level from the same system.
        """
        level, final = self.rule(name, task).explains, self.study.final
        source = final.get(level or "") if final.get(task) == name else name
        return (source, level) if source and level and level in self.tasks_of[source] else None

    def in_final(self, system: str) -> bool:
        return any(system in self.members(name) for name in self.study.final.values())

    def splits(self, system: str) -> list[Split]:
        """Return the sets of posts that a system scores. Only the final system scores unlabelled ones."""
        splits = ["heldout"] if self.study.has_labels else []
        if self.study.unlabelled and self.in_final(system):
            splits.append("unlabelled")
        for test in self.study.test_sets:
            if any(system in self.members(name) for name, _ in self.tested_pairs(test)):
                splits.append(split_of_test(test))
        if self.students_of(system):
            splits.append(TRANSFER)
        if self.systems[system].traits.per_fold and any(
            system in self.members(name) for name, _ in self.matched_to_refit
        ):
            splits.append(REFERENCE)
        return splits

    def reads_users(self, split: Split) -> bool:
        """Return whether any system that scores these posts has a task of users."""
        return any(
            self.codebook.has_user_task(system.tasks) and split in self.splits(name)
            for name, system in self.systems.items()
        )

    @cached_property
    def matched_to_refit(self) -> list[tuple[str, str]]:
        """Return the (name, task) pairs whose fitted values must be matched to a refitted model."""
        study = self.study
        finals = [(name, task) for task, name in study.final.items()]

        def has_fitted_values(name: str, task: str) -> bool:
            if not self.has_fold_models(name):
                return False
            if (name, task) in finals and self.calibrates_or_defers(task):
                return True
            return self.rule(name, task).needs_matching or any(map(self.is_stack, self.candidates(name)))

        answering = [*finals, *(pair for test in study.test_sets for pair in self.tested_pairs(test))]
        return [pair for pair in dict.fromkeys(answering) if study.refit and has_fitted_values(*pair)]

    def is_refitted(self, system: str) -> bool:
        """Return whether it also trains on all labelled posts, for new posts or for a student."""
        if not (self.study.refit and self.systems[system].traits.per_fold):
            return False
        is_tested = bool(set(self.splits(system)) - {"heldout", TRANSFER})
        return self.in_final(system) or is_tested or any(map(self.is_refitted, self.students_of(system)))

    @property
    def pretrained(self) -> dict[str, Pretrained]:
        """Return the systems that run on a backbone."""
        return {name: system for name, system in self.systems.items() if isinstance(system, Pretrained)}

    def systems_on(self, backbone: str) -> list[Pretrained]:
        using = (system for system in self.pretrained.values() if backbone in system.backbones)
        return [system.on_backbone(backbone) for system in using]

    @property
    def reading_once(self) -> dict[str, ReadsOnce]:
        """Return the systems whose backbones read each post once for the whole study."""
        return {name: system for name, system in self.systems.items() if isinstance(system, ReadsOnce)}

    @property
    def backbones(self) -> list[str]:
        """Return the backbones that at least one running system uses."""
        return list(dict.fromkeys(name for system in self.pretrained.values() for name in system.backbones))

    @property
    def seed_groups(self) -> list[list[str]]:
        """Return the groups of systems that differ in their seed alone."""
        groups: dict[tuple[str, str | None], dict[int, str]] = {}
        for name, system in self.systems.items():
            if seeded := system.seed_and_recipe():
                seed, recipe = seeded
                groups.setdefault((recipe, system.entry.teacher), {}).setdefault(seed, name)
        return [list(seeds.values()) for seeds in groups.values() if len(seeds) > 1]

    @property
    def tasks(self) -> list[str]:
        """Return the tasks that at least one running system answers."""
        answered = {task for tasks in self.tasks_of.values() for task in tasks}
        return [task for task in self.codebook.tasks if task in answered]

    def check_fold_count(self, count: int) -> None:
        """Refuse a number of folds that does not suit the study. A fold table tells it only once read."""
        problems = [text for system in self.systems.values() for text in system.fold_problems(count)]
        if (fits := len(self.systems) * count) > MAX_SYSTEMS_TIMES_FOLDS:
            problems.append(f"folds: {over_limit(fits, 'systems times folds', MAX_SYSTEMS_TIMES_FOLDS)}")
        votes = self.study.decisions.min_votes
        has_vote = any(self.rule(name, task).min_votes for task, name in self.study.final.items())
        if has_vote and self.study.refit and votes > 1:
            problems.append("decisions.min_votes: with refit, one model answers new posts; leave it out")
        elif has_vote and votes > count:
            problems.append(f"decisions.min_votes: {votes} is more than the {count} folds")
        refuse_if_any(INVALID, problems)
