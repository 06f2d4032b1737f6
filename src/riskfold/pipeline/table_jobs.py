"""The jobs that need no model: pure functions of stored tables and labels."""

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
from riskfold.report.tables import PaperTables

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


def run_pool(plan: Plan, name: str, split: Split, task: str) -> None:
    if ensemble := plan.study.ensembles.get(name):
        members = [_read_pooled(plan, member, split, task) for member in ensemble.members]
        is_spans = isinstance(plan.codebook.tasks[task], SpansTask)
        table = system_consensus(members, ensemble.min_votes) if is_spans else average_systems(members)
    else:
        paths = {fold: plan.folder.scored_table(name, fold, split, task) for fold in plan.folds}
        table = pd.concat(storage.read_table(paths[k], plan.score_job(name, k, split).digest) for k in paths)
    made_from = plan.pool_job(name, split, task).digest
    write_predictions(plan.folder.pooled(name, split, task), table, plan.codebook.tasks[task], made_from)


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
    for name, table in PaperTables(metrics, plan.study, plan.codebook, plan.notes).all():
        for extension, render in FORMATS.items():
            storage.write_text(plan.folder.table(name, extension), render(table))
    storage.write_record(plan.folder.tables_record, plan.tables_job().digest)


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
    storage.write_table(plan.folder.thresholds, frame, plan.submission_job().digest, THRESHOLDS_SCHEMA)
