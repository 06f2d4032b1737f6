"""The files that a run asks for."""

from itertools import product
from pathlib import Path

from riskfold.core.lineup import FINAL
from riskfold.core.predictions import Split
from riskfold.pipeline.plan import Plan
from riskfold.report.formats import FORMATS


def table_files(plan: Plan) -> list[Path]:
    names = [name for task in plan.lineup.tasks for name in (task, f"details/{task}")]
    names += [FINAL] if plan.study.final else []
    return [plan.folder.table(name, extension) for name, extension in product(names, FORMATS)]


def default_targets(plan: Plan) -> list[Path]:
    """Per-fold files are listed too, or Snakemake would not miss a deleted fold."""
    folder = plan.folder
    targets = [folder.metrics, folder.tables_record, *table_files(plan)]
    targets += [job.output for job in plan.heldout_tables()]
    scored: list[tuple[str, Split]] = [(system, "heldout") for system in plan.lineup.systems]
    if plan.study.unlabelled:
        targets += [folder.submission, folder.thresholds]
        scored += [
            (system, "unlabelled")
            for name in plan.study.final.values()
            for system in plan.lineup.members(name)
        ]
    for (system, split), fold in product(scored, plan.folds):
        targets += [*folder.adapter_files(system, fold), folder.training_record(system, fold)]
        targets.append(folder.scored(system, fold, split))
    return list(dict.fromkeys(targets))
