import os
import signal
from pathlib import Path

import preloaded
import pytest
from studies import finish, wait_until

pytestmark = pytest.mark.xdist_group("cluster")

ON_SLURM = ["snakemake", "--profile", "slurm"]
# A training job whose fold has a file in hold/ stops after its third checkpoint, until that file is gone.
HOLD = """
import os, sys, time

saves = 0

def hold(event, arguments):
    global saves
    if event == "os.rename" and str(arguments[1]).endswith(".pt") and (saves := saves + 1) == 4:
        marker = "hold/" + os.path.basename(arguments[1])
        if os.path.exists(marker):
            os.rename(marker, marker + ".held")
            while os.path.exists(marker + ".held"):
                time.sleep(0.2)

sys.addaudithook(hold)
"""


def set_up(study, slurm, **site):
    """Returns the environment for a run in which both folds' first training jobs will hang."""

    def edit_profile(profile):
        profile["default-resources"] |= {"slurm_partition": "accelerated", "gpu_model": "a100", **site}
        profile |= {"slurm-init-seconds-before-status-checks": 1, "seconds-between-status-checks": 1}

    study.edit("profiles/slurm/config.yaml", edit_profile)
    (study.root / "hold").mkdir()
    for fold in "01":
        (study.root / f"hold/fold{fold}.pt").touch()
    # Snakemake and training are processes of their own, since the tests kill them.
    others = preloaded.client_code("command[1:2] == ['job'] and command[2] != 'train'")
    return slurm.environment | study.on_start_up(others + HOLD)


def wait_until_held(study, controller):
    wait_until(lambda: len(list(study.root.glob("hold/*.held"))) == 2 or controller.poll() is not None)
    assert controller.poll() is None, finish(controller)


def tables(study):
    return {path.name: path.read_text() for path in study.results.glob("tables/*.*")}


def test_a_cluster_run_outlasts_scancel_the_time_limit_and_an_edit(slurm, study, unbroken):
    needs = {"gpus": 1, "threads": 1, "memory_gb": 3, "train_minutes": 2, "score_minutes": 30}
    study.edit("config.yaml", lambda config: config["backbones"]["tiny"].update(resources=needs))
    controller = study.start(*ON_SLURM, environment=set_up(study, slurm, max_minutes=3, max_memory_gb=4))
    wait_until_held(study, controller)
    assert [fold["state"] for fold in study.status().values()] == ["running", "running"]

    study.edit("config.yaml", lambda config: config["training"].update(epochs=1))
    study.drop_first_row("labelled.csv")
    first, second = slurm.jobs(study)
    slurm("scancel", first["JobId"])
    # SLURM itself ends the other, a minute sooner than it would.
    slurm("scontrol", "update", f"JobId={second['JobId']}", "TimeLimit=1")
    finish(controller)

    jobs = slurm.jobs(study)
    assert [(job["JobState"], job["TimeLimit"], job["MinMemoryNode"]) for job in (first, second)] == [
        ("RUNNING", "00:02:00", "3000M")
    ] * 2
    assert [job["JobState"] for job in jobs] == ["CANCELLED", "TIMEOUT", *["COMPLETED"] * 4]
    asked = sorted((job["Comment"].split("_")[1], job["TimeLimit"], job["MinMemoryNode"]) for job in jobs[2:])
    assert asked == [("score", "00:03:00", "3000M")] * 2 + [("train", "00:03:00", "4000M")] * 2
    assert {(job["Partition"], job["TresPerJob"].removeprefix("gres")[1:]) for job in jobs} == {
        ("accelerated", "gpu:a100:1")
    }
    for log in study.results.glob("logs/train/*/*.log"):
        assert "Resuming after step 3 " in log.read_text()
    assert study.adapters() == unbroken.adapters()
    assert tables(study) == tables(unbroken)


def test_killing_the_controller_loses_no_finished_job(slurm, unbroken, tmp_path):
    # A retraining, so that Snakemake's own records still hold the former settings.
    study = unbroken.copy(tmp_path)
    study.edit("config.yaml", lambda config: config["training"].update(seed=1))
    environment = set_up(study, slurm)
    controller = study.start(*ON_SLURM, environment=environment)
    wait_until_held(study, controller)
    os.killpg(controller.pid, signal.SIGKILL)
    finish(controller, -signal.SIGKILL)

    study.snakemake("--unlock")
    assert "still running" in finish(study.start(*ON_SLURM, environment=environment), 2)
    for marker in study.root.glob("hold/*"):
        marker.unlink()
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert [job["JobState"] for job in slurm.jobs(study)] == ["COMPLETED"] * 2

    # The next one dies while its jobs wait in the queue, and the one after it takes them over.
    slurm("scontrol", "update", "PartitionName=accelerated", "State=DOWN")
    controller = study.start(*ON_SLURM, environment=environment)
    wait_until(lambda: len(slurm.jobs(study)) == 4)
    os.killpg(controller.pid, signal.SIGKILL)
    finish(controller, -signal.SIGKILL)
    study.snakemake("--unlock")
    controller = study.start(*ON_SLURM, environment=environment)
    wait_until(lambda: len(slurm.jobs(study)) == 6)
    slurm("scontrol", "update", "PartitionName=accelerated", "State=UP")
    finish(controller)

    jobs = slurm.jobs(study)
    assert [job["Comment"].split("_")[1] for job in jobs] == ["train"] * 2 + ["score"] * 4
    assert [job["JobState"] for job in jobs[2:]] == ["FAILED"] * 2 + ["COMPLETED"] * 2
    assert "A later run has taken over" in Path(jobs[2]["StdOut"]).read_text()
    assert {fold["state"] for fold in study.status().values()} == {"done"}
    assert study.planned() == []


def test_full_fine_tuning_asks_for_its_gpus_on_one_node(slurm, study):
    def two_processes(config):
        config["backbones"]["tiny"] |= {"device": "cuda", "resources": {"threads": 2}}
        full = {"kind": "full", "backbone": "tiny", "mix": "all", "processes": 2}
        config |= {"grid": [], "final": {}, "systems": {"full": full | {"resources": {"memory_gb": 40}}}}

    study.edit("config.yaml", two_processes)
    slurm("scontrol", "update", "PartitionName=accelerated", "State=DOWN")
    controller = study.start(*ON_SLURM, environment=set_up(study, slurm))
    try:
        wait_until(lambda: len(slurm.jobs(study)) == 2 or controller.poll() is not None)
        jobs = slurm.jobs(study)
    finally:
        os.killpg(controller.pid, signal.SIGKILL)
        slurm("scancel", "--partition=accelerated")
        slurm("scontrol", "update", "PartitionName=accelerated", "State=UP")
    finish(controller, -signal.SIGKILL)
    assert {job["TresPerJob"].removeprefix("gres")[1:] for job in jobs} == {"gpu:a100:2"}
    assert {(job["NumNodes"], job["MinMemoryNode"]) for job in jobs} == {("1-1", "40000M")}
