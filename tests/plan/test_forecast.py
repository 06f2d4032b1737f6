import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from planted import planted_posts
from studies import REPOSITORY, SAMPLES, tiny_config, write_inputs
from typer.testing import CliRunner

from riskfold.cli.main import app
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.llm.sizes import Shape
from riskfold.plan.forecast.jobs import forecast
from riskfold.plan.prepare import prepare
from riskfold.run.jobs import systems as system_jobs
from riskfold.run.jobs import tables as table_jobs
from riskfold.study.backbone_files import BackboneFiles

PAPER = ["--configfile", str(REPOSITORY / "workflow/studies/paper.yaml"), "--config", "labelled=posts.csv"]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path, 40)
    sample = pd.read_csv(SAMPLES / "labelled.csv", keep_default_na=False)
    posts = pd.concat([sample] * 4, ignore_index=True)
    posts.assign(row_id=posts.index, anon_user_id=posts.index % 25).to_csv("posts.csv", index=False)


@pytest.fixture
def study(tiny_model):
    def prepared(backbone=None, **changes):
        config = tiny_config(tiny_model(), **{"training": {"epochs": 2}} | changes)
        config["backbones"]["tiny"] |= backbone or {}
        return prepare(config, may_download=False)

    return prepared


def by_name(prepared, gpu_gb=None):
    return {job.job: job for job in forecast(prepared, gpu_gb).jobs}


def test_tokens_and_hours_agree_with_the_jobs_that_then_run(study, monkeypatch):
    # The tiny tokenizer spells its chat template out letter by letter.
    monkeypatch.setattr("riskfold.systems.language.workload.HANDOVER_TOKENS", 12)
    prepared, first, second = study(), "train/tiny_all/fold0", "train/tiny_all/fold1"
    plan, before = prepared.plan, by_name(prepared)
    assert len(before) == 2 * 2 + 3 * 2
    assert {(job.hours, job.gpus, job.done) for job in before.values()} == {(None, 0, False)}
    prepared.store()
    system_jobs.run_backbone_smoke(plan, "tiny")
    assert {job.source for job in by_name(prepared).values()} == {"smoke"}

    table_jobs.run_fold(plan, 0)
    system_jobs.run_train(plan, "tiny_all", 0)
    system_jobs.run_score(plan, "tiny_all", 0, "unlabelled")
    trained = storage.read_record(plan.train_job("tiny_all", 0).output)["speed"]
    scored = storage.read_record(plan.score_job("tiny_all", 0, "unlabelled").table("risk"))["speed"]
    assert before[first].tokens == pytest.approx(trained["work"]["train"]["tokens"], rel=0.1)
    expected = sum(span["tokens"] for span in scored["work"].values())
    assert before["score/tiny_all/fold0.unlabelled"].tokens == pytest.approx(expected, rel=0.1)

    after = by_name(prepared)
    assert (after[first].done, after[second].done, after["train/tiny_risk/fold0"].source) == (
        True,
        False,
        "jobs",
    )
    seconds = trained["work"]["train"]["seconds"] + (trained["load_seconds"] + scored["load_seconds"]) / 2
    assert after[first].hours * 3600 == pytest.approx(seconds, rel=0.1)
    longer = by_name(study(training={"epochs": 20}))[first]
    assert (longer.done, longer.source) == (False, "jobs")
    assert longer.tokens == pytest.approx(10 * after[first].tokens, abs=10)
    # Another precision or device has another speed.
    assert by_name(study({"dtype": "bfloat16"}))[second].hours is None
    assert by_name(study({"device": "cuda"}))[second].source == "assumed"
    assert by_name(study({"device": "auto"}))[second].gpus == 0


def test_the_paper_is_planned_without_torch_or_network_and_nothing_is_written(tmp_path):
    guard = (
        "import os, sys\n"
        "def guard(event, given):\n"
        "    if event == 'socket.connect' or event == 'import' and given[0] == 'torch': os._exit(9)\n"
        "sys.addaudithook(guard)\n"
        "from riskfold.cli.main import main; main()"
    )
    command = [sys.executable, "-c", guard, "plan", *PAPER, "--json"]
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "models")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    jobs = {job["job"]: job for job in report["jobs"]}
    assert report["estimate"]
    # 60 adapters and 20 whole models are trained and scored. Four systems are zero-shot.
    assert report["remaining"]["jobs"] == 2 * (60 + 20) + 4
    small, large = (jobs[f"train/qwen2.5-{size}b_all/fold0"] for size in (32, 72))
    assert (large["fits"], large["source"]) == (True, "assumed")
    assert large["hours"] / small["hours"] == pytest.approx(72 / 32, rel=0.05)
    assert jobs["train/qwen2.5-32b_full/fold0"]["gpus"] == 8
    assert not (tmp_path / "results").exists()


def test_it_warns_of_the_jobs_that_will_not_fit_their_card():
    text = CliRunner().invoke(app, ["plan", *PAPER, "--gpu-memory", "40"], catch_exceptions=False).output
    too_large = {line.split()[1].rstrip(":") for line in text.splitlines() if "will not fit" in line}
    assert {"qwen2.5-72b_all", "qwen2.5-72b_zero-shot", "qwen2.5-32b_full"} <= too_large
    assert not {"qwen2.5-32b_all", "qwen3-32b_factors"} & too_large
    assert "164 remaining job(s) load a backbone. Estimate: " in text


def test_it_refuses_a_model_at_hand_as_a_run_does_and_remembers_one_that_passed(
    tiny_model, tmp_path, monkeypatch
):
    def plan(**changes):
        config = tiny_config(tiny_model(), **changes)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return CliRunner().invoke(app, ["plan"], catch_exceptions=False)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert plan().exit_code == 0
    for _ in range(2):
        with pytest.raises(Refusal, match=r"backbones\.tiny\.model: .* it has no qkv_proj"):
            plan(training={"lora_modules": ["qkv_proj"]})
    monkeypatch.setattr(BackboneFiles, "_check", None)
    assert plan().exit_code == 0
    assert not (tmp_path / "results").exists()


def test_a_model_that_runs_unpacked_computes_the_instruction_for_every_post(study, tiny_model):
    packed, unpacked = (by_name(study({"model": str(tiny_model(name))})) for name in ("mistral", "unpacked"))
    job = "score/tiny_risk/fold0.heldout"
    assert unpacked[job].tokens > 1.5 * packed[job].tokens


def test_a_spread_model_needs_less_of_each_gpu_and_is_no_faster(study):
    backbone = {
        "model": "Qwen/Qwen2.5-72B-Instruct",
        "device": "cuda",
        "quantisation": "nf4",
        "dtype": "bfloat16",
    }
    one, two = (
        by_name(study(backbone | {"resources": {"gpus": gpus}}), 40)["train/tiny_risk/fold0"]
        for gpus in (1, 2)
    )
    assert (one.gpus, one.fits, two.gpus, two.fits) == (1, False, 2, True)
    assert one.hours == two.hours > 0


def test_the_card_is_read_from_the_gpu_model(study):
    prepared = study({"device": "cuda", "resources": {"gpu_model": "a100_3g.20gb"}})
    assert {job.card_gb for job in forecast(prepared).jobs} == {20}
    assert {job.card_gb for job in forecast(prepared, 48).jobs} == {48}


def test_a_model_of_unknown_shape_is_said_to_be_unchecked(study, tmp_path):
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/config.json").write_text('{"n_embd": 64}')
    result = forecast(study({"model": "odd", "device": "cuda"}))
    assert {(job.fits, job.hours) for job in result.jobs} == {(None, None)}
    assert "memory is not estimated" in result.warnings[0]
    (tmp_path / "odd/config.json").write_text("{")
    with pytest.raises(Refusal, match="damaged"):
        forecast(study({"model": "odd"}))


def test_bad_options_and_data_that_is_not_there_are_refused(tmp_path):
    with pytest.raises(Refusal, match="--gpu-memory"):
        CliRunner().invoke(app, ["plan", *PAPER, "--gpu-memory", "0"], catch_exceptions=False)
    config = yaml.safe_load((REPOSITORY / "workflow/studies/gaur.yaml").read_text())
    with pytest.raises(Refusal, match="not downloaded yet"):
        forecast(prepare(config, may_download=False))


def test_the_sites_card_counts_unless_the_job_names_another(tmp_path):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/config.yaml").write_text("default-resources: {gpu_model: a100_40gb}")
    config = yaml.safe_load((REPOSITORY / "workflow/studies/paper.yaml").read_text()) | {
        "labelled": "posts.csv"
    }
    config["not_run"].append("mental-roberta")
    config["systems"]["qwen2.5-32b_full"]["resources"]["gpu_model"] = "h200_141gb"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    jobs = json.loads(CliRunner().invoke(app, ["plan", "--json"]).stdout)["jobs"]
    assert {job["job"][:22] for job in jobs if job["card_gb"] != 40} == {"train/qwen2.5-32b_full"}


def test_a_mixture_of_experts_has_no_memory_estimate(tiny_model):
    config = json.loads((tiny_model() / "config.json").read_text())
    assert Shape.of(config)
    assert Shape.of(config | {"num_local_experts": 8}) is None


def test_a_refitted_student_and_its_teacher_are_counted_with_the_transfer_posts(study):
    systems = {"small": {"backbone": "tiny", "mix": "all", "teacher": "tiny_all"}}
    planted_posts(40, seed=7, prefix="U").assign(post=lambda posts: posts["post"] + " x").to_csv(
        "transfer.csv"
    )
    changes = {"systems": systems, "final": {"risk": "small"}, "refit": True, "transfer": "transfer.csv"}
    tokens = {name: job.tokens for name, job in by_name(study(**changes)).items()}
    assert {name for name in tokens if "fold2" in name} == {
        "train/tiny_all/fold2",
        "score/tiny_all/fold2.transfer",
        "train/small/fold2",
        "score/small/fold2.unlabelled",
    }
    # As many transfer posts as labelled ones.
    assert tokens["train/small/fold2"] == pytest.approx(2 * tokens["train/tiny_all/fold2"], rel=0.1)


def test_heads_get_tokens_and_memory_at_once_and_hours_after_smoke(study):
    changes = {"preset": "strong", "training": {"epochs": 2}}
    prepared, first = study(**changes), "train/tiny_all/fold0"
    plan, before = prepared.plan, by_name(prepared)
    prepared.store()
    system_jobs.run_system_smoke(plan, "tiny_all")
    assert (before[first].hours, by_name(prepared)[first].source) == (None, "smoke")

    table_jobs.run_fold(plan, 0)
    system_jobs.run_train(plan, "tiny_all", 0)
    system_jobs.run_score(plan, "tiny_all", 0, "unlabelled")
    for name, path in {
        first: plan.train_job("tiny_all", 0).output,
        "score/tiny_all/fold0.unlabelled": plan.score_job("tiny_all", 0, "unlabelled").table("risk"),
    }.items():
        (work,) = storage.read_record(path)["speed"]["work"].values()
        assert before[name].tokens == pytest.approx(work["tokens"], rel=0.05)

    large = {"model": "Qwen/Qwen2.5-72B-Instruct", "device": "cuda", "dtype": "bfloat16"}
    with_heads, prompted = (by_name(study(large, preset=name))[first] for name in ("strong", "paper"))
    assert with_heads.source == "assumed"
    # Half of its layers in NF4 take 17 GiB.
    assert 17 < with_heads.least_memory_gb < with_heads.memory_gb < prompted.memory_gb
