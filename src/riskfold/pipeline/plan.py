"""A study resolved against its data: all that a job may read, and what decides each job's result."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask
from riskfold.core.errors import Refusal
from riskfold.core.lineup import Lineup
from riskfold.core.predictions import Split
from riskfold.core.prompts import build_prompt
from riskfold.core.schema import Settings
from riskfold.core.storage import digest
from riskfold.core.study import Study
from riskfold.pipeline.folder import ResultsFolder

# Raising one of these reruns every user's GPU jobs of that kind: only for a change in results.
TRAINING_VERSION = 1
SCORING_VERSION = 1

PLAN_KEY = "resolved_plan"
PLAN_VARIABLE = "RISKFOLD_PLAN"


class FoldDigests(Settings):
    rows: str
    # Per task: the training posts with their labels.
    training: dict[str, str]
    # The held-out posts without their labels.
    heldout: str


class DataDigests(Settings):
    labelled: str
    folds: list[FoldDigests]
    unlabelled: str | None = None
    # The same posts in any order.
    unlabelled_texts: str | None = None
    # What every table must say of the data, such as dropped rows.
    remarks: list[str] = []


@dataclass(frozen=True)
class Job:
    """Everything that decides a job's result, and where its digest is stored."""

    settings: dict[str, Any]
    # A file that stores the digest, or a folder of such `tables`.
    output: Path
    tables: Sequence[Path] = ()
    # GPU jobs only: where their log, lock and checkpoint are.
    name: str = ""
    # Outputs that store no digest.
    files: Sequence[Path] = ()

    @property
    def digest(self) -> str:
        return digest(self.settings)

    @property
    def stamped(self) -> Sequence[Path]:
        return self.tables or [self.output]

    def is_done(self) -> bool:
        current = all(storage.is_current(path, self.digest) for path in self.stamped)
        return current and all(path.exists() for path in self.files)

    def stale_outputs(self) -> list[Path]:
        return [self.output] if self.output.exists() and not self.is_done() else []


class Plan(Settings):
    study: Study
    codebook: Codebook
    data: DataDigests

    @cached_property
    def lineup(self) -> Lineup:
        return Lineup(self.study, self.codebook)

    @cached_property
    def folder(self) -> ResultsFolder:
        return results_folder(self.study)

    @property
    def folds(self) -> range:
        return range(len(self.data.folds))

    @property
    def scratch(self) -> Path | None:
        return Path(self.study.scratch).expanduser().absolute() if self.study.scratch else None

    def checkpoint_path(self, job: Job) -> Path:
        if not self.scratch:
            return self.folder.root / "checkpoints" / f"{job.name}.pt"
        # Locks are per results folder, so two folders must not share a checkpoint.
        owner = f"{self.study.study}-{digest(str(self.folder.root.resolve()))[:8]}"
        return self.scratch / "checkpoints" / owner / f"{job.name}.pt"

    @classmethod
    def from_environment(cls) -> "Plan":
        """The plan that the workflow stored for its jobs."""
        path = Path(os.environ.get(PLAN_VARIABLE, ""))
        if not path.is_file():
            raise Refusal("There is no stored plan. Jobs are started by snakemake, without --no-hooks.")
        stored = json.loads(path.read_bytes())
        if stored["riskfold"] != __version__:
            raise Refusal(
                f"This run was planned by riskfold {stored['riskfold']}, but its job has {__version__}. "
                "Start the workflow again, with one version in every environment."
            )
        return cls.parse(stored[PLAN_KEY], "The stored plan")

    def as_config(self) -> dict[str, Any]:
        # Training overrides hold only the keys that the user wrote.
        return {"riskfold": __version__, PLAN_KEY: self.model_dump(mode="json", exclude_unset=True)}

    @cached_property
    def path(self) -> Path:
        # The order of labels and systems matters, and digest() alone would sort it away.
        return self.folder.plan(digest(self.model_dump_json(exclude_unset=True)))

    def posts(self, split: Split) -> pd.DataFrame:
        """The stored copy of the labelled posts (all folds) or of the unlabelled ones."""
        stored = self.data.labelled if split == "heldout" else str(self.data.unlabelled)
        frame = storage.read_table(self.folder.posts(stored), stored).set_index("row_id")
        for name, task in self.codebook.tasks.items():
            if name in frame and not isinstance(task, ChoiceTask):
                frame[name] = frame[name].map(list)
        return frame

    def fold_job(self, fold: int) -> Job:
        return Job({"rows": self.data.folds[fold].rows}, self.folder.fold(fold))

    def train_job(self, system: str, fold: int) -> Job:
        entry = self.lineup.systems[system]
        settings = {
            "version": TRAINING_VERSION,
            "backbone": self.study.backbones[entry.backbone].identity(),
            "training": entry.training.model_dump(),
            "prompts": {task: self._prompt_digests[task] for task in entry.tasks},
            "data": {task: self.data.folds[fold].training[task] for task in entry.tasks},
        }
        return Job(
            settings,
            self.folder.training_record(system, fold),
            name=f"train/{system}/fold{fold}",
            files=self.folder.adapter_files(system, fold),
        )

    @cached_property
    def _prompt_digests(self) -> dict[str, str]:
        return {name: digest(asdict(build_prompt(task))) for name, task in self.codebook.tasks.items()}

    def score_job(self, system: str, fold: int, split: Split) -> Job:
        tasks = self.lineup.systems[system].tasks
        settings: dict[str, Any] = {
            "version": SCORING_VERSION,
            "adapter": self.train_job(system, fold).digest,
            "posts": self.data.folds[fold].heldout if split == "heldout" else self.data.unlabelled_texts,
        }
        kinds = {type(self.codebook.tasks[task]) for task in tasks}
        if SpansTask in kinds:
            settings["max_new_tokens"] = self.study.scoring.max_new_tokens
        if ChecklistTask in kinds:
            settings["yes_above"] = self.study.scoring.yes_above
        tables = [self.folder.scored_table(system, fold, split, task) for task in tasks]
        return Job(
            settings, self.folder.scored(system, fold, split), tables, f"score/{system}/fold{fold}.{split}"
        )

    def smoke_job(self, backbone: str) -> Job:
        settings = {
            "backbone": self.study.backbones[backbone].model_dump(),
            "systems": [
                self.score_job(system, 0, "heldout").digest for system in self.lineup.systems_on(backbone)
            ],
        }
        return Job(settings, self.folder.smoke(backbone), name=f"smoke/{backbone}")

    def splits(self, system: str) -> list[Split]:
        """Only the final system's members score the unlabelled posts."""
        in_final = any(system in self.lineup.members(name) for name in self.study.final.values())
        return ["heldout", "unlabelled"] if in_final and self.study.unlabelled else ["heldout"]

    def pool_job(self, name: str, split: Split, task: str) -> Job:
        """One table for a system's folds, or for an ensemble's members."""
        settings: dict[str, Any] = {"riskfold": __version__, "task": task}
        if ensemble := self.study.ensembles.get(name):
            settings["members"] = [self.pool_job(member, split, task).digest for member in ensemble.members]
            settings["min_votes"] = ensemble.min_votes
        else:
            settings["folds"] = [self.score_job(name, fold, split).digest for fold in self.folds]
        return Job(settings, self.folder.pooled(name, split, task))

    def heldout_tables(self) -> list[Job]:
        tasks_of = self.lineup.tasks_of
        return [self.pool_job(name, "heldout", task) for name in tasks_of for task in tasks_of[name]]

    def submission_tables(self) -> list[Job]:
        final = self.study.final
        jobs = [self.pool_job(name, "unlabelled", task) for task, name in final.items()]
        checklists = [task for task in final if isinstance(self.codebook.tasks[task], ChecklistTask)]
        return jobs + [self.pool_job(final[task], "heldout", task) for task in checklists]

    def _downstream_job(self, tables: list[Job], output: Path, **settings: Any) -> Job:
        shared = {
            "riskfold": __version__,
            "tables": [job.digest for job in tables],
            "labelled": self.data.labelled,
            "codebook": digest(self.codebook.model_dump_json()),
            "decisions": self.study.decisions.model_dump(),
            "final": self.study.final,
        }
        return Job(shared | settings, output)

    def metrics_job(self) -> Job:
        names = list(self.lineup.tasks_of)
        return self._downstream_job(self.heldout_tables(), self.folder.metrics, names=names, notes=self.notes)

    def tables_job(self) -> Job:
        cells = [[system.row, system.mix] for system in self.lineup.systems.values()]
        settings = {"metrics": self.metrics_job().digest, "cells": cells, **self.study.tables.model_dump()}
        return Job(settings, self.folder.tables_record)

    def submission_job(self) -> Job:
        return self._downstream_job(
            self.submission_tables(), self.folder.thresholds, posts=self.data.unlabelled
        )

    def final_digest(self) -> str:
        """What decides the final system's answers, whichever posts it is given."""
        tables = [self.pool_job(name, "heldout", task) for task, name in self.study.final.items()]
        return self._downstream_job(tables, self.folder.thresholds).digest

    @property
    def notes(self) -> list[str]:
        """What every published table carries."""
        return [note for note in (self.study.notice, *self.data.remarks) if note]


def results_folder(study: Study) -> ResultsFolder:
    return ResultsFolder(Path(study.results or f"results/{study.study}").expanduser())
