import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from checkpoint_faults import full_disk
from planted import CODEBOOK
from studies import tiny_config

from riskfold.core import storage
from riskfold.core.codebook import Codebook
from riskfold.core.errors import NodeFault, Refusal
from riskfold.plan.resources import Site, request
from riskfold.plan.status import is_running, last_failure
from riskfold.run import attempts
from riskfold.run.attempts import RUN_VARIABLE, attempt, progress_path, reason_to_give_up
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


@pytest.fixture
def slot(tmp_path, monkeypatch):
    monkeypatch.setenv(RUN_VARIABLE, "first")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(attempts, "LOCK_WAIT_SECONDS", 0)
    return ResultsFolder(tmp_path), Job({"a": 1}, tmp_path / "out.json", name="train/s/fold0")


def test_two_attempts_never_hold_one_job(slot):
    with attempt(*slot):
        with pytest.raises(Refusal, match="Another process"), attempt(*slot):
            pass
        assert is_running(*slot)
    assert not is_running(*slot)
    assert last_failure(*slot) is None


def test_a_job_that_keeps_crashing_is_given_up_until_the_next_run(slot, monkeypatch):
    for _ in range(3):
        with pytest.raises(ZeroDivisionError), attempt(*slot):
            raise ZeroDivisionError("oops")
    assert last_failure(*slot) == "ZeroDivisionError: oops"
    with pytest.raises(Refusal, match=r"(?s)Not tried again.*oops"), attempt(*slot):
        pass
    monkeypatch.setenv(RUN_VARIABLE, "second")
    with attempt(*slot):
        assert is_running(*slot)


def test_a_node_with_no_gpu_leaves_another_try(slot):
    for fault in (NodeFault("no GPU"), Refusal("bad data")):
        with pytest.raises(Refusal, match=f"^{fault}"), attempt(*slot):
            raise fault
    with pytest.raises(Refusal, match="Not tried again"), attempt(*slot):
        pass


def kill(slot, progress=None, saved_at=None):
    """An attempt that records nothing as it ends."""
    with pytest.raises(SystemExit), attempt(*slot, progress):
        if saved_at:
            progress.touch()
            os.utime(progress, (saved_at, saved_at))
        raise SystemExit


def test_a_job_that_is_always_killed_is_given_up_until_the_next_run(slot, monkeypatch, tmp_path):
    for _ in range(3):
        assert reason_to_give_up(*slot, preempted=False) is None
        kill(slot, tmp_path / "c.pt")
    for _ in range(2):
        with pytest.raises(Refusal, match=r"Not tried again.*3 times.*max_minutes"), attempt(*slot):
            pass
    assert "memory_gb" in last_failure(*slot)
    monkeypatch.setenv(RUN_VARIABLE, "second")
    kill(slot)
    assert reason_to_give_up(*slot, preempted=False) is None


def test_a_job_that_makes_progress_keeps_its_retries(slot, tmp_path):
    for saved_at in (1, 2, 3, 4, None, None, 5, None, None):
        kill(slot, tmp_path / "c.pt", saved_at)
        assert reason_to_give_up(*slot, preempted=False) is None
    kill(slot, tmp_path / "c.pt")
    assert reason_to_give_up(*slot, preempted=False) == last_failure(*slot) == attempts.STALLED


def test_preemption_is_not_held_against_a_job(slot, monkeypatch):
    for _ in range(5):
        kill(slot)
        assert reason_to_give_up(*slot, preempted=True) is None
    assert "preempted" in last_failure(*slot)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    for _ in range(5):
        kill(slot)


def test_progress_is_a_checkpoint_or_a_hosts_replies(slot):
    folder, job = slot
    plan = SimpleNamespace(folder=folder, checkpoint_path=lambda _: "checkpoint")
    hosted = {
        "hosts": {"here": {"url": "http://127.0.0.1:1/v1", "model": "m"}},
        "systems": {"asked": {"kind": "hosted", "host": "here", "mix": "risk"}},
    }
    systems = Lineup(Study(**tiny_config(**hosted)), Codebook(**CODEBOOK)).systems
    assert progress_path(plan, job, systems["asked"]) == folder.replies
    assert progress_path(plan, job, systems["tiny_all"]) == "checkpoint"
    assert progress_path(plan, Job({}, job.output, name="smoke/tiny"), systems["tiny_all"]) is None


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("max_minute", "60", "did you mean 'max_minutes'"),
        ("partition", "gpu", "did you mean 'slurm_partition'"),
        ("account", "lab", "did you mean 'slurm_account'"),
        ("max_minutes", "86400", "give minutes"),
        ("gpu_model", "a100:2", "gpu_model: String should match"),
    ],
)
def test_a_mistake_in_the_profile_is_named(key, value, message):
    others = ("slurm_qos", "reservation", "gpu_manufacturer", "mem_mb")
    assert Site.parse(dict.fromkeys(others, "1"), "The profile") == Site()
    with pytest.raises(Refusal, match=message):
        Site.parse({key: value}, "The profile")


def needs_of(**backbone):
    study = Study(**tiny_config(backbones={"tiny": {"model": "m", **backbone}}))
    return Lineup(study, Codebook(**CODEBOOK)).systems["tiny_all"].resources("train")


def test_a_retry_asks_for_more_but_never_past_the_sites_limits():
    needs = needs_of(resources={"memory_gb": 40, "train_minutes": 100})
    site = Site(max_minutes=250, max_memory_gb=70, gpu_model="a100")
    asked = [request(needs, "train", number, site) for number in (1, 2, 3, 20)]
    assert [(one["runtime"], one["mem_mb"]) for one in asked] == [
        (100, 40000),
        (200, 60000),
        (250, 70000),
        (250, 70000),
    ]
    assert (asked[0]["gpu"], asked[0]["gpu_model"]) == (1, "a100")
    on_cpu = request(needs_of(device="cpu"), "score", 1, site)
    assert (on_cpu["gpu"], on_cpu["gpu_model"]) == (None, None)


def test_full_fine_tuning_asks_for_the_backbones_cores_for_each_gpu():
    def threads(step, **keys):
        systems = {"whole": {"kind": "full", "backbone": "tiny", "mix": "risk", **keys}}
        study = Study(**tiny_config(backbones={"tiny": {"model": "m"}}, systems=systems))
        return Lineup(study, Codebook(**CODEBOOK)).systems["whole"].resources(step).threads

    assert (threads("train"), threads("score"), threads("train", resources={"threads": 12})) == (32, 4, 12)


def test_a_job_that_a_full_disk_stops_says_so_though_it_can_write_nothing(slot):
    with pytest.raises(OSError, match="File too large"), ExitStack() as disk, attempt(*slot):
        disk.enter_context(full_disk(room=0))
        storage.write_record(slot[1].output, "digest")
    assert "the disk is full" in last_failure(*slot)
    assert not list(slot[0].root.rglob(".*"))
