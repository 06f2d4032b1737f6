"""Moves aside what users would publish, once it no longer fits the study.

A run that fails, or that asks for only some targets, would otherwise leave old numbers beside new ones.
"""

import sys
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.core.predictions import REFERENCE, Split
from riskfold.plan.faithfulness import has_current_faithfulness
from riskfold.plan.plan import Plan
from riskfold.plan.targets import faithfulness_files
from riskfold.report import catalogue
from riskfold.report.figures.plots import FIGURE_FORMATS
from riskfold.report.for_paper import PAPER_FILES
from riskfold.report.render.formats import FORMATS
from riskfold.store.edits import edited, for_people, keep_edits
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job


def retire_stale_results(plan: Plan, about_to_run: Iterable[Job] = ()) -> None:
    folder, stale = plan.folder, []
    for job, record, result in (
        (plan.submission_job, folder.thresholds, folder.submission),
        (plan.predictor_job, folder.predictor, folder.predictor),
    ):
        # A run that leaves out the unlabelled posts keeps what was made from them.
        same_system = storage.read_record(record).get("system") == plan.final_digest()
        if not (job().is_done() if plan.study.unlabelled else same_system):
            stale.append(result)
    if not plan.metrics_job().is_done():
        stale.append(folder.metrics)
    if not plan.tables_job().is_done():
        stale += _table_files(folder, catalogue.any_heldout_tables(plan.codebook))
    if not plan.report_job().is_done():
        stale += report_files(plan)
    if not plan.errors_job().is_done():
        stale += _errors_files(folder)
    if not has_current_faithfulness(plan, about_to_run):
        stale += faithfulness_files(plan)
    retire(folder, stale)


def retire_results_of(plan: Plan, due: Sequence[Job], put_back: Sequence[Job]) -> None:
    """Removes what was computed from these jobs' paths. Its digest would fit their new results too."""
    trained, outputs = {job.output for job in due}, {job.output for job in [*due, *put_back]}
    if not outputs:
        return

    def reads_any(jobs: Iterable[Job]) -> bool:
        return any(job.output in outputs or (job.training and job.training.output in trained) for job in jobs)

    splits: list[Split] = ["heldout", *plan.new_splits, *([REFERENCE] if plan.data.reference else [])]
    # An ensemble comes after its members.
    for name, tasks in plan.lineup.tasks_of.items():
        for split, task in product(splits, tasks):
            if reads_any(plan.pool_inputs(name, split, task)):
                outputs.add(pooled := plan.folder.pooled(name, split, task))
                pooled.unlink(missing_ok=True)
    folder, stale = plan.folder, []
    if reads_any(plan.heldout_tables()):
        stale += [folder.metrics, *_errors_files(folder)]
        stale += _table_files(folder, catalogue.any_heldout_tables(plan.codebook))
    if reads_any(plan.heldout_tables() + plan.new_post_tables()):
        stale += report_files(plan)
    if reads_any(plan.predictor_inputs()):
        stale.append(folder.predictor)
    if plan.study.unlabelled and reads_any(plan.submission_tables()):
        stale.append(folder.submission)
    retire(folder, stale)


def _errors_files(folder: ResultsFolder) -> list[Path]:
    """A list with verdicts in it stays in place until the target `errors` has another."""
    labels = [folder.doubtful_labels]
    return [folder.errors_page, *([] if edited(folder, labels) else labels)]


def _table_files(folder: ResultsFolder, names: Iterable[str]) -> list[Path]:
    return [folder.table(name, extension) for name, extension in product(names, FORMATS)]


def report_files(plan: Plan) -> list[Path]:
    """Every file that the report's job can write, whatever the config is or was."""
    folder, figures = plan.folder, catalogue.any_figures(plan.codebook)
    return [
        *(folder.report, folder.model_card, folder.macros, folder.test_metrics, folder.test_metrics_alone),
        *map(folder.for_paper, PAPER_FILES),
        *_table_files(folder, catalogue.any_further_tables(plan.codebook)),
        *(folder.figure(name, extension) for name, extension in product(figures, FIGURE_FORMATS)),
    ]


def retire(folder: ResultsFolder, paths: Iterable[Path]) -> None:
    targets = {path: folder.stale / path.relative_to(folder.root) for path in paths if path.exists()}
    keep_edits(folder, [*targets, *targets.values()])
    if not (targets := {path: target for path, target in targets.items() if path.exists()}):
        return
    for path, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    # So that an edit in `stale/` can be told too.
    moved = checksums(for_people(folder, targets.values()), folder.stale)
    earlier = storage.read_record(folder.stale_record).get("files", {})
    storage.write_record(folder.stale_record, "stale", files=earlier | moved)
    print(f"Results that no longer fit the study were moved to {folder.stale}", file=sys.stderr)
