"""The `train` and `score` jobs."""

import csv
import logging
import resource
import time
from dataclasses import astuple, fields
from importlib.metadata import version
from typing import Any

import pandas as pd
import torch

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.codebook import SpansTask
from riskfold.core.errors import Refusal
from riskfold.core.predictions import Split, probability_table, span_table, write_predictions
from riskfold.llm.backbone import Backbone
from riskfold.llm.encoding import ChatFormat, Example, TaskEncoder
from riskfold.llm.scoring import extract_spans, score_posts
from riskfold.llm.training import StepRecord, train
from riskfold.pipeline.models import find_model
from riskfold.pipeline.plan import Job, Plan

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "tokenizers")


class LoadedSystem:
    """A system's backbone in memory, with an encoder for each task of its mix."""

    def __init__(self, plan: Plan, name: str) -> None:
        self._started = time.monotonic()
        system = plan.lineup.systems[name]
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
        log.info(
            "Loaded %s (%s, %s) on %s", settings.model, settings.quantisation, settings.dtype, self._device
        )

    @property
    def _device(self) -> str:
        on_gpu = self.backbone.device.type == "cuda"
        return torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} thread(s)"

    def record(self, job: Job) -> dict[str, Any]:
        on_gpu = self.backbone.device.type == "cuda"
        return {
            "settings": job.settings,
            "model_commit": self.commit,
            "versions": {"riskfold": __version__} | {library: version(library) for library in LIBRARIES},
            "device": self._device,
            "seconds": round(time.monotonic() - self._started, 1),
            "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "peak_gpu_memory_bytes": torch.cuda.max_memory_allocated() if on_gpu else None,
        }


def _examples(encoders: dict[str, TaskEncoder], posts: pd.DataFrame) -> tuple[list[Example], dict[str, int]]:
    examples: list[Example] = []
    counts = {}
    for task, encoder in encoders.items():
        built = [example for example in map(encoder.example, posts["post"], posts[task]) if example]
        if not built:
            raise Refusal(f"No training post has {task} phrases that can be found in it.")
        if skipped := len(posts) - len(built):
            log.warning(
                "%s: %d post(s) left out, as none of their phrases is in the text read.", task, skipped
            )
        examples += built
        counts[task] = len(built)
    return examples, counts


def run_train(plan: Plan, system: str, fold: int) -> None:
    job, settings = plan.train_job(system, fold), plan.lineup.systems[system].training
    posts = plan.posts("heldout").sort_index()
    posts = posts[posts["fold"] != fold]
    loaded = LoadedSystem(plan, system)
    examples, counts = _examples(loaded.encoders, posts)
    encoder = next(iter(loaded.encoders.values()))
    cut = sum(encoder.visible(post) != post for post in posts["post"])
    log.info("%d examples from %d posts, %d of them cut to length", len(examples), len(posts), cut)

    loaded.backbone.add_adapter(settings)
    with plan.folder.loss_log(system, fold).open("w", newline="", buffering=1) as file:
        losses = csv.writer(file, lineterminator="\n")
        losses.writerow(field.name for field in fields(StepRecord))
        for step in train(loaded.backbone, examples, settings):
            losses.writerow(astuple(step))
    loaded.backbone.save_adapter(plan.folder.adapter(system, fold), loaded.commit)
    record = loaded.record(job) | {"examples": counts, "posts_cut": cut}
    storage.write_record(plan.folder.training_record(system, fold), job.digest, **record)


def run_score(plan: Plan, system: str, fold: int, split: Split) -> None:
    job = plan.score_job(system, fold, split)
    storage.require_current(plan.folder.training_record(system, fold), plan.train_job(system, fold).digest)
    frame = plan.posts(split).sort_index()
    posts = (frame[frame["fold"] == fold] if split == "heldout" else frame)["post"].to_dict()
    loaded = LoadedSystem(plan, system)
    loaded.backbone.load_adapter(plan.folder.adapter(system, fold))

    for name, encoder in loaded.encoders.items():
        log.info("Scoring %s on %d %s posts", name, len(posts), split)
        answers = score_posts(loaded.backbone, encoder, posts, plan.study.scoring)
        if isinstance(encoder.task, SpansTask):
            spans = {row_id: extract_spans(encoder, posts[row_id], text) for row_id, text in answers.items()}
            table = span_table(spans, posts, fold, split)
        else:
            table = probability_table(answers, encoder.task.labels, fold, split)
        path = plan.folder.scored_table(system, fold, split, name)
        write_predictions(path, table, encoder.task, job.digest, **loaded.record(job))
