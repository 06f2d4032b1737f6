import os
import signal
from pathlib import Path

import preloaded
import pytest
from studies import finish, wait_until

from slurm import GPUS, cluster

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
# The plugin waits ten seconds longer after each look at which no job has ended.
IMPATIENT = """
import asyncio

asyncio.sleep = lambda seconds, sleep=asyncio.sleep: sleep(min(seconds, 1))
"""


def set_up(study, slurm, code="", unforked="False", **site):
    """Return the environment for a run in which both folds' first training jobs will hang.

    A `command` that meets the condition `unforked` starts as it does for users.
    """

    def edit_profile(profile):
        profile["default-resources"] |= {"slurm_partition": "accelerated", "gpu_model": "a100", **site}
        profile |= {"slurm-init-seconds-before-status-checks": 1, "seconds-between-status-checks": 1}

    study.edit("profiles/slurm/config.yaml", edit_profile)
    (study.root / "hold").mkdir()
    for fold in "01":
        (study.root / f"hold/fold{fold}.pt").touch()
    hook = HOLD + IMPATIENT + code
    return slurm.environment | study.on_start_up(preloaded.client_code(f"not ({unforked})", hook=hook) + hook)


def wait_until_held(study, controller):
    wait_until(lambda: len(list(study.root.glob("hold/*.held"))) == 2 or controller.poll() is not None)
    assert controller.poll() is None, finish(controller)


def tables(study):
    return {path.name: path.read_text() for path in study.results.glob("tables/*.*")}


def test_a_cluster_run_outlasts_scancel_the_time_limit_and_an_edit(slurm, study, unbroken):
    needs = {"gpus": 1, "threads": 1, "memory_gb": 3, "train_minutes": 2, "score_minutes": 30}
    study.edit("config.yaml", lambda config: config["backbones"]["tiny"].update(resources=needs))
    # Snakemake and the jobs that SLURM will end.
    unforked = "any(name.endswith('.pt') for name in os.listdir('hold')) and command[2:3] != ['fold']"
    environment = set_up(study, slurm, unforked=unforked, max_minutes=3, max_memory_gb=4)
    controller = study.start(*ON_SLURM, environment=environment)
    wait_until_held(study, controller)
    assert [fold["state"] for fold in study.status().values()] == ["running", "running"]

    study.edit("config.yaml", lambda config: config["training"].update(epochs=1))
    study.drop_first_row("labelled.csv")
    first, second = slurm.jobs(study)
    slurm("scancel", first["JobId"])
    # SLURM itself ends the other, a minute sooner than it would.
    slurm("scontrol", "update", f"JobId={second['JobId']}", "TimeLimit=1")
    output = finish(controller)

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
    assert all(f"Submitted SLURM job {job['JobId']}: " in output for job in jobs)
    assert "The job was cancelled" in output and "stopped the job at its time limit" in output
    assert output.count("Trying again: training tiny_all") == 2 and "jobs failed" not in output
    assert len(output.splitlines()) <= 120 and output.endswith("Report: results/tiny/report.html\n")


# As if for lack of memory, as soon as an attempt has begun.
KILL_DOOMED = """
def kill(event, arguments):
    if event == "import" and arguments[0] == "torch" and "doomed_all" in sys.argv:
        os.kill(os.getpid(), 9)

sys.addaudithook(kill)
"""


def test_a_preempted_job_goes_on_once_and_one_that_is_always_killed_is_given_up(slurm, study, unbroken):
    def add_doomed(config):
        tiny = config["backbones"]["tiny"]
        # Another revision, or it would take the results of its equal.
        doomed = {"revision": "doomed", "resources": {"partition": "usual", "threads": 1}}
        config["backbones"]["doomed"] = tiny | doomed
        tiny["resources"] = {"gpus": 1, "threads": 1}
        config["grid"]["backbones"].append("doomed")

    def jobs_in(partition):
        return [job for job in slurm.jobs(study) if job["Partition"] == partition]

    def preempt(mode, gpus, state):
        slurm("scontrol", "update", "PartitionName=accelerated", f"PreemptMode={mode}")
        urgent = ["--partition=urgent", f"--gpus={gpus}", "--mem=1", "--output=/dev/null"]
        slurm("sbatch", *urgent, "--wrap=sleep 600")
        return wait_until(lambda: [job for job in jobs_in("accelerated") if job["JobState"] == state], 60)[0]

    study.edit("config.yaml", add_doomed)
    folds = ["tiny_all/fold0", "tiny_all/fold1", "doomed_all/fold0"]
    targets = [f"results/tiny/systems/{fold}/training.json" for fold in folds]
    environment = set_up(study, slurm, KILL_DOOMED, unforked="'doomed_all' in command")
    controller = study.start(*ON_SLURM, *targets, environment=environment)
    try:
        wait_until_held(study, controller)
        requeued = preempt("REQUEUE", GPUS - 1, "PENDING")
        cancelled = preempt("CANCEL", 1, "PREEMPTED")
        wait_until(lambda: len(jobs_in("accelerated")) > 2, 60)
    finally:
        slurm("scancel", "--partition=urgent")
        slurm("scontrol", "update", "PartitionName=accelerated", "PreemptMode=REQUEUE")
    # SLURM would let it wait for two minutes.
    slurm("scontrol", "update", f"JobId={requeued['JobId']}", "StartTime=now")
    output = finish(controller, 1)

    *first, retry = jobs_in("accelerated")
    assert {job["JobId"]: (job["JobState"], job["Restarts"]) for job in first} == {
        requeued["JobId"]: ("COMPLETED", "1"),
        cancelled["JobId"]: ("PREEMPTED", "0"),
    }
    assert (retry["JobState"], retry["Comment"]) == ("COMPLETED", cancelled["Comment"])
    for fold in "01":
        assert "Resuming after step 3 " in (study.results / f"logs/train/tiny_all/fold{fold}.log").read_text()
    assert study.adapters() == unbroken.adapters()

    assert [job["JobState"] for job in jobs_in("usual")] == ["FAILED"] * 3
    assert "train/doomed_all/fold0 is not tried again in this run: stopped from outside 3 times" in output
    assert "SLURM preempted the job" in output
    recalled = output.partition("1 of 5 jobs failed")[2]
    assert "Failed: training doomed_all, fold 0\n  The job was killed (SIGKILL)" in recalled
    assert "raise memory_gb" in study.status()["doomed_all", 0]["cause"]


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


def test_from_inside_a_job_and_under_a_submit_limit_no_retry_is_spent(slurm, study):
    def short_jobs(config):
        config["backbones"]["tiny"]["resources"] = {"gpus": 1, "train_minutes": 7}

    study.edit("config.yaml", short_jobs)
    environment = set_up(study, slurm) | {"SLURM_JOB_ID": "1"}
    for marker in study.root.glob("hold/*"):
        marker.unlink()
    adapters = [f"results/tiny/systems/tiny_all/fold{fold}/adapter_model.safetensors" for fold in "01"]
    with slurm.submit_limit(1):
        output = finish(study.start(*ON_SLURM, *adapters, environment=environment))
    assert output.count("riskfold waits and asks again. It says: AssocMaxSubmitJobLimit") == 1
    assert [(job["JobState"], job["TimeLimit"]) for job in slurm.jobs(study)] == [
        ("COMPLETED", "00:07:00")
    ] * 2


def test_a_job_that_no_node_can_run_is_submitted_once_and_status_says_why(slurm, study):
    study.edit("config.yaml", lambda config: config["backbones"]["tiny"].update(resources={"gpus": GPUS + 1}))
    output = finish(study.start(*ON_SLURM, "--keep-going", environment=set_up(study, slurm)), status=1)
    assert output.count("is not tried again in this run: SLURM rejected it") == 2
    assert "configuration is not available" in output.partition("jobs failed")[2]
    assert max(map(len, output.splitlines())) <= 300
    for fold in study.status().values():
        assert fold["state"] == "failed"
        assert "configuration is not available" in str(fold)


def test_full_fine_tuning_asks_for_its_gpus_on_one_node(slurm, study):
    def two_processes(config):
        config["backbones"]["tiny"] |= {"device": "cuda", "resources": {"threads": 2}}
        full = {"kind": "full", "backbone": "tiny", "mix": "all", "processes": 2}
        config |= {"grid": [], "final": {}, "systems": {"full": full | {"resources": {"memory_gb": 40}}}}

    study.edit("config.yaml", two_processes)
    slurm("scontrol", "update", "PartitionName=accelerated", "State=DOWN")
    # Jobs on one machine would share these cores.
    shared = ["--cores", "4", "--resources", "local_gpu=2"]
    controller = study.start(*ON_SLURM, *shared, environment=set_up(study, slurm))
    try:
        wait_until(lambda: len(slurm.jobs(study)) == 2 or controller.poll() is not None)
        jobs = slurm.jobs(study)
    finally:
        os.killpg(controller.pid, signal.SIGKILL)
        slurm("scancel", "--partition=accelerated")
        slurm("scontrol", "update", "PartitionName=accelerated", "State=UP")
    finish(controller, -signal.SIGKILL)
    assert {job["TresPerJob"].removeprefix("gres")[1:] for job in jobs} == {"gpu:a100:2"}
    asked = {(job["NumNodes"], job["MinMemoryNode"], job["CPUs/Task"]) for job in jobs}
    assert asked == {("1-1", "40000M", "4")}


# Without accounting, SLURM keeps no QOS.
TELL = """
def tell(event, arguments):
    if event == "subprocess.Popen" and "sbatch --parsable" in str(arguments[1]):
        open("submitted", "w").write(str(arguments[1]))

sys.addaudithook(tell)
if "quantise" in sys.argv:
    open("cards", "w").write(os.environ["CUDA_VISIBLE_DEVICES"])
"""


@pytest.mark.usefixtures("slurm")
def test_a_backbone_gets_its_constraint_and_qos_and_a_card_with_a_hyphen(study):
    keys = {"store_quantised": True, "resources": {"gpus": 2, "constraint": "large&fast", "qos": "long"}}
    study.edit("config.yaml", lambda config: config["backbones"]["tiny"].update(keys))
    site = {"gpu_model": "a100-80gb", "constraint": "other", "qos": "short", "slurm_extra": "'--nice=7'"}
    with cluster("a100-80gb") as slurm:
        # One job goes its whole way through SLURM as it does for users.
        environment = set_up(study, slurm, TELL, unforked="True", **site)
        finish(study.start(*ON_SLURM, "results/tiny/quantised/tiny.json", environment=environment))
        (job,) = slurm.jobs(study)
    assert (job["JobState"], job["Features"], job["Nice"]) == ("COMPLETED", "large&fast", "7")
    assert job["TresPerNode"].endswith("gpu:a100-80gb:2")
    assert (study.root / "cards").read_text() == "0,1"
    assert " --qos=long " in (study.root / "submitted").read_text()
