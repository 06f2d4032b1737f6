"""What every GPU job starts with: its lock, and a backbone in memory."""

import logging
import os
import resource
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import pandas as pd
import torch

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.lineup import System
from riskfold.llm.backbone import Backbone
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.encoding import ChatFormat, Example, TaskEncoder
from riskfold.llm.memory import ADVICE
from riskfold.pipeline.attempts import attempt
from riskfold.pipeline.models import find_model
from riskfold.pipeline.plan import Job, Plan

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "tokenizers")


@contextmanager
def running(plan: Plan, job: Job, system: System) -> Iterator["LoadedSystem"]:
    with attempt(plan.folder, job):
        try:
            yield LoadedSystem(plan, job, system)
        except torch.OutOfMemoryError:
            raise Refusal(f"The model and its optimiser do not fit in GPU memory. {ADVICE}") from None


class LoadedSystem:
    """A system's backbone, with an encoder for each task of its mix."""

    def __init__(self, plan: Plan, job: Job, system: System) -> None:
        self._plan, self._job, self._started = plan, job, time.monotonic()
        settings = plan.study.backbones[system.backbone]
        if not (model := find_model(plan, settings)):
            raise Refusal(f"{settings.model} is no longer on disk. Run the workflow again to fetch it.")
        self.commit = model.commit
        chat = ChatFormat.load(model.folder)
        # By name, so that reordering the codebook's tasks changes no result.
        self.encoders = {
            task: TaskEncoder(plan.codebook.tasks[task], chat, system.training.max_post_tokens)
            for task in sorted(system.tasks)
        }
        self.backbone = Backbone.load(model.folder, settings)
        self._on_gpu = self.backbone.device.type == "cuda"
        self._device = (
            torch.cuda.get_device_name() if self._on_gpu else f"CPU, {torch.get_num_threads()} thread(s)"
        )
        log.info(
            "Loaded %s (%s, %s) on %s", settings.model, settings.quantisation, settings.dtype, self._device
        )

        if not self._on_gpu and settings.device == "auto" and os.environ.get("CUDA_VISIBLE_DEVICES"):
            log.warning("This job was given a GPU that torch cannot use. `device: cuda` would stop it here.")

    def examples(self, posts: pd.DataFrame) -> dict[str, list[Example]]:
        examples = {}
        for task, encoder in self.encoders.items():
            examples[task] = list(filter(None, map(encoder.example, posts["post"], posts[task])))
            if not examples[task]:
                raise Refusal(f"No training post has {task} phrases that can be found in it.")
            if skipped := len(posts) - len(examples[task]):
                log.warning(
                    "%s: %d post(s) left out, as none of their phrases is in the text read.", task, skipped
                )
        return examples

    def checkpoint(self, also: Iterable[str] = (), seconds_between: float | None = None) -> Checkpoint:
        made_from = storage.digest([self._job.digest, self.commit, *also])
        seconds = self._plan.study.checkpoint_seconds if seconds_between is None else seconds_between
        return Checkpoint(self._plan.checkpoint_path(self._job), made_from, seconds)

    def record(self, checkpoint: Checkpoint) -> dict[str, Any]:
        return {
            "settings": self._job.settings,
            "model_commit": self.commit,
            "versions": {"riskfold": __version__} | {library: version(library) for library in LIBRARIES},
            "device": self._device,
            "token_budget": self.backbone.settings.token_budget,
            "seconds": round(checkpoint.earlier_seconds + time.monotonic() - self._started, 1),
            "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "peak_gpu_memory_bytes": torch.cuda.max_memory_allocated() if self._on_gpu else None,
        }
