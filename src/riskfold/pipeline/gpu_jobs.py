"""The `train`, `score` and `smoke` jobs."""

import csv
import hashlib
import logging
import time
from collections.abc import Mapping
from dataclasses import astuple, fields, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import SpansTask
from riskfold.core.errors import Refusal
from riskfold.core.predictions import Split, probability_table, span_table, write_predictions
from riskfold.llm.encoding import TaskEncoder
from riskfold.llm.scoring import extract_spans, score_posts, score_remaining
from riskfold.llm.training import StepRecord, train
from riskfold.pipeline.loaded import running
from riskfold.pipeline.plan import Plan

log = logging.getLogger(__name__)

SMOKE_STEPS = 2
SMOKE_POSTS = 4


def run_train(plan: Plan, name: str, fold: int) -> None:
    job, system = plan.train_job(name, fold), plan.lineup.systems[name]
    with running(plan, job, system) as loaded:
        posts = plan.posts("heldout").sort_index()
        posts = posts[posts["fold"] != fold]
        by_task = loaded.examples(posts)
        examples = list(chain(*by_task.values()))
        encoder = next(iter(loaded.encoders.values()))
        cut = sum(encoder.visible(post) != post for post in posts["post"])
        log.info("%d examples from %d posts, %d of them cut to length", len(examples), len(posts), cut)

        loaded.backbone.add_adapter(system.training)
        checkpoint = loaded.checkpoint()
        with plan.folder.loss_log(name, fold).open("w", newline="", buffering=1) as file:
            losses = csv.writer(file, lineterminator="\n")
            losses.writerow(field.name for field in fields(StepRecord))
            for step in train(loaded.backbone, examples, system.training, checkpoint):
                losses.writerow(astuple(step))
        loaded.backbone.save_adapter(plan.folder.adapter(name, fold), loaded.commit)
        counts = {"examples": {task: len(own) for task, own in by_task.items()}, "posts_cut": cut}
        storage.write_record(job.output, job.digest, **loaded.record(checkpoint), **counts)
        checkpoint.remove()


def run_score(plan: Plan, name: str, fold: int, split: Split) -> None:
    job, training = plan.score_job(name, fold, split), plan.train_job(name, fold)
    with running(plan, job, plan.lineup.systems[name]) as loaded:
        storage.require_current(training.output, training.digest)
        if (commit := storage.read_record(training.output)["model_commit"]) != loaded.commit:
            raise Refusal(
                f"This adapter was trained on the model's commit {commit}, but {loaded.commit} was fetched. "
                f"Restore {plan.folder.root / 'models'}, or rerun the fold."
            )
        frame = plan.posts(split).sort_index()
        posts = (frame[frame["fold"] == fold] if split == "heldout" else frame)["post"].to_dict()
        loaded.backbone.load_adapter(plan.folder.adapter(name, fold))

        # On a GPU, a fold that was trained again has the same digest but not quite the same weights.
        checkpoint = loaded.checkpoint(also=map(_file_digest, plan.folder.adapter_files(name, fold)))
        answers = checkpoint.load() or {task: {} for task in loaded.encoders}
        for task, encoder in loaded.encoders.items():
            log.info("Scoring %s: %d of %d %s posts are done", task, len(answers[task]), len(posts), split)
            for _ in score_remaining(loaded.backbone, encoder, posts, plan.study.scoring, answers[task]):
                checkpoint.save_if_due(lambda: answers)
        for task, encoder in loaded.encoders.items():
            table = _prediction_table(encoder, posts, answers[task], fold, split)
            path = plan.folder.scored_table(name, fold, split, task)
            write_predictions(path, table, encoder.task, job.digest, **loaded.record(checkpoint))
        checkpoint.remove()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _prediction_table(
    encoder: TaskEncoder, posts: Mapping[str, str], answers: Mapping[str, Any], fold: int, split: Split
) -> pd.DataFrame:
    if isinstance(encoder.task, SpansTask):
        spans = {row_id: extract_spans(encoder, post, answers[row_id]) for row_id, post in posts.items()}
        return span_table(spans, posts, fold, split)
    return probability_table({row_id: answers[row_id] for row_id in posts}, encoder.task.labels, fold, split)


def run_smoke(plan: Plan, backbone: str) -> None:
    """Everything that a real job does, on the study's longest examples, in minutes."""
    job, systems = plan.smoke_job(backbone), list(plan.lineup.systems_on(backbone).values())
    largest = max(systems, key=lambda system: (system.training.max_post_tokens, system.training.lora_rank))
    recipe = largest.training.model_copy(update={"epochs": SMOKE_STEPS})
    with running(
        plan, job, replace(largest, tasks=list({t for system in systems for t in system.tasks}))
    ) as loaded:
        posts = plan.posts("heldout")
        examples = sorted(
            chain(*loaded.examples(posts).values()), key=lambda one: len(one.trunk) + len(one.branch)
        )
        loaded.backbone.add_adapter(recipe)
        checkpoint = loaded.checkpoint(seconds_between=0)
        checkpoint.remove()
        started = time.monotonic()
        steps = list(train(loaded.backbone, examples[-recipe.examples_per_step :], recipe, checkpoint))
        seconds = (time.monotonic() - started) / len(steps)
        with TemporaryDirectory(dir=plan.folder.root) as scratch:
            loaded.backbone.save_adapter(Path(scratch), loaded.commit)

        longest = posts["post"][posts["post"].str.len().nlargest(SMOKE_POSTS).index].to_dict()
        for encoder in loaded.encoders.values():
            answers = score_posts(loaded.backbone, encoder, longest, plan.study.scoring)
            _prediction_table(encoder, longest, answers, 0, "heldout")
        record = loaded.record(checkpoint) | {
            "seconds_per_longest_step": round(seconds, 2),
            "loss": steps[0].loss,
        }
        storage.write_record(job.output, job.digest, **record)
        checkpoint.remove()
        log.info("%s trains and scores. A step of the longest examples takes %.1f s.", backbone, seconds)
