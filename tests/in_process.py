"""A whole study, run without Snakemake. By default it has floors and imported answers."""

import contextlib
import csv

import numpy as np
import pandas as pd
import yaml
from planted import CODEBOOK, FACTORS, LEVELS, PHRASES, planted_posts

from riskfold.plan.prepare import prepare
from riskfold.report.text import methods
from riskfold.run.jobs import final as final_jobs
from riskfold.run.jobs import report as report_jobs
from riskfold.run.jobs import tables as table_jobs
from riskfold.run.jobs.systems import run_read, run_score, run_train
from riskfold.run.jobs.tables import run_pool

AWKWARD = "a_b & 5% $x$ <b>"
MARKUP = '😀 </script><img src=x onerror="document.title=1"> <b>red kite</b> &amp; blue lamp'
TASKS = ["risk", "evidence", "factors"]


def posts(count, seed, prefix):
    """One factor has a name that needs escaping, and the first post holds markup."""
    frame = planted_posts(count, seed, prefix)
    frame["post"] += " quokka" + frame["row_id"].str.lower()
    frame["factors"] = frame["factors"].str.replace("travel", AWKWARD)
    # Or it would be a copy of the labelled file's.
    own_words = [] if prefix == "P" else [f"{prefix}{number}" for number in range(16)]
    frame.loc[0, ["post", "evidence"]] = [" ".join([MARKUP, prefix, *own_words]), "red kite"]
    return frame


def noisy(gold, seed):
    rng = np.random.default_rng(seed)

    def spoil(column, options):
        return gold[column].mask(rng.random(len(gold)) < 0.3, rng.choice(options, len(gold)))

    answers = {"risk": spoil("risk", list(LEVELS)), "evidence": spoil("evidence", ["none", "so", *PHRASES])}
    answers["factors"] = spoil("factors", ["[]", "['food']"])
    answers["evidence"][0] = "blue lamp"
    return pd.DataFrame(answers).assign(row_id=gold["row_id"])


def write_study(root, **changes):
    book = yaml.safe_dump(CODEBOOK, sort_keys=False).replace(f"- {list(FACTORS)[-1]}", f"- '{AWKWARD}'")
    (root / "codebook.yaml").write_text(book)
    files = {"labelled": posts(120, 0, "P"), "unlabelled": posts(30, 1, "Q"), "test": posts(45, 2, "T")}
    systems = {"tf_idf": {"kind": "tfidf", "mix": "labels"}, "majority": {"kind": "majority", "mix": "all"}}
    for seed, name in enumerate(["first", "second"]):
        systems[name] = {"kind": "imported", "mix": "all", "columns": {task: task for task in TASKS}}
        for key, (split, gold) in zip(["file", "unlabelled_file", "test_file"], files.items(), strict=True):
            systems[name][key] = f"{name}_{split}.csv"
            # The second system leaves the last ten labelled posts unanswered.
            noisy(gold, seed)[: 120 - 10 * seed].to_csv(root / systems[name][key], index=False)
    for split, frame in files.items():
        frame.to_csv(root / f"{split}.csv", index=False)
    return {
        "study": "small",
        "notice": f"Invented: {AWKWARD}.",
        "codebook": "codebook.yaml",
        "results": str(root / "results"),
        **{split: f"{split}.csv" for split in files},
        "folds": {"count": 3},
        "mixes": {"all": TASKS, "labels": ["risk", "factors"]},
        "systems": systems,
        "ensembles": {"both": {"members": ["first", "tf_idf"]}},
        "final": {"risk": "both", "evidence": "first", "factors": "tf_idf"},
        "comparisons": [
            ["first", "second"],
            {"systems": ["first", "majority"], "task": "risk", "metric": "qwk"},
        ],
    } | changes


def read_states(plan):
    for digest, (_, job) in plan.batches_by_digest.items():
        if not job.is_done():
            run_read(plan, digest)


def run(root, config, pages=True):
    with contextlib.chdir(root):
        prepared = prepare(config, may_download=False)
        prepared.store()
    plan = prepared.plan
    read_states(plan)
    for name in plan.lineup.systems:
        for fold, job in enumerate(plan.train_jobs(name)):
            if not job.is_done():
                run_train(plan, name, fold)
        for split in plan.splits(name):
            for fold in plan.folds_of(name, split):
                if not (plan.train_jobs(name) and plan.score_job(name, fold, split).is_done()):
                    run_score(plan, name, fold, split)
    if not plan.study.has_labels:
        final_jobs.run_predictor(plan)
        return plan
    for name, tasks in plan.lineup.tasks_of.items():
        members = plan.lineup.members(name)
        for split in ["heldout", *plan.new_splits, *["reference"] * (name in plan.lineup.systems)]:
            if not all(split in plan.splits(member) for member in members):
                continue
            for task in tasks:
                run_pool(plan, name, split, task)
    jobs = [table_jobs.run_metrics, table_jobs.run_tables, final_jobs.run_predictor]
    jobs += [final_jobs.run_submission] * bool(plan.study.unlabelled)
    for job in jobs + [report_jobs.run_report, report_jobs.run_errors] * pages:
        job(plan)
    return plan


def table(plan, name):
    """By the first column."""
    with plan.folder.table(name, "csv").open() as file:
        return {next(iter(row.values())): row for row in csv.DictReader(file)}


def notes(plan, name):
    return next(iter(table(plan, name).values()))["notes"]


def methods_text(scoreboard):
    return " ".join(paragraph.text for paragraph in methods.paragraphs(scoreboard))
