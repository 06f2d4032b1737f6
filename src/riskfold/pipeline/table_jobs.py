"""The jobs that need no model: pure functions of stored tables and labels."""

import sys
from collections.abc import Mapping
from itertools import product

import pandas as pd
import pyarrow as pa

from riskfold.analysis.scores import METRICS_SCHEMA, metrics_table, own_file_row, study_scores
from riskfold.combine.average import average_folds
from riskfold.combine.decide import ChecklistRule, choose, quote
from riskfold.core import storage
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.core.metrics import score_task
from riskfold.pipeline.imports import GOLD
from riskfold.pipeline.plan import Plan
from riskfold.pipeline.pooling import pool, read_folds, read_pooled
from riskfold.report.formats import FORMATS
from riskfold.report.submission import submission_csv
from riskfold.report.tables import PaperTables, table_names

# In place of a digest, so that the next run finds these stale.
PARTIAL = "partial"
THRESHOLDS_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "label")),
        *((name, pa.float64()) for name in ("threshold", "rate", "cutoff")),
        ("positives", pa.int64()),
    ]
)


def run_fold(plan: Plan, fold: int) -> None:
    heldout = plan.posts("heldout")["fold"].sort_index() == fold
    storage.write_table(
        plan.folder.fold(fold), heldout.rename("heldout").reset_index(), plan.fold_job(fold).digest
    )


def _metrics(plan: Plan, tables: Mapping[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
    scores = study_scores(tables, plan.posts("heldout"), plan.study, plan.codebook)
    for name in filter(scores.__contains__, plan.own_files):
        own = plan.stored(plan.own_files[name])
        tasks = {task: asked for task, asked in plan.codebook.tasks.items() if task in own}
        scores[own_file_row(name)] = {
            task: score_task(tasks[task], own[GOLD + task], own[task]) for task in tasks
        }
    return metrics_table(scores, plan.codebook)


def run_metrics(plan: Plan) -> None:
    tables = {
        (name, task): read_pooled(plan, name, "heldout", task)
        for name, tasks in plan.lineup.tasks_of.items()
        for task in tasks
    }
    metrics = _metrics(plan, tables)
    storage.write_table(
        plan.folder.metrics, metrics, plan.metrics_job().digest, METRICS_SCHEMA, notes=plan.notes
    )


def run_tables(plan: Plan) -> None:
    metrics = storage.read_table(plan.folder.metrics, plan.metrics_job().digest)
    _write_tables(plan, metrics, plan.notes, plan.tables_job().digest)


def _write_tables(plan: Plan, metrics: pd.DataFrame, notes: list[str], made_from: str) -> None:
    folder = plan.folder
    tables = dict(PaperTables(metrics, plan.study, plan.codebook, notes, len(plan.posts("heldout"))).all())
    for name, extension in product(tables, FORMATS):
        storage.write_text(folder.table(name, extension), FORMATS[extension](tables[name]))
    # Those of a task that the study no longer has would pass for current ones.
    for name, extension in product(
        set(table_names(plan.codebook.tasks, final=True)) - tables.keys(), FORMATS
    ):
        folder.table(name, extension).unlink(missing_ok=True)
    storage.write_record(folder.tables_record, made_from)


def run_partial(plan: Plan) -> None:
    """Tables of the systems that are complete, in place of any that are out of date."""
    folder, lineup = plan.folder, plan.lineup
    complete = {s for s in lineup.systems if all(job.is_done() for job in plan.prediction_jobs(s, "heldout"))}
    left_out = [name for name in lineup.tasks_of if not complete.issuperset(lineup.members(name))]
    if not left_out and plan.tables_job().is_done():
        return
    tables = {
        (name, task): pool(plan, name, "heldout", task, read_folds)[0]
        for name, tasks in lineup.tasks_of.items()
        for task in tasks
        if name not in left_out
    }
    notes = (
        [*plan.notes, f"Partial: left out for lack of a fold: {', '.join(left_out)}."]
        if left_out
        else plan.notes
    )
    metrics = _metrics(plan, tables)
    storage.write_table(folder.metrics, metrics, PARTIAL, METRICS_SCHEMA, notes=notes)
    _write_tables(plan, metrics, notes, PARTIAL)
    shown = len(lineup.tasks_of) - len(left_out)
    print(f"{folder.tables} holds {shown} of {len(lineup.tasks_of)} systems and ensembles.", file=sys.stderr)


def run_submission(plan: Plan) -> None:
    answers = {}
    thresholds = []
    for name, system in plan.study.final.items():
        table, settings = read_pooled(plan, system, "unlabelled", name), plan.lineup.decisions(system)
        match task := plan.codebook.tasks[name]:
            case ChoiceTask():
                answers[name] = choose(table, task)
            case SpansTask():
                answers[name] = quote(table, task, settings.min_votes)
            case ChecklistTask():
                heldout = average_folds(read_pooled(plan, system, "heldout", name), task.labels)
                rule = ChecklistRule.fit(heldout, plan.posts("heldout")[name], settings)
                probabilities = average_folds(table, task.labels)
                answers[name] = rule.apply(probabilities)
                thresholds += rule.describe(probabilities).assign(task=name).to_dict("records")
    text = submission_csv(plan.posts("unlabelled").index, answers, plan.codebook)
    storage.write_text(plan.folder.submission, text)
    frame = pd.DataFrame(thresholds, columns=THRESHOLDS_SCHEMA.names)
    made_from = plan.submission_job().digest
    storage.write_table(
        plan.folder.thresholds, frame, made_from, THRESHOLDS_SCHEMA, system=plan.final_digest()
    )
