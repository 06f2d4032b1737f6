"""What the terminal shows of runs that are too large or too long for a test to make."""

import logging
import subprocess
import time

import pytest

from riskfold.llm import progress as job_progress
from riskfold.run.job_words import JobWords
from riskfold.run.snakemake.failures import cause_of_failure
from riskfold.run.snakemake.progress import Attempt, Progress


@pytest.fixture
def clock(monkeypatch):
    seconds = [0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    return seconds


def start(progress, job, log):
    progress.running[job] = Attempt(JobWords("training", "Trained", f"system {job}"), str(log))


def test_thousands_of_jobs_with_warnings_and_failures_take_few_lines(tmp_path, capsys, clock):
    progress = Progress(3000, lists_jobs=True, shows_warnings=True)
    for job in range(3000):
        start(progress, job, log := tmp_path / f"{job}.log")
        progress.submitted(job, str(9000 + job), "slurm.log")
        log.write_text(f"12:00:00 Warning: {job} posts have no answer\n")
        if job % 3:
            progress.finished(job)
        else:
            progress.failed(job, "A rare cause." if job == 2997 else "A common cause.")
    text, recalled = capsys.readouterr().err, "\n".join(progress.recall_failures())
    assert len(text.splitlines()) < 100
    assert "Submitted SLURM job 9000: training system 0" in text and "More warnings of this kind" in text
    assert "A rare cause." in text and "A rare cause." in recalled
    assert "1,000 of 3,000 jobs failed" in recalled and "and 996 more" in recalled


def test_a_long_job_shows_its_progress_ever_more_rarely(tmp_path, capsys, caplog, clock):
    progress = Progress(2, lists_jobs=True, shows_warnings=True)
    (tmp_path / "queued.log").write_text("12:00:00 Warning: of an earlier run\n")
    start(progress, 0, tmp_path / "running.log")
    start(progress, 1, tmp_path / "queued.log")
    progress.submitted(1, "7", "slurm.log")
    with caplog.at_level(logging.INFO, "riskfold"):
        job_progress.Progress("step", 61).update(20)
    (tmp_path / "running.log").write_text(f"12:00:00 {caplog.messages[0]}\n12:00:01 a library's line\n")
    for clock[0] in range(3600):
        progress.end_silence()
    _, *lines = capsys.readouterr().err.splitlines()
    assert 10 < len(lines) < 30
    assert {line[6:] for line in lines} == {
        "Still training system 0 (step 20/61, 0:00:00 left). Waiting for SLURM to start 1 job(s)."
    }


def test_a_job_that_succeeds_when_it_is_tried_again_is_not_recalled(tmp_path):
    progress = Progress(1, lists_jobs=True, shows_warnings=True)
    start(progress, 0, tmp_path / "job.log")
    progress.failed(0, "Preempted.")
    assert progress.has_failures
    start(progress, 0, tmp_path / "job.log")
    progress.finished(0)
    assert not progress.has_failures


SURVIVED = (
    "12:00:00 Warning: on the fast paths:\nTraceback (most recent call last):\n  a\nOld: x\n12:00:01 on\n"
)
FAILED = "SLURM-job '7' failed, SLURM status is: '{}'. "


@pytest.mark.parametrize(
    ("state", "log", "slurm_log", "cause"),
    [
        ("OUT_OF_MEMORY", "", "", "ran out of memory. Raise memory_gb"),
        ("FAILED", "", "slurmstepd: error: Detected 1 oom_kill event", "ran out of memory"),
        ("FAILED", "", str(subprocess.CalledProcessError(128 + 11, "riskfold job train")), "SIGSEGV"),
        ("FAILED", SURVIVED + "a post that a library printed", "srun: error: exit code 5", "exit code 5"),
        ("FAILED", f"{SURVIVED}Traceback (most recent call last):\n  b\nNew: y\nz\n", "", "New: y\nz"),
        ("FAILED", "", "riskfold: A later run has taken over.\nother lines", "A later run has taken over."),
        ("FAILED", "riskfold: first\n" + "\n".join(map(str, range(999))), "", "960 more lines"),
    ],
)
def test_a_cluster_jobs_cause_comes_from_slurm_or_from_its_last_error(state, log, slurm_log, cause):
    found = cause_of_failure(log, FAILED.format(state), slurm_log)
    assert cause in found and "Old" not in found and "a post" not in found
