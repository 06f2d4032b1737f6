# The plan, and every use of Snakemake attributes that are not public (see docs/reruns.md).

import os
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

from riskfold.systems.hosted_client import api_key
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.schema import read_yaml
from riskfold.core.storage import canonical_json
from riskfold.plan.attempts import claim, is_running, require_claim
from riskfold.plan.models import fetch_models
from riskfold.plan.plan import PLAN_VARIABLE
from riskfold.plan.prepare import prepare
from riskfold.plan.resources import Site
from riskfold.run.stale import retire_stale_results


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
if workflow.output_settings.dryrun:
    prepared.audit()

# Without SLURM, every job would take this machine's first GPU.
if "local_gpu" not in workflow.global_resources:
    workflow.register_resource("local_gpu", 1)


resource_scopes:
    local_gpu="local",


# Rules find `riskfold` even if its environment was not activated.
search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
os.environ.update({"PATH": search_path, PLAN_VARIABLE: str(plan.path.absolute())})


def settings_of(job_of):
    """A job's settings as one param. Snakemake sees every change in a string, but not in an object."""
    return lambda wildcards: canonical_json(job_of(wildcards).settings)


def force_if_stale(job_of):
    """An input of no files, which reruns a job whose stored digest is stale, with or without .snakemake/."""

    def check(wildcards):
        with refusals():
            job = job_of(wildcards)
            # Here, because a cluster job goes on to delete its outputs.
            require_claim(plan.folder, job)
            workflow.dag.forcefiles.update(map(str, job.stale_outputs()))
        return []

    return check


def read_site():
    defaults = workflow.resource_settings.default_resources
    pairs = (text.split("=", 1) for text in (defaults.args if defaults else []))
    with refusals():
        return Site.parse({key: value.strip("'\"") for key, value in pairs if value != "None"}, "The profile")


def start_run():
    """Freezes settings and data for the jobs, and fetches the models that they need."""
    planned = list(workflow.dag.needrun_jobs())
    on_gpu = [job for job in planned if job.rule.name in GPU_JOBS]
    backbones = {backbone_name(job.wildcards) for job in on_gpu}
    with refusals():
        if on_gpu and workflow.non_local_exec and " " in sys.executable:
            raise Refusal(f"Snakemake cannot start cluster jobs from a path with a space: {sys.executable}")
        ours = [SYSTEM_JOBS[job.rule.name](job.wildcards) for job in planned if job.rule.name in SYSTEM_JOBS]
        refuse_if_any(
            "Jobs of an earlier run are still running. Wait for them, or cancel them",
            [job.name for job in ours if is_running(plan.folder, job)],
        )
        for host in {
            plan.study.systems[job.wildcards.system].host for job in planned if job.rule.name == "hosted"
        }:
            api_key(host, plan.study.hosts[host])
        prepared.store()
        fetch_models(
            plan, plan.lineup.backbones if any(job.rule.name == "fetch" for job in planned) else backbones
        )
    retire_stale_results(plan)
    for job in on_gpu:
        # If this process dies, a job that finishes without it must not be judged by its former params.
        workflow.persistence.cleanup(job)
    claim(plan.folder, ours)
    # Jobs on a cluster parse the workflow again: from the plan, not from files that may be edited meanwhile.
    workflow.config_settings.configfiles = [plan.path.absolute()]
