"""The files that a run asks for."""

from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.predictions import Split
from riskfold.plan.plan import Plan
from riskfold.report import catalogue
from riskfold.report.figures.plots import FIGURE_FORMATS
from riskfold.report.render.for_paper import PAPER_FILES
from riskfold.report.render.formats import FORMATS
from riskfold.store.folder import ResultsFolder


def table_paths(folder: ResultsFolder, names: Iterable[str]) -> list[Path]:
    return [folder.table(name, extension) for name, extension in product(names, FORMATS)]


def table_files(plan: Plan) -> list[Path]:
    return table_paths(plan.folder, catalogue.heldout_tables(plan))


def any_table_files(plan: Plan) -> list[Path]:
    """List every file that the tables' job can write, whatever the config is or was."""
    return table_paths(plan.folder, catalogue.any_heldout_tables(plan.codebook))


def report_outputs(plan: Plan) -> list[Path]:
    tables, figures = catalogue.further_tables(plan), catalogue.figures_of(plan)
    return [
        *_report_files(plan.folder, tables, figures, bool(plan.study.test_sets)),
        plan.folder.report_record,
    ]


def any_report_files(plan: Plan) -> list[Path]:
    """List every file that the report's job can write, whatever the config is or was."""
    tables, figures = catalogue.any_further_tables(plan.codebook), catalogue.any_figures(plan.codebook)
    return _report_files(plan.folder, tables, figures, has_tests=True)


def _report_files(
    folder: ResultsFolder, tables: Iterable[str], figures: Iterable[str], has_tests: bool
) -> list[Path]:
    return [
        *(folder.report, folder.model_card, folder.macros),
        *map(folder.for_paper, PAPER_FILES),
        *([folder.test_metrics, folder.test_metrics_alone] if has_tests else []),
        *table_paths(folder, tables),
        *(folder.figure(name, extension) for name, extension in product(figures, FIGURE_FORMATS)),
    ]


def faithfulness_files(plan: Plan) -> list[Path]:
    return table_paths(plan.folder, [catalogue.FAITHFULNESS])


def keeps_frozen_cutoffs(plan: Plan) -> bool:
    """Return whether the predictor has cutoffs from unlabelled posts that this run leaves out."""
    stored = storage.read_record(plan.folder.predictor)
    if plan.study.unlabelled or not stored.get("has_unlabelled"):
        return False
    return bool(stored["system"] == plan.final_digest())


def default_targets(plan: Plan) -> list[Path]:
    folder = plan.folder
    readings = [job.output for _, job in plan.batches_by_digest.values()]
    if not plan.study.has_labels:
        return [folder.predictor, *readings, *(job.output for job in plan.new_post_tables())]
    targets = [folder.metrics, folder.tables_record, *table_files(plan), *report_outputs(plan)]
    if plan.study.final and not keeps_frozen_cutoffs(plan):
        targets.append(folder.predictor)
    targets += [job.output for job in plan.heldout_tables()]
    if plan.study.unlabelled:
        targets += final_targets(plan)
    for system in plan.lineup.systems:
        for split in plan.splits(system):
            targets += _per_fold_files(plan, system, split)
    return targets + readings


def final_targets(plan: Plan) -> list[Path]:
    if not plan.study.unlabelled:
        raise Refusal("unlabelled: the target `final` makes the submission, so it needs unlabelled posts.")
    if not plan.study.has_labels:
        raise Refusal("labelled: a submission needs labelled posts. Rank these with `riskfold predict`.")
    targets = [plan.folder.submission, plan.folder.thresholds]
    for system in plan.lineup.systems:
        if "unlabelled" in plan.splits(system):
            targets += _per_fold_files(plan, system, "unlabelled")
    return targets


def smoke_targets(plan: Plan) -> list[Path]:
    """List a smoke test for every system, except the hosted and the imported ones."""
    targets, covered = [], set()
    for backbone in sorted(plan.lineup.backbones):
        if systems := plan.frozen_backbone_systems(backbone):
            targets.append(plan.folder.smoke(backbone))
            covered |= {system.name for system in systems}
    for name, system in plan.lineup.systems.items():
        if name not in covered and system.host is None and system.traits.answers_new_posts:
            targets.append(plan.folder.system_smoke(name))
    return targets


def _per_fold_files(plan: Plan, name: str, split: Split) -> Iterator[Path]:
    """Yield each fold's files. Unless they are targets, Snakemake does not miss a deleted fold."""
    folder, traits = plan.folder, plan.lineup.systems[name].traits
    yield from (job.output for job in plan.prediction_jobs(name, split))
    if not traits.per_fold:
        return
    for fold in plan.learning_folds(name) if split == "heldout" else plan.folds_of(name, split):
        yield folder.fold(fold)
        if traits.stores:
            yield folder.training_record(name, fold)
            yield from (
                folder.adapter_files(name, fold) if traits.stores == "adapter" else [folder.model(name, fold)]
            )
