"""States that the real SLURM of the tests cannot show: it has no accounting, and forgets no job."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from riskfold.core import storage
from riskfold.plan.folder import ResultsFolder
from riskfold.plan.job import Job
from riskfold.run import slurm_watch


class Executor:
    """Like the plugin's, to which every job looks active."""

    __module__ = slurm_watch.PLUGIN
    run_uuid = "run"
    outcome = "active"

    async def check_active_jobs(self, submissions):
        for submission in submissions:
            yield submission

    def report_job_error(self, submission, msg=None):
        self.outcome = "failed"

    def report_job_success(self, submission):
        self.outcome = "succeeded"


def watch(executor, root, jobs):
    workflow = SimpleNamespace(scheduler=SimpleNamespace(_executor=executor))
    slurm_watch.watch_slurm_jobs(workflow, ResultsFolder(root), jobs)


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
    watch(executor, tmp_path, {"planned": job})

    async def still_active():
        submission = SimpleNamespace(external_jobid="7", job="planned")
        return [one async for one in executor.check_active_jobs([submission])]

    assert bool(asyncio.run(still_active())) == (outcome == "active")
    assert executor.outcome == outcome


def test_an_unknown_plugin_is_left_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.delattr(Executor, "run_uuid")
    watch(executor := Executor(), tmp_path, {})
    assert not vars(executor)
    assert "is unknown" in capsys.readouterr().err
