"""The final system is what answers new posts: the chosen systems, and what was fitted on top of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import pandas as pd

from riskfold.combine.calibration import Calibrator
from riskfold.combine.combiners import Combiner
from riskfold.combine.rules.base import Rule
from riskfold.core.codebook import Codebook, Columns, LabelledTask
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD
from riskfold.predict.typical import Typical
from riskfold.study.backbone_files import LocalModel
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup
from riskfold.systems.base import System
from riskfold.systems.workspace import Scorer, Workspace

# How many posts are answered, and saved, at a time. A batch on a backbone takes far longer.
BATCH_POSTS, BATCH_POSTS_ON_A_BACKBONE = 4096, 1024


def answering_folds(study: Study, fold_count: int) -> range:
    """Return the folds whose models answer new posts. A refitted model is numbered after the others."""
    return range(fold_count, fold_count + 1) if study.refit else range(fold_count)


def with_study_columns(codebook: Codebook, study: Study) -> Codebook:
    """Return the codebook for new posts: it looks for the study's columns, but does not require its ids."""
    usual = {role: name for role, name in study.data.columns.items() if role in Columns.model_fields}
    return codebook.model_copy(update={"columns": codebook.columns.model_copy(update=usual)})


def join_folds(tables: Iterable[pd.DataFrame], folds: range) -> pd.DataFrame:
    """Join one system's tables. If it has no folds, each of `folds` gives its answers, as ensembles need."""
    table = pd.concat(tables, ignore_index=True)
    if (table["fold"] != NO_FOLD).any():
        return table
    return pd.concat([table.assign(fold=fold) for fold in folds], ignore_index=True)


class FinalSystem(ABC):
    """A study's final system. A subclass says where its models are: in a bundle, or in a results folder."""

    def __init__(
        self,
        study: Study,
        codebook: Codebook,
        lineup: Lineup,
        fitted: Mapping[str, Any],
        *,
        fold_count: int,
        notes: list[str],
        local_models: Mapping[str, Path],
    ) -> None:
        """Restore the rules and combiners from `fitted`, which is what the method of that name returns."""
        self.study, self.codebook, self.lineup = study, codebook, lineup
        self.fold_count, self.folds = fold_count, answering_folds(study, fold_count)
        # What every table of the study says of its data.
        self.notes = notes
        # Where the backbones are that are folders, and not names on the model hub.
        self.local_models = local_models
        # All by task. Only an ensemble has a combiner.
        self.rules: dict[str, Rule] = {}
        self.combiners: dict[str, Combiner] = {}
        for task, name in study.final.items():
            rule = lineup.rule(name, task)
            if combiner := lineup.combiner(name, task):
                self.combiners[task] = combiner.with_fitted(fitted["combiners"][task])
                rule = self.combiners[task].rule_after(rule)
            self.rules[task] = rule.with_fitted(fitted["rules"][task]) if rule.learns else rule
        # These are for `predict.calibrate` and `predict.defer`.
        self.calibrators = {
            task: Calibrator(cast(LabelledTask, codebook.tasks[task]), numbers)
            for task, numbers in fitted.get("calibrators", {}).items()
        }
        self.doubt_cutoffs: dict[str, float] = fitted.get("doubt_cutoffs", {})

    def fitted(self) -> dict[str, Any]:
        """Return all that was fitted to the out-of-fold predictions, as plain JSON values."""
        return {
            "rules": {task: rule.fitted for task, rule in self.rules.items()},
            "combiners": {task: combiner.fitted for task, combiner in self.combiners.items()},
            "calibrators": {task: calibrator.fitted for task, calibrator in self.calibrators.items()},
            "doubt_cutoffs": self.doubt_cutoffs,
        }

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest of all that decides the answers, the trained weights included."""

    @abstractmethod
    def typical(self) -> Typical | None:
        """Describe the labelled posts, if they are known, so that unlike new posts get a warning."""

    @abstractmethod
    def base_models(self, system: System) -> list[LocalModel]:
        """Find or fetch the system's backbones, and refuse any but those that it was trained on."""

    @abstractmethod
    def workspace(self, system: System, fold: int, bases: Sequence[LocalModel]) -> Workspace: ...

    @abstractmethod
    def open(self, system: System, work: Workspace) -> Scorer: ...

    @property
    def systems(self) -> list[System]:
        """The systems that it uses. Those that can share a loaded backbone follow each other.

        A cascade's costly member comes last, since the others' answers say which posts it gets.
        """

        def place(system: System) -> tuple[bool, str, bool]:
            is_costly = system.name in self.lineup.passed_on_to
            return is_costly, system.backbone or "", system.traits.stores == "model"

        return sorted(filter(self.tasks_of, self.lineup.systems.values()), key=place)

    @property
    def cascades(self) -> dict[str, Combiner]:
        """The combiners that are cascades, by task."""
        return {task: combiner for task, combiner in self.combiners.items() if combiner.passes_on}

    @property
    def labelled_tasks(self) -> dict[str, LabelledTask]:
        """The choices and checklists that it answers."""
        tasks = self.codebook.tasks.items()
        return {name: task for name, task in tasks if name in self.rules and isinstance(task, LabelledTask)}

    @property
    def user_tasks(self) -> list[str]:
        return [task for task in self.codebook.user_tasks if task in self.rules]

    @property
    def batch_size(self) -> int:
        return BATCH_POSTS_ON_A_BACKBONE if any(system.backbone for system in self.systems) else BATCH_POSTS

    def tasks_of(self, system: System) -> list[str]:
        """List the tasks that the final system takes from this system."""
        return [
            task
            for task, name in self.study.final.items()
            if system.name in (self.combiners[task].used_members if task in self.combiners else [name])
        ]

    def folds_of(self, system: System) -> list[int]:
        return list(self.folds) if system.traits.per_fold else [NO_FOLD]

    def require_usable(self) -> None:
        for system in self.systems:
            if not system.traits.answers_new_posts:
                raise Refusal(
                    f"The final system uses {system.name}, whose answers come from a file. "
                    "It cannot read new posts."
                )
