"""The jobs that turn out-of-fold predictions into scores and tables."""

import json
import logging
import sys
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskfold.analysis.base_rate import base_rate_warning
from riskfold.analysis.bootstrap import Bootstrap
from riskfold.analysis.heldout import FittedRules, HeldOut
from riskfold.analysis.scores import METRICS_SCHEMA, metrics_table, study_scores, with_composites
from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.core.codebook import ChoiceTask, Task
from riskfold.core.predictions import Split, is_among, write_predictions
from riskfold.plan.answer_files import GOLD
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import pool, read_folds, read_pooled
from riskfold.plan.targets import any_report_files, any_table_files, table_files, table_paths
from riskfold.report.catalogue import any_heldout_tables, build_tables, heldout_tables
from riskfold.report.further import Further
from riskfold.report.render import stored_tables
from riskfold.report.render.formats import FORMATS
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Table
from riskfold.store.edits import keep_edits, retire
from riskfold.store.job import Job
from riskfold.study.publishing_checks import own_file_row

log = logging.getLogger(__name__)

# In place of a digest, so that the next run finds these stale.
PARTIAL = "partial"


def run_fold(plan: Plan, fold: int) -> None:
    posts = plan.posts("heldout").sort_index()
    heldout = pd.Series(is_among(posts.index, plan.held_out_by(fold, posts).index), posts.index)
    storage.write_table(
        plan.folder.fold(fold), heldout.rename("heldout").reset_index(), plan.fold_job(fold).digest
    )


def run_pool(plan: Plan, name: str, split: Split, task: str) -> None:
    job = plan.pool_job(name, split, task)
    table, details = pool(plan, name, split, task, read_pooled)
    details["inputs"] = job.input_checksums()
    write_predictions(job.output, table, plan.codebook.tasks[task], job.digest, **details)


def read_heldout(plan: Plan, fitted_rules: FittedRules | None = None) -> HeldOut:
    tables = {
        (name, task): read_pooled(plan, name, "heldout", task)
        for name, tasks in plan.lineup.tasks_of.items()
        for task in tasks
    }
    return HeldOut(tables, plan.posts("heldout"), plan.study, plan.codebook, fitted_rules)


def read_fitted_heldout(plan: Plan) -> HeldOut:
    """Return `read_heldout` with the rules that the metrics' job has fitted, if that is current."""
    return read_heldout(plan, _current_record(plan.metrics_job()).get("fitted_rules"))


def read_scoreboard(plan: Plan, further: Further | None = None) -> Scoreboard:
    heldout = read_fitted_heldout(plan)
    return Scoreboard(
        heldout, storage.read_table(plan.folder.metrics, plan.metrics_job().digest), plan.notes, further
    )


def _current_record(job: Job) -> dict[str, Any]:
    """Return a job's record, or nothing if that was made from other settings or inputs."""
    record = job.result.record
    is_current = record.get("digest") == job.digest and record.get("inputs") == job.input_checksums()
    return record if is_current else {}


def _as_probabilities(task: Task, answers: pd.Series) -> pd.DataFrame | None:
    """Return a choice's answers as zeros and ones, which is how an imported system's table has them."""
    if not isinstance(task, ChoiceTask):
        return None
    return pd.DataFrame({label: answers == label for label in task.labels}, dtype=float)


def _metrics(plan: Plan, heldout: HeldOut) -> pd.DataFrame:
    scores = study_scores(heldout)
    for name in filter(scores.__contains__, plan.own_files):
        from_file = plan.stored(plan.own_files[name])
        bootstrap = Bootstrap(from_file["user"], plan.study.intervals)
        tasks = {task: asked for task, asked in plan.codebook.tasks.items() if task in from_file}
        scored = {
            task: bootstrap.scores(
                asked,
                from_file[GOLD + task],
                from_file[task],
                _as_probabilities(asked, from_file[task]),
                heldout.high_risk(task),
            )
            for task, asked in tasks.items()
        }
        scores[own_file_row(name)] = with_composites(plan.codebook, scored)
    return metrics_table(scores)


def run_metrics(plan: Plan) -> None:
    heldout = read_heldout(plan)
    for name, task in heldout.tables:
        if warning := base_rate_warning(heldout, name, task):
            log.warning(warning)
        for warning in heldout.rule_warnings(name, task):
            log.warning(warning)
    job, metrics = plan.metrics_job(), _metrics(plan, heldout)
    details = {"notes": plan.notes, "inputs": job.input_checksums(), "fitted_rules": heldout.fitted_rules()}
    storage.write_table(job.output, metrics, job.digest, METRICS_SCHEMA, **details)


def run_tables(plan: Plan) -> None:
    tables = build_tables(heldout_tables(plan), read_scoreboard(plan))
    write_tables(plan, tables, any_heldout_tables(plan.codebook))
    built = {name: stored_tables.to_json(table) for name, table in tables.items()}
    # As one string, since strict JSON has no NaN.
    plan.tables_job().write_record(table_files(plan), built=json.dumps(built, default=np.generic.item))


def read_tables(plan: Plan, scoreboard: Scoreboard) -> dict[str, Table]:
    """Return the tables of the tables' job: from its record if that is current, or else built again."""
    if "built" not in (record := _current_record(plan.tables_job())):
        return build_tables(heldout_tables(plan), scoreboard)
    built = json.loads(record["built"])
    return {name: stored_tables.from_json(table, plan.study.tables) for name, table in built.items()}


def write_tables(plan: Plan, tables: Mapping[str, Table], in_place_of: Iterable[str]) -> None:
    for name, extension in product(tables, FORMATS):
        storage.write_text(plan.folder.table(name, extension), FORMATS[extension](tables[name], name))
    # Those that the study no longer has would pass for current ones.
    for path in table_paths(plan.folder, set(in_place_of) - tables.keys()):
        path.unlink(missing_ok=True)


def run_partial(plan: Plan) -> None:
    """Write tables of the systems that are complete, in place of any that are out of date."""
    folder, lineup = plan.folder, plan.lineup
    complete = {
        name for name in lineup.systems if all(job.is_done() for job in plan.prediction_jobs(name, "heldout"))
    }
    left_out = [name for name in lineup.tasks_of if not complete.issuperset(lineup.members(name))]
    if not left_out and plan.tables_job().is_done():
        return
    tables = {
        (name, task): pool(plan, name, "heldout", task, read_folds)[0]
        for name, tasks in lineup.tasks_of.items()
        for task in tasks
        if name not in left_out
    }
    notes = list(plan.notes)
    if left_out:
        notes.append(f"Partial: left out for lack of a fold: {', '.join(left_out)}.")
    heldout = HeldOut(tables, plan.posts("heldout"), plan.study, plan.codebook)
    metrics = _metrics(plan, heldout)
    retire(folder, any_report_files(plan))
    paths = any_table_files(plan)
    keep_edits(folder, [folder.metrics, *paths])
    storage.write_table(folder.metrics, metrics, PARTIAL, METRICS_SCHEMA, notes=notes)
    built = build_tables(heldout_tables(plan), Scoreboard(heldout, metrics, notes))
    filled = {name: table for name, table in built.items() if not table.is_empty}
    write_tables(plan, filled, any_heldout_tables(plan.codebook))
    storage.write_record(
        folder.tables_record, PARTIAL, files=checksums(filter(Path.exists, paths), folder.tables)
    )
    if shown := len(lineup.tasks_of) - len(left_out):
        print(
            f"{folder.tables} holds {shown} of {len(lineup.tasks_of)} systems and ensembles.", file=sys.stderr
        )
