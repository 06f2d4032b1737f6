"""Jobs that start as forks, as they do for users, against jobs that start as shell commands."""

import os
import signal
from pathlib import Path

import pandas as pd
import pytest
from studies import StudyFolder, finish, wait_until

WORDS = {"words": {"kind": "tfidf", "mix": "risk"}}
POOLED = "results/tiny/predictions/{}/heldout/risk.parquet"
# Notes each server. Its forks run `fault` before they score a fold.
WATCH = """
import os, signal, sys

def plant_fault():
    from riskfold.run.jobs import systems

    def run_score(plan, name, fold, split, run_score=systems.run_score):
        {fault}
        run_score(plan, name, fold, split)

    systems.run_score = run_score

if "riskfold.cli.fork_server" in sys.orig_argv:
    with open("servers", "a") as file:
        print(os.getpid(), os.environ["OMP_NUM_THREADS"], file=file)
    os.register_at_fork(after_in_child=plant_fault)
"""


def forking(study, fault="pass"):
    return study.preloaded_with(WATCH.format(fault=fault)) | {"RISKFOLD_FORK_JOBS": "1"}


def servers(study):
    return [tuple(map(int, line.split())) for line in (study.root / "servers").read_text().splitlines()]


def has_ended(process_id):
    status = Path(f"/proc/{process_id}/status")
    return not status.exists() or "zombie" in status.read_text()


def words_study(root):
    return StudyFolder.small(root, "no model", backbones={}, grid=[], systems=WORDS, final={})


def test_forks_of_one_server_give_the_same_results(tmp_path, tiny_model):
    (tmp_path / "with space").mkdir()
    study = StudyFolder.small(tmp_path / "with space", tiny_model(), systems=WORDS)
    # A module that the server imports.
    (study.root / "pandas.py").write_text("raise SystemExit('a file of the study was imported')")
    plain, targets = study.copy(tmp_path / "plain"), [POOLED.format(name) for name in ("words", "tiny_all")]
    output = study.snakemake(*targets, environment=forking(study))
    plain.snakemake(*targets)

    assert study.adapters() == plain.adapters() != {}
    for target in targets:
        pd.testing.assert_frame_equal(*(pd.read_parquet(each.root / target) for each in (study, plain)))
    logged = (study.results / "logs/score/words/fold1.heldout.log").read_text()
    assert logged.count("Scoring risk") == 1 and "Scoring risk" not in output
    [(server, threads)] = servers(study)
    assert threads == 1
    wait_until(lambda: has_ended(server), 20)


def test_a_job_or_a_server_that_is_killed_fails_only_that_job(tmp_path):
    study = words_study(tmp_path)
    study.edit("config.yaml", lambda config: config["folds"].update(count=3))
    fault = "for process in [[os.getpid()], [os.getppid(), os.getpid()], []][fold]: os.kill(process, 9)"
    output = study.snakemake(
        "--keep-going", POOLED.format("words"), status=1, environment=forking(study, fault)
    )
    assert study.full_log().count("Error in rule floor") == 2
    assert "The job was killed (SIGKILL)" in output and "2 of 7 jobs failed" in output
    assert [fold["state"] == "done" for fold in study.status().values()] == [False, False, True]


def test_a_jobs_refusal_is_in_its_log_and_on_the_screen(tmp_path):
    study = words_study(tmp_path)
    study.edit("config.yaml", lambda config: config["systems"]["words"].update(min_users=1000))
    output = study.snakemake(POOLED.format("words"), status=1, environment=forking(study))
    log = study.results / "logs/score/words/fold0.heldout.log"
    assert "no word was used by 1000 training users" in log.read_text()
    assert log.read_text().partition("riskfold: ")[2] in output and "Traceback" not in output


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_run_that_is_stopped_leaves_no_process(tmp_path, stop):
    study = words_study(tmp_path)
    fault = "print(os.getpid(), file=open('begun', 'w'), flush=True); signal.pause()"
    run = study.start("snakemake", "--cores", 1, POOLED.format("words"), environment=forking(study, fault))
    job = int(wait_until(lambda: (begun := tmp_path / "begun").exists() and begun.read_text(), 90))
    os.killpg(run.pid, stop)
    wait_until(lambda: all(map(has_ended, [job, servers(study)[0][0]])), 20)
    assert "The run was stopped." in finish(run, 1)
