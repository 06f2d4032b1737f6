"""The jobs of language models: training an adapter or all weights, and scoring."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.codebook import SpansTask
from riskfold.core.predictions import NO_FOLD, Split, probability_table, span_table, write_predictions
from riskfold.llm.backbone import Backbone
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.encoding import Example, TaskEncoder
from riskfold.llm.full import FullTraining
from riskfold.llm.scoring import extract_spans, score_remaining
from riskfold.llm.training import train, write_losses
from riskfold.plan.plan import Plan
from riskfold.plan.throughput import TRAINING, scoring_of
from riskfold.run.loaded import ModelJob, running
from riskfold.systems.kinds import FullEntry

log = logging.getLogger(__name__)


def run_train(plan: Plan, name: str, fold: int) -> None:
    system = plan.lineup.systems[name]
    with running(plan, plan.train_job(name, fold), system) as work:
        examples, counts = work.examples(plan.training_posts(fold))
        backbone, checkpoint = work.load_backbone(), work.checkpoint()
        backbone.add_adapter(system.training)
        with work.timing(TRAINING, backbone):
            steps = train(backbone, examples, system.training, checkpoint)
            write_losses(plan.folder.loss_log(name, fold), steps)
        backbone.save_adapter(plan.folder.adapter(name, fold), work.commit)
        work.finish(checkpoint, backbone, **counts)


def run_full_train(plan: Plan, name: str, fold: int) -> None:
    system = plan.lineup.systems[name]
    assert isinstance(system.entry, FullEntry)
    with running(plan, plan.train_job(name, fold), system) as work:
        examples, counts = work.examples(plan.training_posts(fold))
        checkpoint = work.checkpoint(seconds_between=system.entry.checkpoint_seconds)
        reports = train_whole(
            work, examples, plan.folder.model(name, fold), plan.folder.loss_log(name, fold), checkpoint
        )
        checkpoint.earlier_seconds = reports[0]["earlier_seconds"]
        work.finish(checkpoint, work, processes=reports, **counts)


def train_whole(
    work: ModelJob, examples: Sequence[Example], output: Path, loss_log: Path, checkpoint: Checkpoint | None
) -> list[dict[str, Any]]:
    system = work.system
    assert isinstance(system.entry, FullEntry)
    processes, arguments = system.entry.processes, checkpoint.arguments if checkpoint else None
    return FullTraining(
        work.model, work.settings, system.training, examples, processes, output, loss_log, arguments
    ).run()


def run_score(plan: Plan, name: str, fold: int, split: Split) -> None:
    system, training = plan.lineup.systems[name], plan.train_job(name, fold)
    with running(plan, plan.score_job(name, fold, split), system) as work:
        work.require_trained(training)
        if isinstance(system.entry, FullEntry):
            backbone, trained = work.load_backbone(plan.folder.model(name, fold)), [training.output]
        else:
            backbone, trained = work.load_backbone(), list(training.files)
            backbone.load_adapter(plan.folder.adapter(name, fold))
        # On a GPU, a fold that was trained again has the same digest but not quite the same weights.
        _score(work, backbone, work.checkpoint(trained), fold, split)


def run_zero_shot(plan: Plan, name: str, split: Split) -> None:
    with running(plan, plan.answer_job(name, split), plan.lineup.systems[name]) as work:
        _score(work, work.load_backbone(), work.checkpoint(), NO_FOLD, split)


def _score(work: ModelJob, backbone: Backbone, checkpoint: Checkpoint, fold: int, split: Split) -> None:
    posts, job = work.plan.texts(split, fold), work.job
    answers = checkpoint.load() or {task: {} for task in work.encoders}
    for task, encoder in work.encoders.items():
        log.info("Scoring %s: %d of %d %s posts are done", task, len(answers[task]), len(posts), split)
        with work.timing(scoring_of(task), backbone):
            for _ in score_remaining(backbone, encoder, posts, work.plan.study.scoring, answers[task]):
                checkpoint.save_if_due(lambda: answers)
    for task, encoder in work.encoders.items():
        table = prediction_table(encoder, posts, answers[task], fold, split)
        write_predictions(
            job.table(task), table, encoder.task, job.digest, **work.record(checkpoint, backbone)
        )
    checkpoint.remove()


def prediction_table(
    encoder: TaskEncoder, posts: Mapping[str, str], answers: Mapping[str, Any], fold: int, split: Split
) -> pd.DataFrame:
    if isinstance(encoder.task, SpansTask):
        spans = {row_id: extract_spans(encoder, post, answers[row_id]) for row_id, post in posts.items()}
        return span_table(spans, posts, fold, split)
    return probability_table({row_id: answers[row_id] for row_id in posts}, encoder.task.labels, fold, split)
