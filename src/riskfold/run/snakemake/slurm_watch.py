"""What riskfold adds to the executor of Snakemake's SLURM plugin.

Left alone, it waits for ever for a job that preemption cancelled or that SLURM has forgotten, it queues the
retries of a job that riskfold has given up, and it spends a retry on each rejection by `sbatch`.
"""

import asyncio
import os
import subprocess
from collections import Counter, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskfold.core.errors import FULL_DISK_CODES
from riskfold.run.attempts import DISK_FULL, RUN_VARIABLE, reason_to_give_up, record_rejection
from riskfold.run.messages import say
from riskfold.run.snakemake.rejections import Rejection, classify, sbatch_error
from riskfold.run.snakemake.scheduler import forbid_retries
from riskfold.run.snakemake.slurm_plugin import PLUGIN
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job

PREEMPTED, FORGOTTEN = "PREEMPTED", "no longer listed"
# A job counts as ended only if it still looks so this much later: SLURM may be about to requeue it.
SECOND_LOOK_SECONDS = 5
SQUEUE_SECONDS = 60
# The resources by which a job names another cluster.
CLUSTER_KEYS = ("cluster", "clusters", "slurm_cluster")
# A job is given up after so many rejections of an unknown kind, while none of the run's jobs is queued.
MAX_UNKNOWN_REJECTIONS = 8
REJECTION_ADVICE = (
    "Check the backbone's resources, and the profile's partition, account, max_minutes and max_memory_gb."
)

# The plugin's: `external_jobid` is SLURM's id, and `job` is Snakemake's job.
Submission = Any


def watch_slurm_jobs(executor: Any, folder: ResultsFolder, jobs: Mapping[Any, Job]) -> None:
    """Watch a SLURM executor's jobs. `jobs` gives riskfold's job for each of Snakemake's."""
    if type(executor).__module__ == PLUGIN:
        _Watch(executor, folder, jobs).install()


class _Watch:
    """Stands in for two methods that every Snakemake executor has, and calls them."""

    def __init__(self, executor: Any, folder: ResultsFolder, jobs: Mapping[Any, Job]) -> None:
        self._executor, self._folder, self._jobs = executor, folder, jobs
        self._plugin_check, self._plugin_report = executor.check_active_jobs, executor.report_job_error
        # Snakemake's jobs that wait to be submitted again. The plugin's threads add to it.
        self._rejected: deque[Any] = deque()
        self._unknown_rejections: Counter[Any] = Counter()
        self._announced: set[str] = set()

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
        if submissions:
            # The run's own jobs may be what fills a limit.
            self._unknown_rejections.clear()
        # Once for each look at the queue, and as the same attempt, which asks for no more than before.
        for _ in range(len(self._rejected)):
            self._executor.run_job(self._rejected.popleft())

    def _ended(self, submissions: list[Submission]) -> dict[str, str]:
        """Ask squeue which jobs have ended. sacct can say PREEMPTED of a job that is requeued."""
        if not submissions:
            return {}
        if (listed := _users_jobs([submission.job for submission in submissions], "all")) is None:
            return {}
        states = {job.external_jobid: listed.get(job.external_jobid, FORGOTTEN) for job in submissions}
        return {job_id: state for job_id, state in states.items() if state in (PREEMPTED, FORGOTTEN)}

    def _has_finished(self, planned: Any) -> bool:
        if job := self._jobs.get(planned):
            # One that never began leaves the result that it was to replace.
            return job.is_done() and job.result.record.get("run") == os.environ.get(RUN_VARIABLE)
        return all(Path(output).exists() for output in planned.output)

    def _report_job_error(
        self, submission: Submission, msg: str | None = None, preempted: bool = False, **details: Any
    ) -> None:
        planned, job = submission.job, self._jobs.get(submission.job)
        reason = None
        if submission.external_jobid is None:
            if self._waits_after(planned, error := sbatch_error(msg or "")):
                return
            reason = f"SLURM rejected it: {error}. {REJECTION_ADVICE}"
            if job:
                with suppress(OSError):
                    record_rejection(self._folder, job, reason)
        elif job:
            reason = self._reason_to_give_up(job, preempted)
        if reason:
            _say(f"{job.name if job else planned.name} is not tried again in this run: {reason}")
            forbid_retries(planned)
        self._plugin_report(submission, msg, **details)

    def _waits_after(self, planned: Any, error: str) -> bool:
        """Keep a rejected job for another submission, unless that is hopeless."""
        kind = classify(error)
        if kind is Rejection.USERS_LIMIT and _users_jobs([planned], "pending,running,suspended") == {}:
            kind = Rejection.UNKNOWN
        self._unknown_rejections[planned] += kind is Rejection.UNKNOWN
        if kind is Rejection.LASTING or self._unknown_rejections[planned] >= MAX_UNKNOWN_REJECTIONS:
            return False
        if error not in self._announced:
            self._announced.add(error)
            _say(f"SLURM takes no further job for now, so riskfold waits and asks again. It says: {error}")
        self._rejected.append(planned)
        return True

    def _reason_to_give_up(self, job: Job, preempted: bool) -> str | None:
        try:
            return reason_to_give_up(self._folder, job, preempted)
        except OSError as error:
            # Raising would end the whole run. After any other error, the next attempt decides.
            return DISK_FULL if error.errno in FULL_DISK_CODES else None


def _users_jobs(planned: list[Any], states: str) -> dict[str, str] | None:
    """Return the state of each job by its id, on the clusters of these jobs. None if squeue fails."""
    command = ["squeue", "--all", "--array", f"--states={states}", "--noheader", "--format=%i|%T"]
    command.append(f"--user={os.getuid()}")
    if any(job.resources.get(key) for job in planned for key in CLUSTER_KEYS):
        command.append("--clusters=all")
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        listing = subprocess.check_output(
            command, env=variables, text=True, stderr=subprocess.DEVNULL, timeout=SQUEUE_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return dict(line.strip().split("|", 1) for line in listing.splitlines() if "|" in line)


def _say(message: str) -> None:
    say(f"riskfold: {message}")
