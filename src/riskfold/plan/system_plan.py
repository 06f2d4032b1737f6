"""A study resolved against its data: its posts, and the jobs that lead to prediction tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.codebook import Codebook
from riskfold.core.digests import TRAINING, DataDigests, StateBatch
from riskfold.core.evidence import join_spans
from riskfold.core.metrics import by_characters
from riskfold.core.predictions import NO_FOLD, REFERENCE, TRANSFER, Split, split_of_test
from riskfold.core.recipes import KnownBackbone
from riskfold.core.schema import Settings
from riskfold.core.storage import ADAPTER_FILES, digest
from riskfold.data.splits.folds import share_of_users
from riskfold.data.splits.unscored import with_scored_labels
from riskfold.predict.final_system import answering_folds
from riskfold.store.checkpoints import checkpoint_path
from riskfold.store.folder import ResultsFolder
from riskfold.store.folds import fold_job
from riskfold.store.job import Job
from riskfold.study.backbone_files import BackboneFiles
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup
from riskfold.systems.pretrained import Pretrained

# A backbone's keys whose change calls for no new smoke test.
NOT_IN_SMOKE = ("store_quantised", "scale_rate")


class SystemPlan(Settings):
    """A study's config, codebook and data, from which each system's jobs follow."""

    study: Study
    codebook: Codebook
    data: DataDigests
    state_batches: list[StateBatch] = []
    # The release that makes, or made, what follows from its predictions.
    release: str = Field(__version__, exclude=True)

    @cached_property
    def lineup(self) -> Lineup:
        backbones = dict(self.study.backbones)
        for name, identity in self.data.models.items():
            keys = backbones[name].model_dump(exclude_unset=True)
            backbones[name] = KnownBackbone(**keys, known_as=identity.name)
        return Lineup(self.study.model_copy(update={"backbones": backbones}), self.codebook)

    @cached_property
    def folder(self) -> ResultsFolder:
        return ResultsFolder.of(self.study)

    @cached_property
    def backbone_files(self) -> BackboneFiles:
        cache = self.scratch / "models" if self.scratch else None
        return BackboneFiles(self.study.backbones, self.lineup, self.folder.models, cache)

    @property
    def has_rounds(self) -> bool:
        return self.data.rounds is not None

    @property
    def has_order(self) -> bool:
        return self.data.has_order

    @property
    def folds(self) -> range:
        return range(len(self.data.folds))

    @property
    def all_folds(self) -> range:
        """With `refit`, one more than `folds`. The last holds out no post."""
        return range(len(self.data.all_folds))

    def answering_folds(self, split: Split) -> range:
        """Return the folds whose models answer these posts."""
        return self.folds if split == "heldout" else answering_folds(self.study, len(self.folds))

    @property
    def scratch(self) -> Path | None:
        return Path(self.study.scratch).expanduser().absolute() if self.study.scratch else None

    @property
    def checkpoint_folder(self) -> Path:
        if not self.scratch:
            return self.folder.checkpoints
        # Locks are per results folder, so two folders must not share a checkpoint.
        owner = f"{self.study.study}-{digest(str(self.folder.root.resolve()))[:8]}"
        return self.scratch / "checkpoints" / owner

    def checkpoint_path(self, job: Job) -> Path:
        return checkpoint_path(self.checkpoint_folder, job)

    def posts(self, split: Split) -> pd.DataFrame:
        """Read a split's posts. Those that must not be scored come without their labels."""
        return with_scored_labels(self.stored_posts(split), self.codebook.tasks)

    def stored_posts(self, split: Split) -> pd.DataFrame:
        """Read a split's posts with all their labels."""
        return self.stored(str(self.data.stored(split)))

    def stored(self, made_from: str) -> pd.DataFrame:
        frame = storage.read_table(self.folder.posts(made_from), made_from).set_index("row_id")
        frame = frame.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell)
        # In a column of text, pandas turns None into NaN.
        for name in frame.columns[frame.isna().any()]:
            frame[name] = frame[name].astype(object).where(frame[name].notna(), None)
        return join_spans(frame)

    def training_posts(self, fold: int, user_share: float = 1) -> pd.DataFrame:
        posts = self.stored_posts(TRAINING).sort_index()
        return training_rows(posts, fold, user_share)

    def held_out_by(self, fold: int, posts: pd.DataFrame) -> pd.DataFrame:
        """Select the held-out posts that this fold's model answers: of a validation part, all."""
        return posts if self.study.validation or fold == NO_FOLD else posts[posts["fold"] == fold]

    def posts_to_answer(self, split: Split, fold: int = NO_FOLD) -> pd.DataFrame:
        """Return the posts that a job answers: a fold's held-out posts, or else the whole split."""
        posts = self.posts(split).sort_index()
        return self.held_out_by(fold, posts) if split == "heldout" else posts

    def texts(self, split: Split, fold: int = NO_FOLD) -> dict[str, str]:
        return self.posts_to_answer(split, fold)["post"].to_dict()

    def fold_job(self, fold: int) -> Job:
        return fold_job(self.folder, fold, self.data.all_folds[fold].rows)

    def model_folder(self, name: str, fold: int) -> Path:
        """Return where a system stores one fold's adapter or model."""
        is_adapter = self.lineup.systems[name].traits.stores == "adapter"
        return self.folder.adapter(name, fold) if is_adapter else self.folder.model(name, fold)

    def kept_fit(self, name: str, fold: int, task: str) -> Path:
        return self.folder.kept_fit(digest([self.train_job(name, fold).digest, task]))

    @cached_property
    def train_job(self) -> Callable[[str, int], Job]:
        """By system and fold. Planning asks for each many times."""
        return cache(self._train_job)

    @cached_property
    def score_job(self) -> Callable[[str, int, Split], Job]:
        """By system, fold and split."""
        return cache(self._score_job)

    def _train_job(self, name: str, fold: int) -> Job:
        system = self.lineup.systems[name]
        files = ADAPTER_FILES if system.traits.stores == "adapter" else [system.model_file]
        job = Job(
            system.training_identity(self.data, fold) | self._teaching(name, fold),
            self.folder.training_record(name, fold),
            name=f"train/{name}/fold{fold}",
            files=[self.model_folder(name, fold) / file for file in files],
            inputs=self.reading_jobs(name, TRAINING, *([TRANSFER] if system.entry.teacher else [])),
            teachers=list(self.teacher_jobs(name, fold).values()),
        )
        return self._kept(job, name, fold)

    @cached_property
    def batches_by_digest(self) -> dict[str, tuple[StateBatch, Job]]:
        """Each batch of states that the study needs, with the job that reads it."""
        found = {}
        for batch in self.state_batches:
            system = next(
                system.on_backbone(batch.backbone)
                for system in self.lineup.reading_once.values()
                if system.readers.get(batch.backbone) == batch.reader
            )
            settings = reading_settings(batch.reader, batch.texts, batch.statements)
            name = digest(settings)
            job = Job(settings, self.folder.states_record(name), name=f"read/{name}", system=system)
            found[name] = batch, job
        return found

    def reading_jobs(self, name: str, *splits: Split) -> list[Job]:
        """List the jobs that read the states which a system needs of these splits, by default of all."""
        return [
            job
            for batch, job in self.batches_by_digest.values()
            if any(split in splits or not splits for split in batch.needed_for.get(name, []))
        ]

    def splits_read(self, name: str) -> list[Split]:
        """List the sets of posts that a system learns from or scores."""
        system = self.lineup.systems[name]
        learnt_from = [TRAINING] * system.traits.per_fold + [TRANSFER] * bool(system.entry.teacher)
        return list(dict.fromkeys([*learnt_from, *self.splits(name)]))

    def teacher_jobs(self, name: str, fold: int) -> dict[str, Job]:
        """Return each teacher's scoring of the transfer posts for this fold of a student."""
        return {
            member: self.score_job(
                member, fold if self.lineup.systems[member].traits.per_fold else NO_FOLD, TRANSFER
            )
            for member in self.lineup.teachers_of(name)
        }

    def _teaching(self, name: str, fold: int) -> dict[str, Any]:
        """Return what a student's jobs add to their settings."""
        if not (teacher := self.lineup.systems[name].entry.teacher):
            return {}
        ensemble, tasks = self.study.ensembles.get(teacher), self.lineup.taught_tasks(name)
        taught: dict[str, Any] = {
            "answers": [job.digest for job in self.teacher_jobs(name, fold).values()],
            "ensemble": ensemble and ensemble.digested(without=["members", "tasks"]),
            "by_place": {task: by_characters(self.codebook.tasks[task]) for task in tasks},
        }
        if self.lineup.is_vote(teacher) and any(
            getattr(self.codebook.tasks[task], "ordered", 0) for task in tasks
        ):
            # Releases before 0.3 taught the lower level.
            taught["tied votes"] = "the higher level"
        return {"teacher": taught}

    def _kept(self, job: Job, name: str, fold: int) -> Job:
        """Add what the store must know to keep a job of this system and fold."""
        system = self.lineup.systems[name]
        identity = self.data.models.get(system.backbone or "")
        return replace(
            job,
            system=system,
            folder=self.folder,
            is_kept=True,
            fold_file=None if fold == NO_FOLD else self.folder.fold(fold),
            model_content=identity.content if identity else None,
        )

    def scoring_with(self, job: Job, name: str, fold: int) -> Job:
        """Complete a job that scores with this fold of a system."""
        kept = self._kept(job, name, fold)
        if self.lineup.systems[name].traits.stores:
            return replace(kept, training=self.train_job(name, fold))
        # It learns as it scores.
        return replace(kept, teachers=list(self.teacher_jobs(name, fold).values()))

    def train_jobs(self, name: str) -> list[Job]:
        """List a system's training job for each fold, or none if it stores no model."""
        return self._train_jobs(name, self.learning_folds(name))

    def final_train_jobs(self, name: str) -> list[Job]:
        """List the training jobs whose models answer new posts."""
        return self._train_jobs(name, self.answering_folds("unlabelled"))

    def final_sources(self, name: str) -> list[Job]:
        """List the jobs that a system needs for new posts: its trainings, or else its teacher's scoring."""
        folds = self.folds_of(name, "unlabelled")
        taught = {job.name: job for fold in folds for job in self.teacher_jobs(name, fold).values()}
        return self.final_train_jobs(name) or list(taught.values())

    def _train_jobs(self, name: str, folds: range) -> list[Job]:
        stores = self.lineup.systems[name].traits.stores
        return [self.train_job(name, fold) for fold in folds] if stores else []

    def learning_folds(self, name: str) -> range:
        """Return all folds for which a system has a model, if it learns at all."""
        return self.all_folds if self.lineup.is_refitted(name) else self.folds

    def folds_of(self, name: str, split: Split = "heldout") -> list[int]:
        """List the folds that answer these posts, or NO_FOLD alone for a system that does not learn."""
        if not self.lineup.systems[name].traits.per_fold:
            return [NO_FOLD]
        if split == TRANSFER:
            is_refitted = any(map(self.lineup.is_refitted, self.lineup.students_of(name)))
            return list(self.all_folds if is_refitted else self.folds)
        return list(self.all_folds if split == REFERENCE else self.answering_folds(split))

    def _score_job(self, name: str, fold: int, split: Split) -> Job:
        system = self.lineup.systems[name]
        settings = system.scoring_identity(self.data, fold, split) | self._teaching(name, fold)
        if fold == NO_FOLD:
            output, job_name = self.folder.answered(name, split), f"score/{name}/{split}"
        else:
            output, job_name = self.folder.scored(name, fold, split), f"score/{name}/fold{fold}.{split}"
        job = Job(settings, output, system.tasks, job_name, inputs=self.reading_jobs(name, split))
        return self.scoring_with(job, name, fold)

    def system_jobs(self, name: str) -> list[Job]:
        """Return all of a system's training and scoring."""
        scoring = [job for split in self.splits(name) for job in self.prediction_jobs(name, split)]
        return self.train_jobs(name) + scoring

    def prediction_jobs(self, name: str, split: Split) -> list[Job]:
        return [self.score_job(name, fold, split) for fold in self.folds_of(name, split)]

    def frozen_backbone_systems(self, backbone: str) -> list[Pretrained]:
        """List the language models that leave this backbone's weights frozen. They share a smoke test."""
        return [
            system
            for system in self.lineup.systems_on(backbone)
            if system.traits.prompted and system.traits.stores != "model"
        ]

    def smoke_job(self, backbone: str) -> Job:
        systems = self.frozen_backbone_systems(backbone)
        settings = {
            "backbone": self.study.backbones[backbone].digested(without=NOT_IN_SMOKE),
            "systems": [self.prediction_jobs(system.name, "heldout")[0].digest for system in systems],
        }
        return Job(settings, self.folder.smoke(backbone), name=f"smoke/{backbone}")

    def system_smoke_job(self, name: str) -> Job:
        system, on_backbone = self.lineup.systems[name], self.lineup.pretrained.get(name)
        settings = {
            "backbone": on_backbone.backbone_settings.digested(NOT_IN_SMOKE) if on_backbone else None,
            "system": [system.entry.digested(), self.prediction_jobs(name, "heldout")[0].digest],
        }
        return Job(settings, self.folder.system_smoke(name), name=f"smoke/systems/{name}")

    @property
    def new_splits(self) -> list[Split]:
        """The sets of posts that no fold has seen."""
        tests = list(map(split_of_test, self.study.test_sets))
        return ["unlabelled", *tests] if self.study.unlabelled else tests

    def splits(self, system: str) -> list[Split]:
        # A stored plan of 0.2 has no reference posts.
        return [split for split in self.lineup.splits(system) if split != REFERENCE or self.data.reference]

    def pool_job(self, name: str, split: Split, task: str) -> Job:
        """Return the job that makes one table of a system's folds, or of an ensemble's members."""
        settings: dict[str, Any] = {"riskfold": self.release, "task": task}
        inputs = self.pool_inputs(name, split, task)
        if ensemble := self.study.ensembles.get(name):
            settings["members"] = [job.digest for job in inputs]
            settings |= ensemble.digested(without=["members", "tasks"])
            if by_characters(self.codebook.tasks[task]):
                settings["by_place"] = True
            if (combiner := self.lineup.combiner(name, task)) and combiner.learns:
                settings |= {"names": ensemble.members, "labelled": self.data.labelled}
                settings |= combiner.result_settings()
        else:
            settings["folds"] = [job.digest for job in inputs]
            if self.study.validation or not self.lineup.systems[name].traits.per_fold:
                settings["rows"] = [fold.rows for fold in self.data.folds]
            if self.study.refit and split != "heldout":
                settings["refit"] = True
        return Job(settings, self.folder.pooled(name, split, task), inputs=inputs)

    def pool_jobs(self) -> list[Job]:
        """List the pooling of every system, ensemble, split and task, whether or not a target needs it."""
        splits = ["heldout", *self.new_splits, *([REFERENCE] if self.data.reference else [])]
        answered = [(name, task) for name, tasks in self.lineup.tasks_of.items() for task in tasks]
        return [self.pool_job(name, split, task) for name, task in answered for split in splits]

    def pool_inputs(self, name: str, split: Split, task: str) -> list[Job]:
        if not (combiner := self.lineup.combiner(name, task)):
            return self.prediction_jobs(name, split)
        jobs = [self.pool_job(member, split, task) for member in combiner.members]
        if combiner.learns and split != "heldout":
            jobs += [self.pool_job(member, "heldout", task) for member in combiner.members]
            jobs += self.reference_tables(name, task)
        return jobs

    def reference_tables(self, name: str, task: str) -> list[Job]:
        """List the tables on which fitted values are matched to a refitted system or ensemble."""
        if not (self.data.reference and (name, task) in self.lineup.matched_to_refit):
            return []
        members = self.lineup.members(name)
        refitted = [member for member in members if self.lineup.systems[member].traits.per_fold]
        return [
            *(self.pool_job(member, "heldout", task) for member in members),
            *(self.pool_job(member, REFERENCE, task) for member in refitted),
        ]


def reading_settings(reader: str, texts: str, statements: list[str]) -> dict[str, Any]:
    """Return the settings of the job that reads a batch of states."""
    return {"reader": reader, "texts": texts, "statements": statements}


def training_rows(posts: pd.DataFrame, fold: int, user_share: float) -> pd.DataFrame:
    """Select the posts that a fold learns from."""
    posts = posts[posts["fold"] != fold]
    return share_of_users(posts, user_share) if user_share < 1 else posts
