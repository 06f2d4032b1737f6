"""The jobs that write the pages, with the figures, macros and tables that go with them."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

from riskfold.analysis.scores import (
    METRICS_SCHEMA,
    metrics_table,
)
from riskfold.analysis.tested import Tested
from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.core.predictions import Split, split_of_test
from riskfold.data.splits.unscored import is_seen, without_labels
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import read_pooled
from riskfold.plan.targets import report_outputs
from riskfold.report import catalogue
from riskfold.report.further import Further
from riskfold.report.render import pages
from riskfold.report.render.exhibits import FigureFiles
from riskfold.report.render.for_paper import paper_texts
from riskfold.report.render.inspection import errors_page
from riskfold.report.render.label_list import label_list
from riskfold.report.render.macros import macros
from riskfold.report.scoreboard import Scoreboard
from riskfold.run.jobs.final import alarms, decide, final_answers
from riskfold.run.jobs.heldout_words import heldout_words
from riskfold.run.jobs.tables import read_fitted_heldout, read_scoreboard, read_tables, write_tables
from riskfold.store.edits import keep_edits
from riskfold.store.folder import ResultsFolder
from riskfold.systems.workspace import POSTS_CUT


def run_report(plan: Plan) -> None:
    folder, job = plan.folder, plan.report_job()
    scoreboard = read_scoreboard(plan, _read_further(plan))
    if tests := [variant for test in scoreboard.further.tests.values() for variant in test.with_whole]:
        for path, alone in ((folder.test_metrics, False), (folder.test_metrics_alone, True)):
            scores = {
                f"{name} ({test.name})": test.system_scores(name, alone)
                for test in tests
                for name in test.shown
            }
            storage.write_table(path, metrics_table(scores), job.digest, METRICS_SCHEMA)
    tables = catalogue.build_tables(catalogue.further_tables(plan), scoreboard)
    write_tables(plan, tables, catalogue.any_further_tables(plan.codebook))
    figures = _write_figures(plan, scoreboard)

    tables |= read_tables(plan, scoreboard)
    texts = {folder.for_paper(name): text for name, text in paper_texts(scoreboard, tables).items()} | {
        folder.macros: macros(scoreboard),
        folder.model_card: pages.model_card(scoreboard, tables, plan.data.findings),
    }
    for path, text in texts.items():
        storage.write_text(path, text)
    by_name = {path.relative_to(folder.root).as_posix(): text for path, text in texts.items()}
    storage.write_text(folder.report, pages.report(scoreboard, tables, figures, by_name, plan.data.findings))
    job.write_record(set(report_outputs(plan)) - {job.output})


def _write_figures(plan: Plan, scoreboard: Scoreboard) -> FigureFiles:
    figures = {name: render(scoreboard) for name, render in catalogue.figures_of(plan).items()}
    for name, files in figures.items():
        for extension, content in files.items():
            storage.write_bytes(plan.folder.figure(name, extension), content)
    return figures


def _read_further(plan: Plan) -> Further:
    return Further(
        posts={split: plan.posts(split) for split in plan.new_splits},
        predictions=partial(read_pooled, plan),
        final_answers=partial(final_answers, plan),
        tests={test: _tested(plan, test) for test in plan.study.test_sets},
        training_part=plan.stored(plan.data.training) if plan.data.training else None,
        training_size=cache(partial(_training_size, plan)),
        ratings=plan.stored(plan.data.ratings) if plan.data.ratings else None,
        rating_remarks=plan.data.rating_remarks,
        rounds=plan.data.rounds,
        earlier_answers=plan.stored(plan.data.rounds.answers) if plan.data.rounds else None,
        script_tokens=plan.data.script_tokens,
        local_backbones=list(plan.data.models),
        job_records={name: _records(plan, name) for name in plan.lineup.systems},
        reading_records=_reading_records(plan),
        posts_cut={
            name: {split: _posts_cut(plan, name, split) for split in plan.splits(name)}
            for name in plan.lineup.pretrained
        },
    )


def _reading_records(plan: Plan) -> dict[str, list[dict[str, Any]]]:
    records: dict[str, list[dict[str, Any]]] = {}
    for batch, job in plan.batches_by_digest.values():
        records.setdefault(batch.backbone, []).append(job.result.record)
    return records


def _tested(plan: Plan, test: str) -> Tested:
    split = split_of_test(test)
    answers = {
        (name, task): replace(decide(plan, name, split, task), alarms=alarms(plan, name, split, task))
        for name, task in plan.lineup.tested_pairs(test)
    }
    known = plan.data.tests[split]
    return Tested(
        test, plan.stored_posts(split), answers, known.leaks, known.remarks, plan.study, plan.codebook
    )


def _training_size(plan: Plan, name: str, task: str) -> int:
    share = plan.lineup.systems[name].entry.user_share
    return round(fmean(plan.training_posts(fold, share)[task].count() for fold in plan.folds))


def _records(plan: Plan, name: str) -> dict[str, list[dict[str, Any]]]:
    steps = {
        "train": plan.train_jobs(name),
        "score": [job for split in plan.splits(name) for job in plan.prediction_jobs(name, split)],
    }
    return {step: [job.result.record for job in jobs] for step, jobs in steps.items()}


def _posts_cut(plan: Plan, name: str, split: Split) -> int | None:
    records = [job.result.record for job in plan.prediction_jobs(name, split)]
    if not all(POSTS_CUT in record for record in records):
        return None
    counts: list[int] = [record[POSTS_CUT] for record in records]
    # The folds share out the held-out posts, but each of them scores all new ones.
    return sum(counts) if split == "heldout" else max(counts)


def run_errors(plan: Plan) -> None:
    # The posts that a model chose are not scored, but their labels are the likeliest to be wrong.
    posts = plan.stored_posts("heldout")
    heldout = read_fitted_heldout(plan).judged_by(without_labels(posts, plan.codebook.tasks, is_seen(posts)))
    folder, job = plan.folder, plan.errors_job()
    _write_private(folder.errors_page, errors_page(heldout, heldout_words(plan, heldout)))
    _write_label_list(folder, label_list(heldout))
    job.write_record([folder.errors_page])


def _write_label_list(folder: ResultsFolder, text: str) -> None:
    """Write the list only if it differs, since people type their verdicts into this file."""
    path, record, made_from = folder.doubtful_labels, folder.doubtful_labels_record, storage.digest(text)
    if not (path.exists() and storage.is_current(record, made_from)):
        keep_edits(folder, [path])
        _write_private(path, text)
        storage.write_record(record, made_from, files=checksums([path], record.parent))


def _write_private(path: Path, text: str) -> None:
    with storage.atomic(path) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text(text, encoding="utf-8")
