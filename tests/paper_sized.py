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
from studies import StudyFolder

from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.core.predictions import NO_FOLD, answer_table, probability_table, write_predictions
from riskfold.core.schema import read_yaml
from riskfold.core.tally import presence
from riskfold.plan.prepare import prepare
from riskfold.run.table_jobs import run_fold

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
    return frame.assign(evidence=gold["evidence"]).set_index("row_id")


def made_up(rng, task, gold, posts, fold, split, hard):
    if isinstance(task, SpansTask):
        answers = {one: gold[one] if rng.random() < 0.75 else PHRASES[: rng.integers(2)] for one in posts}
        return answer_table(answers, task, posts, fold, split)
    choice = isinstance(task, ChoiceTask)
    true = presence([[gold[one]] if choice else gold[one] for one in posts], list(task.labels))
    odds = np.exp(rng.uniform(3.5, 4.5) * true + rng.normal(-4, 1.5, true.shape))
    stated = odds / (odds.sum(axis=1, keepdims=True) if choice else 1 + odds)
    rows = (stated > 0.5).astype(float) if hard and not choice else stated
    return probability_table(dict(zip(posts, rows.tolist(), strict=True)), task.labels, fold, split)


def build(root):
    study, rng = StudyFolder.of_workflow(root), np.random.default_rng(0)
    config = read_yaml(root / "workflow/studies/paper.yaml") | {
        "not_run": [],
        "notice": "Made-up predictions.",
    }
    config |= {"labelled": "labelled.csv", "unlabelled": "unlabelled.csv"}
    config["hosts"]["gpt-5.4"] = {"model": "none", "url": "http://127.0.0.1:1"}
    study.write("config.yaml", config)
    with contextlib.chdir(root):
        gold = pd.concat(
            [write_posts("labelled.csv", POSTS, USERS, 0), write_posts("unlabelled.csv", 378, 36, 1)]
        )
        prepared = prepare(config, may_download=False)
        prepared.store()
        plan = prepared.plan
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
    return study, plan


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
