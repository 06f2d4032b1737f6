"""The jobs of systems that need no GPU: floors, hosted models and imported answers."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.codebook import SpansTask
from riskfold.core.predictions import NO_FOLD, Split, answer_table, probability_table, write_predictions
from riskfold.plan.attempts import attempt
from riskfold.plan.job import Job
from riskfold.plan.plan import Plan
from riskfold.run.records import job_record
from riskfold.systems.hosted_client import HostedModel
from riskfold.systems.hosted_replies import hosted_prompt, read_reply
from riskfold.systems.kinds import HostedEntry, TfidfEntry

log = logging.getLogger(__name__)


@contextmanager
def _predicting(plan: Plan, job: Job, *libraries: str) -> Iterator[dict[str, pd.DataFrame]]:
    """Stores the table that the block gives for each task."""
    with attempt(plan.folder, job):
        started = time.monotonic()
        tables: dict[str, pd.DataFrame] = {}
        yield tables
        record = job_record(job, time.monotonic() - started, libraries)
        for task, table in tables.items():
            write_predictions(job.table(task), table, plan.codebook.tasks[task], job.digest, **record)


def run_floor(plan: Plan, name: str, fold: int, split: Split) -> None:
    job = plan.score_job(name, fold, split)
    with _predicting(plan, job, "scikit-learn") as tables:
        tables |= floor_tables(plan, name, job.tasks, plan.texts(split, fold), fold, split)


def floor_tables(
    plan: Plan, name: str, tasks: Sequence[str], posts: Mapping[str, str], fold: int, split: Split
) -> dict[str, pd.DataFrame]:
    from riskfold.systems.floors import Tfidf, majority_answer

    entry, training = plan.lineup.systems[name].entry, plan.training_posts(fold)
    model, tables = None, {}
    if isinstance(entry, TfidfEntry):
        model = Tfidf(list(training["post"]), list(posts.values()), entry.inverse_penalty)
    for task_name in tasks:
        task, gold = plan.codebook.tasks[task_name], list(training[task_name])
        if model and not isinstance(task, SpansTask):
            rows = dict(zip(posts, model.probabilities(task, gold).tolist(), strict=True))
            tables[task_name] = probability_table(rows, task.labels, fold, split)
        else:
            answers = dict.fromkeys(posts, majority_answer(task, gold))
            tables[task_name] = answer_table(answers, task, posts, fold, split)
    return tables


def run_imported(plan: Plan, name: str, split: Split) -> None:
    job = plan.answer_job(name, split)
    with _predicting(plan, job) as tables:
        answers, posts = plan.stored(plan.data.imported[name][split]), plan.texts(split)
        for task in job.tasks:
            given = answers[task].dropna().to_dict()
            tables[task] = answer_table(given, plan.codebook.tasks[task], posts, NO_FOLD, split)


def run_hosted(plan: Plan, name: str, split: Split) -> None:
    job = plan.answer_job(name, split)
    with _predicting(plan, job, "openai") as tables:
        tables |= hosted_tables(plan, name, job.tasks, plan.texts(split), split, plan.folder.replies)


def hosted_tables(
    plan: Plan, name: str, tasks: Sequence[str], posts: Mapping[str, str], split: Split, replies: Path
) -> dict[str, pd.DataFrame]:
    entry = plan.lineup.systems[name].entry
    assert isinstance(entry, HostedEntry)
    model, asked = HostedModel(entry.host, plan.study.hosts[entry.host], replies), plan.codebook.tasks
    return {
        task: answer_table(_ask(plan, model, task, entry.prompt, posts), asked[task], posts, NO_FOLD, split)
        for task in tasks
    }


def _ask(
    plan: Plan, model: HostedModel, name: str, family: str | None, posts: Mapping[str, str]
) -> dict[str, Any]:
    task = plan.codebook.tasks[name]
    before, after = hosted_prompt(name, task, family)
    replies = model.ask_all(before + post + after for post in posts.values())
    answers, causes = {}, Counter[str]()
    for row_id, post in posts.items():
        reply = replies[before + post + after]
        answers[row_id] = None if reply.refused else read_reply(reply.text, name, task)
        if answers[row_id] is None:
            causes[reply.refused or "unreadable"] += 1
    for cause, count in causes.items():
        log.warning("%s: %d of %d posts have no answer: %s", name, count, len(posts), cause)
    return answers
