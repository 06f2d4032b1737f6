"""The versions of Snakemake's SLURM plugins that riskfold can run under, and the variables that they drop."""

import os
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

from riskfold.core.errors import Refusal

PLUGIN, JOB_STEP_PLUGIN = "snakemake_executor_plugin_slurm", "snakemake_executor_plugin_slurm_jobstep"
# This module and slurm_watch.py rely on how these versions work inside. pyproject.toml pins the same.
TRIED_VERSIONS = {
    "snakemake-executor-plugin-slurm": "2.8.0",
    "snakemake-executor-plugin-slurm-jobstep": "0.6.1",
}
# Without these, SLURM's commands cannot find a cluster whose config is not in the usual place.
CONFIG_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")


def require_tried_versions() -> None:
    if untried := [
        f"{name} {version(name)}" for name, tried in TRIED_VERSIONS.items() if version(name) != tried
    ]:
        pins = " ".join(f"{name}=={tried}" for name, tried in TRIED_VERSIONS.items())
        raise Refusal(
            f"riskfold has not been tried with {' and '.join(untried)}, and could lose track of jobs. "
            f"Run: pip install {pins}"
        )


def leave_own_allocation() -> None:
    """Drop the variables of Snakemake's own job. The plugin would delete all of SLURM's."""
    if "SLURM_JOB_ID" in os.environ:
        for name in [name for name in os.environ if name.startswith("SLURM_")]:
            if name not in CONFIG_VARIABLES:
                del os.environ[name]


def keep_config_for_job_step() -> None:
    """Pass SLURM's config on inside a job. The job-step plugin calls `srun` without it."""
    config = {name: os.environ[name] for name in CONFIG_VARIABLES if name in os.environ}

    def start(command: str, *, env: dict[str, str], **options: Any) -> subprocess.Popen[Any]:
        return subprocess.Popen(command, env=env | config, **options)

    if plugin := sys.modules.get(JOB_STEP_PLUGIN):
        vars(plugin)["subprocess"] = SimpleNamespace(**vars(subprocess) | {"Popen": start})
