"""Results that users would publish are moved aside once they no longer fit the study.

A run that fails, or that asks for only some targets, would otherwise leave old numbers beside new ones.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from riskfold.core import storage
from riskfold.plan.faithfulness import faithfulness_job, faithfulness_problems
from riskfold.plan.plan import Plan
from riskfold.plan.targets import any_report_files, any_table_files, faithfulness_files, keeps_frozen_cutoffs
from riskfold.store.edits import edited, retire
from riskfold.store.job import Job
from riskfold.store.store import Store


def retire_stale_results(plan: Plan, about_to_run: Iterable[Job] = (), store: Store | None = None) -> None:
    rerun = {job.output for job in about_to_run}
    retire(plan.folder, list(_stale_files(plan, store or Store(plan.folder), rerun)))
    # Users read these directly, and they take seconds to make again.
    for job in plan.pool_jobs() if rerun else []:
        if job.upstream & rerun:
            job.output.unlink(missing_ok=True)


def _stale_files(plan: Plan, store: Store, rerun: set[Path]) -> Iterator[Path]:
    folder = plan.folder
    # A list with verdicts in it stays in place until the target `errors` has another.
    labels = [] if edited(folder, [folder.doubtful_labels]) else [folder.doubtful_labels]
    published = [
        (plan.metrics_job(), [folder.metrics]),
        (plan.tables_job(), any_table_files(plan)),
        (plan.report_job(), any_report_files(plan)),
        (plan.errors_job(), [folder.errors_page, *labels]),
    ]
    if any(faithfulness_problems(plan)):
        yield from faithfulness_files(plan)
    else:
        published.append((faithfulness_job(plan), faithfulness_files(plan)))

    # A run that leaves out the unlabelled posts keeps what the same final system made of them.
    if plan.study.unlabelled:
        published.append((plan.submission_job(), [folder.submission]))
    elif storage.read_record(folder.thresholds).get("system") != plan.final_digest():
        yield folder.submission
    predictor = plan.predictor_job()
    if not keeps_frozen_cutoffs(plan):
        published.append((predictor, [folder.predictor]))
    elif store.has_other_inputs(predictor) or predictor.upstream & rerun:
        yield folder.predictor

    for job, files in published:
        if not store.stays_done(job, rerun):
            yield from files
