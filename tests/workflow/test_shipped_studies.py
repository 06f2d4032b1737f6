import time

import pandas as pd
import pytest
from studies import SAMPLES, StudyFolder

GUARD = """
import sys

def guard(event, arguments):
    imports_torch = event == "import" and arguments[0].startswith("torch")
    if imports_torch or event in ("socket.connect", "socket.getaddrinfo"):
        print("FORBIDDEN", event, flush=True)
        __import__("os")._exit(9)

sys.addaudithook(guard)
"""


@pytest.fixture
def guarded(workflow):
    """An environment in which importing torch, or using the network, ends the process."""
    return workflow.on_start_up(GUARD)


def test_the_paper_lists_60_trainings_quickly_without_torch_or_network(workflow, guarded):
    sample = pd.read_csv(SAMPLES / "labelled.csv", keep_default_na=False)
    posts = pd.concat([sample] * 69, ignore_index=True)[:1635]
    posts = posts.assign(row_id=[f"P{row:05}" for row in posts.index], anon_user_id=posts.index % 153)
    posts.to_excel(workflow.root / "train.xlsx", index=False)
    posts.iloc[:378, :4].to_excel(workflow.root / "leaderboard.xlsx", index=False)
    started = time.monotonic()
    jobs = workflow.planned_rules(
        *("--configfile", "workflow/studies/paper.yaml"),
        *("--config", "labelled=train.xlsx", "unlabelled=leaderboard.xlsx"),
        environment=guarded,
    )
    print(f"dry run: {time.monotonic() - started:.1f} s")
    # Four systems make up the final one.
    assert (jobs["train"], jobs["score"], jobs["submission"]) == (60, 60 + 4 * 5, 1)
    assert not (workflow.root / "results").exists()


def test_the_guard_notices_a_download(workflow, guarded):
    study = "workflow/studies/cssrs.yaml"
    workflow.edit(study, lambda config: config["data"]["download"].update(url="http://127.0.0.1/posts.csv"))
    assert workflow.planned_rules("--configfile", study, environment=guarded)["train"] == 5
    assert "FORBIDDEN" in workflow.snakemake("--configfile", study, environment=guarded, status=9)


def test_the_demo_plans_three_folds_and_a_submission(workflow):
    jobs = workflow.planned_rules()
    assert (jobs["train"], jobs["submission"], jobs["tables"]) == (3, 1, 1)


@pytest.mark.parametrize(
    ("study", "file", "trainings"),
    [
        ("cssrs", "patil/human_n_llm_labeled_rSuicidewatch_posts.csv", 5),
        ("cams", "cams/IntentSDCNL_Training.csv", 2),
        ("cssrs-strong", "patil/human_n_llm_labeled_rSuicidewatch_posts.csv", 5),
        ("cams-strong", "cams/IntentSDCNL_Training.csv", 3),
    ],
)
def test_the_public_studies_plan_on_their_real_data(workflow, real_data, study, file, trainings):
    arguments = ["--configfile", f"workflow/studies/{study}.yaml", "--config", f"labelled={real_data / file}"]
    assert workflow.planned_rules(*arguments)["train"] == trainings


def test_the_probes_of_a_shipped_study_share_one_reading_for_each_backbone(workflow, real_data, guarded):
    labelled = real_data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv"
    arguments = ["--configfile", "workflow/studies/cssrs-probe.yaml", "--config", f"labelled={labelled}"]
    jobs = workflow.planned_rules(*arguments, environment=guarded)
    assert (jobs["read"], jobs["fit_to_states"]) == (4, 55)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("trainng: {}", "trainng: unknown key; did you mean 'training'?"),
        ("folds: {}", "'folds' is given twice"),
    ],
)
def test_a_bad_config_is_a_message_before_any_job(workflow, addition, message):
    with (workflow.root / "config.yaml").open("a") as file:
        file.write(addition)
    output = workflow.snakemake(status=2)
    assert message in output
    assert "Traceback" not in output


def test_a_model_that_cannot_be_had_stops_the_run_before_any_job(workflow):
    workflow.edit(
        "config.yaml", lambda config: config["backbones"]["smollm2-135m"].update(model="no/such-model")
    )
    output = workflow.snakemake(status=2)
    assert "backbones.smollm2-135m.model: cannot use no/such-model" in output
    assert not (workflow.root / "results/demo/logs").exists()


def test_jobs_on_one_machine_take_turns_on_its_gpu(tmp_path, tiny_model):
    backbones = {"tiny": {"model": str(tiny_model()), "resources": {"threads": 1}}}
    study = StudyFolder.small(tmp_path, tiny_model(), backbones=backbones)
    work = (
        "os.mkdir('gpu'); time.sleep(1); os.rmdir('gpu'); print('had the GPU alone', flush=True); os._exit(1)"
    )
    environment = study.preloaded_with(f"import os, sys, time\nif sys.argv[1:3] == ['job', 'train']: {work}")
    study.snakemake("--cores", "4", environment=environment, status=1)
    assert [log.read_text() for log in study.results.glob("logs/train/*/*")] == ["had the GPU alone\n"] * 2


def test_jobs_that_may_share_the_gpu_share_the_cores(tmp_path, tiny_model):
    study = StudyFolder.small(tmp_path, tiny_model(), backbones={"tiny": {"model": str(tiny_model())}})
    meet = """
import glob, os, sys, time
if sys.argv[1:3] == ["job", "train"]:
    os.mkdir(f"began{os.getpid()}")
    deadline = time.monotonic() + 20
    while len(glob.glob("began*")) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    print(len(glob.glob("began*")), "jobs, threads:", os.environ["OMP_NUM_THREADS"], flush=True)
    os._exit(1)
"""
    arguments = ["--cores", "4", "--resources", "local_gpu=2"]
    study.snakemake(*arguments, environment=study.preloaded_with(meet), status=1)
    assert [log.read_text() for log in study.results.glob("logs/train/*/*")] == ["2 jobs, threads: 2\n"] * 2
