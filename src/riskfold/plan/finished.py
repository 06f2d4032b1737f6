"""The plan behind the scores in a results folder, found without the study's config or data."""

from pathlib import Path

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.plan.plan import Plan
from riskfold.plan.upgrade import stored_plans
from riskfold.store.folder import ResultsFolder


def finished_plan(results: Path) -> Plan:
    """The latest stored plan that `metrics.parquet` was made from. The folder may have been moved.

    Plans that differ in their test sets give the same scores there. Of these, the report's is taken.
    """
    folder = ResultsFolder(results)
    if not (made_from := storage.read_record(folder.metrics).get("digest")):
        raise Refusal(
            f"{folder.metrics} is missing or damaged. Give a study's results folder, after running "
            "snakemake to its end."
        )
    reported, plans = storage.read_record(folder.report_record).get("digest"), []
    for plan in stored_plans(folder):
        if plan.metrics_job().digest == made_from:
            if plan.report_job().digest == reported:
                return plan
            plans.append(plan)
    if plans:
        return plans[0]
    raise Refusal(
        f"The scores in {results} are partial, or another version of riskfold made them, or "
        f"{folder.plans} is not whole. {storage.REMEDY}"
    )
