"""The jobs that write the pages, with the figures, macros and tables that go with them."""

from functools import partial
from typing import Any

from riskfold.analysis.bootstrap import Bootstrap
from riskfold.analysis.scores import (
    FINAL_ON_TEST,
    METRICS_SCHEMA,
    SystemScores,
    metrics_table,
    with_composites,
)
from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.core.predictions import Split
from riskfold.plan.plan import Plan
from riskfold.plan.targets import report_outputs
from riskfold.report import catalogue, pages
from riskfold.report.further import Further
from riskfold.report.inspection import errors_page
from riskfold.report.macros import macros
from riskfold.report.scoreboard import Scoreboard
from riskfold.run.final_jobs import final_answers
from riskfold.run.pooling import read_pooled
from riskfold.run.table_jobs import read_heldout, read_scoreboard, write_tables
from riskfold.systems.workspace import POSTS_CUT


def run_report(plan: Plan) -> None:
    folder, made_from = plan.folder, plan.report_job().digest
    scoreboard = read_scoreboard(plan, _read_further(plan))
    if plan.study.test:
        metrics = metrics_table({FINAL_ON_TEST: scoreboard.further.test_scores})
        storage.write_table(folder.test_metrics, metrics, made_from, METRICS_SCHEMA)
    tables = catalogue.build_tables(catalogue.further_tables(plan), scoreboard)
    write_tables(plan, tables, catalogue.any_further_tables(plan.codebook))
    storage.write_text(folder.macros, macros(scoreboard))
    images = _write_figures(plan, scoreboard)

    tables |= catalogue.build_tables(catalogue.heldout_tables(plan), scoreboard)
    storage.write_text(folder.report, pages.report(scoreboard, tables, images, plan.data.findings))
    storage.write_text(folder.model_card, pages.model_card(scoreboard, tables, plan.data.findings))
    files = checksums(set(report_outputs(plan)) - {folder.report_record}, folder.report_record.parent)
    storage.write_record(folder.report_record, made_from, files=files)


def _write_figures(plan: Plan, scoreboard: Scoreboard) -> dict[str, bytes]:
    """Writes each figure in each format, and returns the PNG files by name."""
    images = {}
    for name, render in catalogue.figures_of(plan).items():
        files = render(scoreboard)
        for extension, content in files.items():
            storage.write_bytes(plan.folder.figure(name, extension), content)
        images[name] = files["png"]
    return images


def _read_further(plan: Plan) -> Further:
    return Further(
        posts={split: plan.posts(split) for split in plan.new_splits},
        predictions=partial(read_pooled, plan),
        final_answers=partial(final_answers, plan),
        test_scores=_test_scores(plan) if plan.study.test else {},
        test_leaks=plan.data.test_leaks,
        test_remarks=plan.data.test_remarks,
        job_records={name: _records(plan, name) for name in plan.lineup.systems},
        posts_cut={
            name: {split: _posts_cut(plan, name, split) for split in plan.splits(name)}
            for name in plan.lineup.pretrained
        },
    )


def _test_scores(plan: Plan) -> SystemScores:
    posts = plan.posts("test")
    bootstrap = Bootstrap(posts["user"], plan.study.intervals)
    scores = {
        task: bootstrap.scores(plan.codebook.tasks[task], posts[task], answers)
        for task, answers in final_answers(plan, "test").items()
    }
    return with_composites(plan.codebook, scores)


def _records(plan: Plan, name: str) -> dict[str, list[dict[str, Any]]]:
    steps = {
        "train": plan.train_jobs(name),
        "score": [job for split in plan.splits(name) for job in plan.prediction_jobs(name, split)],
    }
    return {step: [storage.read_record(job.stamped[-1]) for job in jobs] for step, jobs in steps.items()}


def _posts_cut(plan: Plan, name: str, split: Split) -> int | None:
    records = [storage.read_record(job.stamped[-1]) for job in plan.prediction_jobs(name, split)]
    if not all(POSTS_CUT in record for record in records):
        return None
    counts: list[int] = [record[POSTS_CUT] for record in records]
    # The folds share out the held-out posts, but each of them scores all new ones.
    return sum(counts) if split == "heldout" else max(counts)


def run_errors(plan: Plan) -> None:
    with storage.atomic(plan.folder.errors_page) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text(errors_page(read_heldout(plan)), encoding="utf-8")
    job = plan.errors_job()
    storage.write_record(
        job.output, job.digest, files=checksums([plan.folder.errors_page], job.output.parent)
    )
