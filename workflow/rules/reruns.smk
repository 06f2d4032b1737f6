# The plan, and every use of Snakemake attributes that are not public (see docs/reruns.md).

import os
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml
from riskfold.core.storage import canonical_json
from riskfold.pipeline.models import fetch_models
from riskfold.pipeline.plan import PLAN_VARIABLE
from riskfold.pipeline.prepare import prepare


@contextmanager
def refusals():
    try:
        yield
    except Refusal as refusal:
        print(f"riskfold: {refusal}", file=sys.stderr)
        sys.exit(2)


with refusals():
    # Snakemake keeps the last of two equal keys without a word.
    for config_path in workflow.configfiles:
        read_yaml(Path(config_path))
    really_runs = workflow.dag_settings is not None and not workflow.output_settings.dryrun
    prepared = prepare(config, may_download=really_runs)
plan = prepared.plan

# Rules find `riskfold` even if its environment was not activated.
search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
os.environ.update({"PATH": search_path, PLAN_VARIABLE: str(plan.path.absolute())})


def settings_of(job_of):
    """A rule's one param. Snakemake sees every change in a string, but not in an object."""
    return lambda wildcards: canonical_json(job_of(wildcards).settings)


def force_if_stale(job_of):
    """An input of no files, which reruns a job whose stored digest is stale, with or without .snakemake/."""

    def check(wildcards):
        with refusals():
            workflow.dag.forcefiles.update(map(str, job_of(wildcards).stale_outputs()))
        return []

    return check


def start_run():
    """Freezes settings and data for the jobs, and fetches the models that they need."""
    gpu_jobs = [job for job in workflow.dag.needrun_jobs() if job.rule.name in ("train", "score")]
    with refusals():
        prepared.store()
        fetch_models(plan, {job.wildcards.system for job in gpu_jobs})
    # Jobs on a cluster parse the workflow again: from the plan, not from files that may be edited meanwhile.
    workflow.config_settings.configfiles = [plan.path.absolute()]
