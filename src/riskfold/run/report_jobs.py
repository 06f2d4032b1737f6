"""The jobs that write the pages, with the figures, macros and tables that go with them."""

from collections.abc import Iterator
from itertools import product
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
from riskfold.plan.plan import Plan
from riskfold.report import figures, names, pages, study_tables
from riskfold.report.board import Board
from riskfold.report.inspection import errors_page
from riskfold.report.macros import macros
from riskfold.report.table import Table
from riskfold.report.tables import paper_tables
from riskfold.run.final_jobs import final_answers
from riskfold.run.pooling import read_pooled
from riskfold.run.table_jobs import read_board, read_heldout, write_tables


def run_report(plan: Plan) -> None:
    folder, board, made_from = plan.folder, read_board(plan), plan.report_job().digest
    on_test: study_tables.TestFigures = {}
    if plan.study.test:
        scores = _test_scores(plan)
        storage.write_table(
            folder.test_metrics, metrics_table({FINAL_ON_TEST: scores}), made_from, METRICS_SCHEMA
        )
        on_test = study_tables.mark_test_scores(
            board, scores, len(plan.posts("test")), bool(plan.data.test_leaks)
        )
    further = dict(_further_tables(plan, board, on_test))
    write_tables(plan, further, names.any_report_tables(plan.codebook))
    storage.write_text(folder.macros, macros(board, on_test))

    drawn = {
        name: figures.draw(board, name) for name in names.figures(plan.study, plan.codebook, plan.lineup)
    }
    for name, extension in product(drawn, names.FIGURE_FORMATS):
        with storage.atomic(folder.figure(name, extension)) as scratch:
            scratch.write_bytes(drawn[name][extension])

    tables, findings = dict(paper_tables(board)) | further, plan.data.findings
    images = {name: files["png"] for name, files in drawn.items()}
    storage.write_text(folder.report, pages.report(board, tables, images, findings))
    storage.write_text(folder.model_card, pages.model_card(board, tables, findings))
    storage.write_record(folder.report_record, made_from)


def _test_scores(plan: Plan) -> SystemScores:
    posts = plan.posts("test")
    bootstrap = Bootstrap(posts["user"], plan.study.intervals)
    scores = {
        task: bootstrap.scores(plan.codebook.tasks[task], posts[task], answers)
        for task, answers in final_answers(plan, "test").items()
    }
    return with_composites(plan.codebook, scores)


def _further_tables(
    plan: Plan, board: Board, on_test: study_tables.TestFigures
) -> Iterator[tuple[str, Table]]:
    yield names.DATA, study_tables.data(board, {split: plan.posts(split) for split in plan.new_splits})
    yield (
        names.COMPUTE,
        study_tables.compute(board, {name: _records(plan, name) for name in plan.lineup.systems}),
    )
    if on_test:
        remarks = plan.data.test_leaks + plan.data.test_remarks
        yield names.TEST, study_tables.on_test(board, on_test, plan.posts("test"), remarks)
    for task, system in plan.study.final.items():
        if (name := f"consensus/{task}") in names.report_tables(plan.study, plan.codebook):
            tables = {str(split): read_pooled(plan, system, split, task) for split in plan.new_splits}
            yield name, study_tables.consensus(board, task, tables)


def _records(plan: Plan, name: str) -> dict[str, list[dict[str, Any]]]:
    steps = {
        "train": plan.train_jobs(name),
        "score": [job for split in plan.splits(name) for job in plan.prediction_jobs(name, split)],
    }
    return {step: [storage.read_record(job.stamped[-1]) for job in jobs] for step, jobs in steps.items()}


def run_errors(plan: Plan) -> None:
    with storage.atomic(plan.folder.errors_page) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text(errors_page(read_heldout(plan)), encoding="utf-8")
    storage.write_record(plan.folder.errors_record, plan.errors_job().digest)
