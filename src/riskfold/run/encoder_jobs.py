"""The jobs of encoders: one fold is held out, the next selects, and the others train."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from riskfold.core.codebook import SpansTask, Task
from riskfold.core.predictions import Split, probability_table, span_table, write_predictions
from riskfold.llm.training import write_losses
from riskfold.plan.identity import validation_fold
from riskfold.plan.plan import Plan
from riskfold.run.loaded import ModelJob, running
from riskfold.systems.encoder_model import Encoder, EncoderRun
from riskfold.systems.kinds import EncoderEntry


def load_encoder(work: ModelJob) -> Encoder:
    entry, (task,) = work.system.entry, work.system.tasks
    assert isinstance(entry, EncoderEntry)
    return Encoder(work.model, work.settings, work.plan.codebook.tasks[task], entry.training)


def run_encoder_train(plan: Plan, name: str, fold: int) -> None:
    system = plan.lineup.systems[name]
    with running(plan, plan.train_job(name, fold), system) as work:
        posts, (task,) = plan.training_posts(fold), system.tasks
        selecting = validation_fold(fold, len(plan.folds))
        training, validation = posts[posts["fold"] != selecting], posts[posts["fold"] == selecting]
        encoder, checkpoint = load_encoder(work), work.checkpoint()
        examples = encoder.examples(list(training["post"]), list(training[task]))
        run = EncoderRun(encoder, examples, list(validation["post"]), list(validation[task]))
        write_losses(plan.folder.loss_log(name, fold), run.train(checkpoint))
        run.keep_best()
        encoder.save(plan.folder.model(name, fold))
        selection = {
            "validation_fold": selecting,
            "validation_scores": run.scores,
            "best_epoch": run.best_epoch,
        }
        work.finish(checkpoint, encoder, examples={task: len(examples)}, **selection)


def run_encoder_score(plan: Plan, name: str, fold: int, split: Split) -> None:
    job, system = plan.score_job(name, fold, split), plan.lineup.systems[name]
    with running(plan, job, system) as work:
        work.require_trained(plan.train_job(name, fold))
        encoder, posts = load_encoder(work), plan.texts(split, fold)
        encoder.load(plan.folder.model(name, fold))
        answers = dict(zip(posts, encoder.read(list(map(encoder.encode, posts.values()))), strict=True))
        task = encoder.head.task
        table = encoder_table(task, posts, answers, fold, split)
        record = work.record(work.checkpoint(), encoder)
        write_predictions(job.table(system.tasks[0]), table, task, job.digest, **record)


def encoder_table(
    task: Task, posts: Mapping[str, str], answers: Mapping[str, Any], fold: int, split: Split
) -> pd.DataFrame:
    if isinstance(task, SpansTask):
        return span_table(answers, posts, fold, split)
    return probability_table(answers, task.labels, fold, split)
