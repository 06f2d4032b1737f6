"""The paper's study with made-up predictions in place of its models, on 1,635 simulated posts.

`python tests/paper_sized.py DIR` builds it in a new folder, and times its tables and report.
"""

import contextlib
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from simulated import PHRASES, population
from studies import REPOSITORY, StudyFolder

from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.core.predictions import (
    NO_FOLD,
    find_phrases,
    probability_table,
    span_table,
    write_predictions,
)
from riskfold.core.schema import read_yaml
from riskfold.core.tally import presence
from riskfold.plan.prepare import prepare
from riskfold.run.jobs.report import run_report
from riskfold.run.jobs.tables import run_fold, run_metrics, run_pool, run_tables

POSTS, USERS = 1635, 153


def write_posts(path, count, users, seed):
    gold = population(2 * users, seed)[0][:count]
    frame = gold.assign(
        row_id=[f"P{seed}{row:04}" for row in gold.index],
        user=[f"writer{seed}-{row * users // count}" for row in gold.index],
        post=[f"{seed} {row} {'so ' * (row % 70)}{' and '.join(PHRASES)}" for row in gold.index],
        evidence=gold["evidence"].map("; ".join),
    )
    frame.to_csv(path, index=False)


def made_up(rng, task, gold, posts, fold, split, hard):
    if isinstance(task, SpansTask):
        answers = {one: gold[one] if rng.random() < 0.75 else PHRASES[: rng.integers(2)] for one in posts}
        return span_table({one: find_phrases(posts[one], answers[one]) for one in posts}, posts, fold, split)
    choice = isinstance(task, ChoiceTask)
    true = presence([[gold[one]] if choice else gold[one] for one in posts], list(task.labels))
    odds = np.exp(rng.uniform(3.5, 4.5) * true + rng.normal(-4, 1.5, true.shape))
    stated = odds / (odds.sum(axis=1, keepdims=True) if choice else 1 + odds)
    rows = (stated > 0.5).astype(float) if hard and not choice else stated
    return probability_table(dict(zip(posts, rows.tolist(), strict=True)), task.labels, fold, split)


def _with_made_up_predictions(config):
    """The plan of a study in the current folder, with every system's predictions stored."""
    prepared, rng = prepare(config, may_download=False), np.random.default_rng(0)
    prepared.store()
    plan = prepared.plan
    gold, new = plan.posts("heldout"), plan.posts("unlabelled").index
    gold = pd.concat([gold, gold.sample(len(new), replace=True, random_state=0).set_axis(new)])
    for fold in plan.folds:
        run_fold(plan, fold)
    for name, system in plan.lineup.systems.items():
        for job in plan.train_jobs(name):
            for path in job.files:
                storage.write_text(path, "")
            storage.write_record(job.output, job.digest)
        for split in plan.splits(name):
            for index, job in enumerate(plan.prediction_jobs(name, split)):
                fold, hard = index if system.traits.per_fold else NO_FOLD, system.traits.decided
                posts = plan.texts(split, fold)
                for task, asked in ((task, plan.codebook.tasks[task]) for task in job.tasks):
                    table = made_up(rng, asked, gold[task], posts, fold, split, hard)
                    write_predictions(job.table(task), table, asked, job.digest)
    return plan


def build(root, posts=POSTS, users=USERS, **changes):
    study = StudyFolder.of_workflow(root)
    config = read_yaml(root / "workflow/studies/paper.yaml")
    config |= {"not_run": [], "notice": "Made-up predictions."}
    config |= {"labelled": "labelled.csv", "unlabelled": "unlabelled.csv"} | changes
    config["hosts"]["gpt-5.4"] = {"model": "none", "url": "http://127.0.0.1:1"}
    study.write("config.yaml", config)
    with contextlib.chdir(root):
        write_posts("labelled.csv", posts, users, 0)
        write_posts("unlabelled.csv", min(posts, 378), min(users, 36), 1)
        return study, _with_made_up_predictions(config)


def _quick(root):
    return {"results": str(root / "results"), "intervals": {"resamples": 100}}


def reported_paper(root, **changes):
    """The plan of the paper's study after its report: all its systems, but few posts, folds and resamples."""
    return _reported(build(root, 200, 30, folds={"count": 3}, **_quick(root) | changes)[1])


def reported_demo(root):
    """The same of the demo's config and posts."""
    with contextlib.chdir(REPOSITORY):
        return _reported(_with_made_up_predictions(read_yaml(Path("config.yaml")) | _quick(root)))


def _reported(plan):
    for name, tasks in plan.lineup.tasks_of.items():
        for split in min((plan.splits(member) for member in plan.lineup.members(name)), key=len):
            for task in tasks:
                run_pool(plan, name, split, task)
    for job in (run_metrics, run_tables, run_report):
        job(plan)
    return plan


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).absolute()).mkdir()
    study, plan = build(folder)
    results = folder / plan.folder.root
    print(f"{len(plan.lineup.systems)} systems and {len(plan.study.ensembles)} ensembles")
    for start in ("the folds' predictions", "the pooled predictions"):
        shutil.rmtree(results / "tables", ignore_errors=True)
        (results / "metrics.parquet").unlink(missing_ok=True)
        started = time.monotonic()
        study.snakemake("--cores", "2")
        print(f"from {start}: {time.monotonic() - started:.1f} s")
