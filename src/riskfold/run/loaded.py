"""What every GPU job starts with: its lock, its model and its checkpoint."""

import hashlib
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.llm.backbone import Backbone, pick_device
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.encoding import ChatFormat, Example, TaskEncoder
from riskfold.llm.memory import ADVICE, Budgeted, gpu_memory_bytes
from riskfold.plan.attempts import attempt
from riskfold.plan.job import Job
from riskfold.plan.models import find_model
from riskfold.plan.plan import Plan
from riskfold.plan.throughput import speed_identity
from riskfold.run.records import job_record
from riskfold.study.lineup import System

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "tokenizers")


@contextmanager
def running(plan: Plan, job: Job, system: System) -> Iterator["ModelJob"]:
    with attempt(plan.folder, job):
        try:
            yield ModelJob(plan, job, system)
        except torch.OutOfMemoryError:
            raise Refusal(f"The model and its optimiser do not fit in GPU memory. {ADVICE}") from None


class ModelJob:
    def __init__(self, plan: Plan, job: Job, system: System) -> None:
        self.plan, self.job, self.system, self._started = plan, job, system, time.monotonic()
        self.settings = settings = system.backbone_settings(plan.study)
        if not (model := find_model(plan, settings)):
            raise Refusal(f"{settings.model} is no longer on disk. Run the workflow again to fetch it.")
        self.model, self.commit = model.folder, model.commit
        self._speed: dict[str, Any] = {}
        self._on_gpu = pick_device(settings).type == "cuda"
        self._device = (
            torch.cuda.get_device_name() if self._on_gpu else f"CPU, {torch.get_num_threads()} thread(s)"
        )
        log.info("%s (%s, %s) on %s", settings.model, settings.quantisation, settings.dtype, self._device)
        if not self._on_gpu and settings.device == "auto" and os.environ.get("CUDA_VISIBLE_DEVICES"):
            log.warning("This job was given a GPU that torch cannot use. `device: cuda` would stop it here.")

    def load_backbone(self, folder: Path | None = None) -> Backbone:
        started, backbone = time.monotonic(), Backbone.load(folder or self.model, self.settings)
        self._speed = {
            "backbone": speed_identity(self.settings),
            "card_bytes": gpu_memory_bytes(backbone.device),
            "load_seconds": time.monotonic() - started,
            "work": {},
        }
        return backbone

    @contextmanager
    def timing(self, work: str, backbone: Backbone) -> Iterator[None]:
        """For `riskfold plan`. It covers this attempt only, so a resumed job gives a true rate too."""
        started, before = time.monotonic(), backbone.useful_tokens
        yield
        if tokens := backbone.useful_tokens - before:
            self._speed["work"][work] = {"tokens": tokens, "seconds": time.monotonic() - started}

    @cached_property
    def encoders(self) -> dict[str, TaskEncoder]:
        chat, tasks = ChatFormat.load(self.model), self.plan.codebook.tasks
        # By name, so that reordering the codebook's tasks changes no result.
        return {
            task: TaskEncoder(tasks[task], chat, self.system.training.max_post_tokens)
            for task in sorted(self.system.tasks)
        }

    def examples(self, posts: pd.DataFrame) -> tuple[list[Example], dict[str, Any]]:
        """A language model's examples, and their counts for the record."""
        examples, counts = [], {}
        for task, encoder in self.encoders.items():
            if (annotated := posts[posts[task].notna()]).empty:
                raise Refusal(f"No training post is annotated for {task}.")
            if not (own := list(filter(None, map(encoder.example, annotated["post"], annotated[task])))):
                raise Refusal(f"No training post has {task} phrases that can be found in it.")
            if skipped := len(annotated) - len(own):
                log.warning(
                    "%s: %d post(s) left out, as none of their phrases is in the text read.", task, skipped
                )
            examples += own
            counts[task] = len(own)
        cut = sum(encoder.visible(post) != post for post in posts["post"])
        log.info("%d examples from %d posts, %d of them cut to length", len(examples), len(posts), cut)
        return examples, {"examples": counts, "posts_cut": cut}

    def require_trained(self, training: Job) -> None:
        storage.require_current(training.output, training.digest)
        if (commit := storage.read_record(training.output)["model_commit"]) != self.commit:
            raise Refusal(
                f"This fold was trained on the model's commit {commit}, but {self.commit} was fetched. "
                f"Restore {self.plan.folder.root / 'models'}, or rerun the fold."
            )

    def checkpoint(self, files: Iterable[Path] = (), seconds_between: float | None = None) -> Checkpoint:
        """Valid only while `files` stay as they are."""
        made_from = storage.digest([self.job.digest, self.commit, *map(_file_digest, files)])
        seconds = self.plan.study.checkpoint_seconds if seconds_between is None else seconds_between
        return Checkpoint(self.plan.checkpoint_path(self.job), made_from, seconds)

    def record(self, checkpoint: Checkpoint, model: Budgeted) -> dict[str, Any]:
        seconds = checkpoint.earlier_seconds + time.monotonic() - self._started
        return job_record(self.job, seconds, LIBRARIES) | {
            "model_commit": self.commit,
            "device": self._device,
            "speed": self._speed,
            "token_budget": model.settings.token_budget,
            "peak_gpu_memory_bytes": torch.cuda.max_memory_allocated() if self._on_gpu else None,
        }

    def finish(self, checkpoint: Checkpoint, model: Budgeted, **details: Any) -> None:
        storage.write_record(self.job.output, self.job.digest, **self.record(checkpoint, model) | details)
        checkpoint.remove()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
