"""The files that a run asks for."""

from itertools import product
from pathlib import Path

from riskfold.core.errors import Refusal
from riskfold.pipeline.plan import Plan
from riskfold.report.formats import FORMATS
from riskfold.report.tables import table_names


def table_files(plan: Plan) -> list[Path]:
    names = table_names(plan.lineup.tasks, final=bool(plan.study.final))
    return [plan.folder.table(name, extension) for name, extension in product(names, FORMATS)]


def default_targets(plan: Plan) -> list[Path]:
    """Per-fold files are listed too, or Snakemake would not miss a deleted fold."""
    folder = plan.folder
    targets = [folder.metrics, folder.tables_record, *table_files(plan)]
    targets += map(folder.fold, plan.folds)
    targets += [job.output for job in plan.heldout_tables()]
    if plan.study.unlabelled:
        targets += final_targets(plan)
    for system, fold in product(plan.lineup.systems, plan.folds):
        targets += [*folder.adapter_files(system, fold), folder.training_record(system, fold)]
        targets += [folder.scored(system, fold, split) for split in plan.splits(system)]
    return targets


def final_targets(plan: Plan) -> list[Path]:
    if not plan.study.unlabelled:
        raise Refusal("unlabelled: the target `final` makes the submission, so it needs unlabelled posts.")
    return [plan.folder.submission, plan.folder.thresholds]
