"""The plans that any release has stored in a results folder are read here, without the study's config."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.plan.plan import Plan
from riskfold.store.folder import PLAN_KEY, ResultsFolder
from riskfold.store.migrations.migrate import plan_files
from riskfold.store.migrations.v0_1.plans import upgrade_digests
from riskfold.study.releases import with_released_defaults


def plan_of_release(keys: dict[str, Any], release: str, source: str) -> Plan:
    upgraded = {
        "study": with_released_defaults(keys["study"], release),
        "data": upgrade_digests(keys["data"]),
    }
    return Plan.parse(keys | upgraded | {"release": release}, source)


def release_notes(plan: Plan) -> list[str]:
    """Return what a reader of an earlier release's results must know."""
    if plan.release == __version__:
        return []
    return [
        f"riskfold {plan.release} made these results. Run the workflow again to get its later corrections."
    ]


def stored_plans(folder: ResultsFolder) -> Iterator[Plan]:
    """Yield the plans that can be read, the latest first. The folder may have been moved."""
    for path, release, stored in plan_files(folder):
        with suppress(KeyError, Refusal):
            stored[PLAN_KEY]["study"]["results"] = str(folder.root.absolute())
            yield plan_of_release(stored[PLAN_KEY], release, str(path))


def finished_plan(results: Path) -> Plan:
    """Find the latest stored plan that `metrics.parquet` was made from.

    Plans that differ in their test sets give the same scores there. Of these, the report's is taken.
    """
    folder = ResultsFolder(results)
    if not (made_from := storage.read_record(folder.metrics).get("digest")):
        if (latest := next(stored_plans(folder), None)) and not latest.study.has_labels:
            raise Refusal(f"The study in {results} has no labelled posts, and so no scores.")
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
