"""Every reach into Snakemake's SLURM plugin.

Left alone, it waits for ever for a job that preemption cancelled or that SLURM has forgotten, and it queues
the retries of a job that riskfold has given up.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

from riskfold.plan.folder import ResultsFolder
from riskfold.plan.job import Job
from riskfold.run.attempts import RUN_VARIABLE, reason_to_give_up

PLUGIN = "snakemake_executor_plugin_slurm"
NEEDED = ("check_active_jobs", "report_job_error", "report_job_success", "run_uuid")
PREEMPTED, FORGOTTEN = "PREEMPTED", "no longer listed"
# A job counts as ended only if it still looks so this much later: SLURM may be about to requeue it.
SECOND_LOOK_SECONDS = 5
SQUEUE_SECONDS = 60

# The plugin's: `external_jobid` is SLURM's id, and `job` is Snakemake's job.
Submission = Any


def watch_slurm_jobs(workflow: Any, folder: ResultsFolder, jobs: Mapping[Any, Job]) -> None:
    """`jobs` gives riskfold's job for each of Snakemake's. With another executor, nothing changes."""
    executor = getattr(workflow.scheduler, "_executor", None)
    if type(executor).__module__ != PLUGIN:
        return
    if all(hasattr(executor, name) for name in NEEDED):
        _Watch(executor, folder, jobs).install()
    else:
        _say(f"This version of {PLUGIN} is unknown. If SLURM cancels a preempted job, restart Snakemake.")


class _Watch:
    """Stands in for two methods of the plugin's executor, and calls them."""

    def __init__(self, executor: Any, folder: ResultsFolder, jobs: Mapping[Any, Job]) -> None:
        self._executor, self._folder, self._jobs = executor, folder, jobs
        self._plugin_check, self._plugin_report = executor.check_active_jobs, executor.report_job_error

    def install(self) -> None:
        self._executor.check_active_jobs = self._check_active_jobs
        self._executor.report_job_error = self._report_job_error

    async def _check_active_jobs(self, submissions: list[Submission]) -> AsyncIterator[Submission]:
        active = [submission async for submission in self._plugin_check(submissions)]
        if ended := self._ended(active):
            await asyncio.sleep(SECOND_LOOK_SECONDS)
            ended = self._ended([submission for submission in active if submission.external_jobid in ended])
        for submission in active:
            if not (state := ended.get(submission.external_jobid)):
                yield submission
            elif self._has_finished(submission.job):
                # Snakemake deletes the outputs of a job that failed.
                self._executor.report_job_success(submission)
            else:
                message = f"SLURM-job '{submission.external_jobid}' did not finish, and is {state}. "
                self._report_job_error(submission, message, preempted=state == PREEMPTED)

    def _ended(self, submissions: list[Submission]) -> dict[str, str]:
        """By squeue, whatever the plugin polls: sacct can say PREEMPTED of a job that is requeued."""
        if not submissions:
            return {}
        command = ["squeue", "--all", "--array", "--states=all", "--noheader", "--format=%i|%T"]
        command.append(f"--name={self._executor.run_uuid}")
        if getattr(self._executor, "_submitted_job_clusters", None):
            command.append("--clusters=all")
        # A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        try:
            listing = subprocess.check_output(
                command, env=variables, text=True, stderr=subprocess.DEVNULL, timeout=SQUEUE_SECONDS
            )
        except (OSError, subprocess.SubprocessError):
            return {}
        listed = dict(line.strip().split("|", 1) for line in listing.splitlines() if "|" in line)
        states = {one.external_jobid: listed.get(one.external_jobid, FORGOTTEN) for one in submissions}
        return {job_id: state for job_id, state in states.items() if state in (PREEMPTED, FORGOTTEN)}

    def _has_finished(self, planned: Any) -> bool:
        if job := self._jobs.get(planned):
            # One that never began leaves the result that it was to replace.
            return job.is_done() and job.result.record.get("run") == os.environ.get(RUN_VARIABLE)
        return all(Path(output).exists() for output in planned.output)

    def _report_job_error(
        self, submission: Submission, msg: str | None = None, preempted: bool = False, **details: Any
    ) -> None:
        planned = submission.job
        if (job := self._jobs.get(planned)) and (reason := self._reason_to_give_up(job, preempted)):
            _say(f"{job.name} is not tried again in this run: {reason}")
            # Not `attempt`: setting that would change the resources that Snakemake is about to give back.
            planned._attempt = planned.restart_times + 1
        self._plugin_report(submission, msg, **details)

    def _reason_to_give_up(self, job: Job, preempted: bool) -> str | None:
        try:
            return reason_to_give_up(self._folder, job, preempted)
        except OSError:
            # An error here, as from a full disk, would end the whole run. The next attempt decides instead.
            return None


def _say(message: str) -> None:
    print(f"riskfold: {message}", file=sys.stderr)
