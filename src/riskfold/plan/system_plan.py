"""A study resolved against its data: its posts, and the jobs that lead to prediction tables."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.codebook import Codebook
from riskfold.core.predictions import NO_FOLD, Split
from riskfold.core.schema import Settings
from riskfold.core.storage import MODEL_FILES, digest
from riskfold.plan.folder import ResultsFolder
from riskfold.plan.identity import DataDigests, Identity
from riskfold.plan.job import Job
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


class SystemPlan(Settings):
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

    def posts(self, split: Split) -> pd.DataFrame:
        """The stored copy of the labelled posts (all folds), or of the unlabelled or test ones."""
        return self.stored(str(self.data.stored(split)))

    def stored(self, made_from: str) -> pd.DataFrame:
        frame = storage.read_table(self.folder.posts(made_from), made_from).set_index("row_id")
        frame = frame.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell)
        # In a column of text, pandas turns None into NaN.
        for name in frame.columns[frame.isna().any()]:
            frame[name] = frame[name].astype(object).where(frame[name].notna(), None)
        return frame

    def training_posts(self, fold: int) -> pd.DataFrame:
        posts = self.posts("heldout").sort_index()
        return posts[posts["fold"] != fold]

    def texts(self, split: Split, fold: int = NO_FOLD) -> dict[str, str]:
        """What a job answers: a fold's held-out posts, or else all of the split."""
        posts = self.posts(split).sort_index()
        return (posts[posts["fold"] == fold] if split == "heldout" and fold != NO_FOLD else posts)[
            "post"
        ].to_dict()

    @cached_property
    def _identity(self) -> Identity:
        return Identity(self.study, self.codebook, self.data)

    def fold_job(self, fold: int) -> Job:
        return Job({"rows": self.data.folds[fold].rows}, self.folder.fold(fold))

    def train_job(self, name: str, fold: int) -> Job:
        system, folder = self.lineup.systems[name], self.folder
        whole = MODEL_FILES.get(system.entry.kind)
        return Job(
            self._identity.training(system, fold),
            folder.training_record(name, fold),
            name=f"train/{name}/fold{fold}",
            files=[folder.model(name, fold) / whole] if whole else folder.adapter_files(name, fold),
        )

    def score_job(self, name: str, fold: int, split: Split) -> Job:
        system = self.lineup.systems[name]
        settings, output = self._identity.scoring(system, fold, split), self.folder.scored(name, fold, split)
        return Job(settings, output, system.tasks, f"score/{name}/fold{fold}.{split}")

    def answer_job(self, name: str, split: Split) -> Job:
        """The one job of a system that has no folds."""
        system = self.lineup.systems[name]
        settings, output = self._identity.answering(name, system, split), self.folder.answered(name, split)
        return Job(settings, output, system.tasks, f"score/{name}/{split}")

    def prediction_jobs(self, name: str, split: Split) -> list[Job]:
        if self.lineup.systems[name].entry.per_fold:
            return [self.score_job(name, fold, split) for fold in self.folds]
        return [self.answer_job(name, split)]

    def smoke_job(self, backbone: str) -> Job:
        """For the systems that leave this backbone's weights as they are."""
        systems = self.lineup.systems_on(backbone, "qlora", "zero_shot")
        settings = {
            "backbone": self.study.backbones[backbone].model_dump(),
            "systems": [self.prediction_jobs(name, "heldout")[0].digest for name in systems],
        }
        return Job(settings, self.folder.smoke(backbone), name=f"smoke/{backbone}")

    def system_smoke_job(self, name: str) -> Job:
        system = self.lineup.systems[name]
        settings = {
            "backbone": system.backbone_settings(self.study).model_dump(),
            "system": [system.entry.model_dump(), self.score_job(name, 0, "heldout").digest],
        }
        return Job(settings, self.folder.system_smoke(name), name=f"smoke/systems/{name}")

    @property
    def new_splits(self) -> list[Split]:
        """The sets of posts that no fold has seen."""
        files: dict[Split, str | None] = {"unlabelled": self.study.unlabelled, "test": self.study.test}
        return [split for split, file in files.items() if file]

    def splits(self, system: str) -> list[Split]:
        """Only the final system's members score new posts."""
        return ["heldout", *(self.new_splits if self.lineup.in_final(system) else [])]

    def pool_job(self, name: str, split: Split, task: str) -> Job:
        """One table for a system's folds, or for an ensemble's members."""
        settings: dict[str, Any] = {"riskfold": __version__, "task": task}
        if ensemble := self.study.ensembles.get(name):
            settings["members"] = [job.digest for job in self.pool_inputs(name, split, task)]
            settings["min_votes"] = ensemble.min_votes
            if ensemble.select:
                settings |= {"select": ensemble.select, "labelled": self.data.labelled}
        else:
            settings["folds"] = [job.digest for job in self.pool_inputs(name, split, task)]
            if not self.lineup.systems[name].entry.per_fold:
                settings["rows"] = [fold.rows for fold in self.data.folds]
        return Job(settings, self.folder.pooled(name, split, task))

    def pool_inputs(self, name: str, split: Split, task: str) -> list[Job]:
        if not (ensemble := self.study.ensembles.get(name)):
            return self.prediction_jobs(name, split)
        splits: list[Split] = [split, "heldout"] if ensemble.select and split != "heldout" else [split]
        return [self.pool_job(member, own, task) for own in splits for member in ensemble.members]


def results_folder(study: Study) -> ResultsFolder:
    return ResultsFolder(Path(study.results or f"results/{study.study}").expanduser())
