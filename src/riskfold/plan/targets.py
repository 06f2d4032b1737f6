"""The files that a run asks for."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.predictions import Split
from riskfold.plan.plan import Plan
from riskfold.report import names
from riskfold.report.formats import FORMATS


def table_files(plan: Plan) -> list[Path]:
    tables = names.heldout_tables(plan.study, plan.codebook, plan.lineup)
    return [plan.folder.table(*one) for one in product(tables, FORMATS)]


def report_outputs(plan: Plan) -> list[Path]:
    folder, figures = plan.folder, names.figures(plan.study, plan.codebook, plan.lineup)
    return [
        *(folder.report, folder.model_card, folder.macros, folder.report_record),
        *[folder.test_metrics] * bool(plan.study.test),
        *(folder.table(*one) for one in product(names.report_tables(plan.study, plan.codebook), FORMATS)),
        *(folder.figure(*one) for one in product(figures, names.FIGURE_FORMATS)),
    ]


def report_targets(plan: Plan) -> list[Path]:
    """Apart from `default_targets`, since the rules in a study folder may be older than this package."""
    stored = storage.read_record(plan.folder.predictor)
    # A run that leaves out the unlabelled posts keeps the cutoffs that were frozen from them.
    keep = (
        not plan.study.unlabelled and stored.get("has_unlabelled") and stored["system"] == plan.final_digest()
    )
    return report_outputs(plan) + [plan.folder.predictor] * bool(plan.study.final and not keep)


def default_targets(plan: Plan) -> list[Path]:
    folder = plan.folder
    targets = [folder.metrics, folder.tables_record, *table_files(plan)]
    targets += [job.output for job in plan.heldout_tables()]
    if plan.study.unlabelled:
        targets += final_targets(plan)
    for system in plan.lineup.systems:
        for split in plan.splits(system):
            targets += _per_fold_files(plan, system, split)
    return targets


def final_targets(plan: Plan) -> list[Path]:
    if not plan.study.unlabelled:
        raise Refusal("unlabelled: the target `final` makes the submission, so it needs unlabelled posts.")
    targets = [plan.folder.submission, plan.folder.thresholds]
    for system in plan.lineup.systems:
        if "unlabelled" in plan.splits(system):
            targets += _per_fold_files(plan, system, "unlabelled")
    return targets


def smoke_targets(plan: Plan) -> list[Path]:
    backbones = {system.backbone for system in plan.lineup.of_kind("qlora", "zero_shot").values()}
    whole = plan.lineup.of_kind("encoder", "full")
    return [
        *(plan.folder.smoke(str(name)) for name in sorted(backbones, key=str)),
        *map(plan.folder.system_smoke, whole),
    ]


def _per_fold_files(plan: Plan, name: str, split: Split) -> Iterator[Path]:
    """Unless these are asked for, Snakemake does not miss a deleted fold."""
    folder, system = plan.folder, plan.lineup.systems[name]
    yield from (job.output for job in plan.prediction_jobs(name, split))
    for fold in plan.folds if system.entry.per_fold else []:
        yield folder.fold(fold)
        if system.is_trained:
            yield folder.training_record(name, fold)
            yield from (
                folder.adapter_files(name, fold)
                if system.entry.kind == "qlora"
                else [folder.model(name, fold)]
            )
