"""States that the real SLURM of the tests cannot show: it has no accounting, and forgets no job."""

import asyncio
import errno
import os
import tomllib
from types import SimpleNamespace

import pytest
from studies import REPOSITORY

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.run.snakemake import slurm_plugin, slurm_watch
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job


class Executor:
    """Like the plugin's, to which every job looks active."""

    __module__ = slurm_watch.PLUGIN
    outcome = "active"

    async def check_active_jobs(self, submissions):
        for submission in submissions:
            yield submission

    def run_job(self, job):
        self.outcome = "submitted again"

    def report_job_error(self, submission, msg=None):
        self.outcome = "failed"

    def report_job_success(self, submission):
        self.outcome = "succeeded"


def still_active(executor, *submissions):
    async def look():
        return [one async for one in executor.check_active_jobs(list(submissions))]

    return asyncio.run(look())


class Planned:
    """As Snakemake's job."""

    name, resources, restart_times, _attempt = "train", {}, 20, 1


@pytest.mark.parametrize(
    ("squeue", "is_done", "outcome"),
    [
        ("echo '7|PREEMPTED'", False, "failed"),
        ("echo '7|PREEMPTED'", True, "succeeded"),
        ("echo '7|PENDING'", False, "active"),
        ("test -e $0.seen && echo '7|PENDING' || echo '7|PREEMPTED'; touch $0.seen", False, "active"),
        ("echo '8|RUNNING'", False, "failed"),
        ("true", True, "succeeded"),
        ("exit 1", False, "active"),
        ("test $SQUEUE_PARTITION || echo '7|RUNNING'", False, "active"),
    ],
)
def test_a_job_ends_only_when_squeue_says_so_twice(tmp_path, monkeypatch, squeue, is_done, outcome):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    monkeypatch.setattr(slurm_watch, "SECOND_LOOK_SECONDS", 0)
    executor, job = Executor(), Job({}, tmp_path / "out.json", name="train/s/fold0")
    if is_done:
        storage.write_record(job.output, job.digest, run=os.environ.get("RISKFOLD_RUN"))
    slurm_watch.watch_slurm_jobs(executor, ResultsFolder(tmp_path), {(planned := Planned()): job})
    assert bool(still_active(executor, SimpleNamespace(external_jobid="7", job=planned))) == (
        outcome == "active"
    )
    assert executor.outcome == outcome


POLICY = (
    "Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or "
    "time limits)"
)


@pytest.mark.parametrize(
    ("error", "waits"),
    [
        (f"AssocMaxSubmitJobLimit\nsbatch: error: {POLICY}", 50),
        (f"QOSMaxSubmitJobPerUserLimit\nsbatch: error: {POLICY}", 50),
        ("Batch job submission failed: Unable to contact slurm controller (connect failure)", 50),
        ("Batch job submission failed: Socket timed out on send/recv operation", 50),
        (f"QOSMaxWallDurationPerJobLimit\nsbatch: error: {POLICY}", 0),
        ("Batch job submission failed: Invalid account or account/partition combination specified", 0),
        ("Batch job submission failed: Requested node configuration is not available", 0),
        (f"AssocMaxSubmitJobLimit\nsbatch: error: {POLICY}", slurm_watch.MAX_UNKNOWN_REJECTIONS - 1),
        ("Our site says no.", slurm_watch.MAX_UNKNOWN_REJECTIONS - 1),
    ],
)
def test_a_rejected_job_waits_only_if_that_can_help(tmp_path, monkeypatch, capsys, error, waits):
    # The user has other jobs in the queue, unless the site has barred the account.
    monkeypatch.setattr(slurm_watch, "_users_jobs", lambda *_: {"7": "RUNNING"} if waits == 50 else {})
    executor, planned, job = Executor(), Planned(), Job({}, tmp_path / "out.json", name="train/s/fold0")
    slurm_watch.watch_slurm_jobs(executor, ResultsFolder(tmp_path), {planned: job})
    message = (
        f"SLURM sbatch failed. The error message was 'sbatch: error: {error}'.\n    sbatch call: --invalid"
    )
    outcomes = []
    while len(outcomes) < 50 and "failed" not in outcomes:
        assert planned._attempt == 1
        executor.report_job_error(SimpleNamespace(external_jobid=None, job=planned), message)
        still_active(executor)
        outcomes.append(executor.outcome)
    assert outcomes.count("submitted again") == waits
    assert (planned._attempt > planned.restart_times) == (waits < 50)
    assert capsys.readouterr().err.count(error.split()[0]) == 1 + (0 < waits < 50)


def test_a_job_that_fails_on_a_disk_that_stays_full_is_given_up(tmp_path, monkeypatch, capsys):
    def no_room(_):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    executor, planned, job = Executor(), Planned(), Job({}, tmp_path / "out.json", name="train/s/fold0")
    slurm_watch.watch_slurm_jobs(executor, ResultsFolder(tmp_path), {planned: job})
    executor.report_job_error(SimpleNamespace(external_jobid="7", job=planned))
    assert planned._attempt == 1
    monkeypatch.setattr(storage, "flush", no_room)
    executor.report_job_error(SimpleNamespace(external_jobid="8", job=planned))
    assert planned._attempt > planned.restart_times
    assert "not tried again in this run: the disk is full" in capsys.readouterr().err


def test_the_tried_versions_are_the_pinned_ones_and_others_are_refused(monkeypatch):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert {f"{name}=={tried}" for name, tried in slurm_plugin.TRIED_VERSIONS.items()} <= {
        *project["dependencies"]
    }
    slurm_plugin.require_tried_versions()
    monkeypatch.setattr(slurm_plugin, "version", lambda name: "9.0")
    with pytest.raises(Refusal, match=r"slurm 9.0.*pip install snakemake-executor-plugin-slurm==2"):
        slurm_plugin.require_tried_versions()
