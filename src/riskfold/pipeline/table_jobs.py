"""The jobs that need no model: pure functions of stored tables and labels."""

import sys
from collections.abc import Callable
from itertools import product

import pandas as pd
import pyarrow as pa

from riskfold.analysis.scores import METRICS_SCHEMA, metrics_table
from riskfold.combine.average import average_folds, average_systems
from riskfold.combine.consensus import system_consensus
from riskfold.combine.decide import ChecklistRule, choose, quote
from riskfold.core import storage
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.core.predictions import Split, write_predictions
from riskfold.pipeline.plan import Plan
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


def _read_pooled(plan: Plan, name: str, split: Split, task: str) -> pd.DataFrame:
    return storage.read_table(plan.folder.pooled(name, split, task), plan.pool_job(name, split, task).digest)


def _pool(
    plan: Plan,
    name: str,
    split: Split,
    task: str,
    read_member: Callable[[Plan, str, Split, str], pd.DataFrame],
) -> pd.DataFrame:
    if ensemble := plan.study.ensembles.get(name):
        members = [read_member(plan, member, split, task) for member in ensemble.members]
        is_spans = isinstance(plan.codebook.tasks[task], SpansTask)
        return system_consensus(members, ensemble.min_votes) if is_spans else average_systems(members)
    return _read_folds(plan, name, split, task)


def _read_folds(plan: Plan, system: str, split: Split, task: str) -> pd.DataFrame:
    paths = {fold: plan.folder.scored_table(system, fold, split, task) for fold in plan.folds}
    tables = [storage.read_table(paths[fold], plan.score_job(system, fold, split).digest) for fold in paths]
    return pd.concat(tables, ignore_index=True)


def run_pool(plan: Plan, name: str, split: Split, task: str) -> None:
    job = plan.pool_job(name, split, task)
    table = _pool(plan, name, split, task, _read_pooled)
    write_predictions(job.output, table, plan.codebook.tasks[task], job.digest)


def run_metrics(plan: Plan) -> None:
    tables = {
        (name, task): _read_pooled(plan, name, "heldout", task)
        for name, tasks in plan.lineup.tasks_of.items()
        for task in tasks
    }
    metrics = metrics_table(tables, plan.posts("heldout"), plan.study, plan.codebook)
    storage.write_table(
        plan.folder.metrics, metrics, plan.metrics_job().digest, METRICS_SCHEMA, notes=plan.notes
    )


def run_tables(plan: Plan) -> None:
    metrics = storage.read_table(plan.folder.metrics, plan.metrics_job().digest)
    _write_tables(plan, metrics, plan.notes, plan.tables_job().digest)


def _write_tables(plan: Plan, metrics: pd.DataFrame, notes: list[str], made_from: str) -> None:
    folder = plan.folder
    tables = dict(PaperTables(metrics, plan.study, plan.codebook, notes).all())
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
    complete = {
        s for s in lineup.systems if all(plan.score_job(s, k, "heldout").is_done() for k in plan.folds)
    }
    left_out = [name for name in lineup.tasks_of if not complete.issuperset(lineup.members(name))]
    if not left_out and plan.tables_job().is_done():
        return
    tables = {
        (name, task): _pool(plan, name, "heldout", task, _read_folds)
        for name, tasks in lineup.tasks_of.items()
        for task in tasks
        if name not in left_out
    }
    notes = (
        [*plan.notes, f"Partial: left out for lack of a fold: {', '.join(left_out)}."]
        if left_out
        else plan.notes
    )
    metrics = metrics_table(tables, plan.posts("heldout"), plan.study, plan.codebook)
    storage.write_table(folder.metrics, metrics, PARTIAL, METRICS_SCHEMA, notes=notes)
    _write_tables(plan, metrics, notes, PARTIAL)
    shown = len(lineup.tasks_of) - len(left_out)
    print(f"{folder.tables} holds {shown} of {len(lineup.tasks_of)} systems and ensembles.", file=sys.stderr)


def run_submission(plan: Plan) -> None:
    settings = plan.study.decisions
    answers = {}
    thresholds = []
    for name, system in plan.study.final.items():
        table = _read_pooled(plan, system, "unlabelled", name)
        match task := plan.codebook.tasks[name]:
            case ChoiceTask():
                answers[name] = choose(table, task)
            case SpansTask():
                answers[name] = quote(table, task, settings.min_votes)
            case ChecklistTask():
                heldout = average_folds(_read_pooled(plan, system, "heldout", name), task.labels)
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
