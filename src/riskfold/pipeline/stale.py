"""Moves aside what users would publish, once it no longer fits the study.

A run that fails, or that asks for only some targets, would otherwise leave old numbers beside new ones.
"""

import sys
from itertools import product

from riskfold.core import storage
from riskfold.pipeline.plan import Plan
from riskfold.report.formats import FORMATS
from riskfold.report.tables import table_names


def retire_stale_results(plan: Plan) -> None:
    folder, stale = plan.folder, []
    if not _submission_is_current(plan):
        stale.append(folder.submission)
    if not plan.metrics_job().is_done():
        stale.append(folder.metrics)
    if not plan.tables_job().is_done():
        names = table_names(plan.codebook.tasks, final=True)
        stale += [folder.table(name, extension) for name, extension in product(names, FORMATS)]
    present = [path for path in stale if path.exists()]
    for path in present:
        target = folder.stale / path.relative_to(folder.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    if present:
        print(f"Results that no longer fit the study were moved to {folder.stale}", file=sys.stderr)


def _submission_is_current(plan: Plan) -> bool:
    if plan.study.unlabelled:
        return plan.submission_job().is_done()
    return storage.read_record(plan.folder.thresholds).get("system") == plan.final_digest()
