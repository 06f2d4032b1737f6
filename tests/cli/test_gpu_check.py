"""How `riskfold gpu-check` fails. test_init.py runs its part `tiny` to the end, from a wheel."""

import json
import subprocess
import sys

import pytest
import torch
from fast_path_faults import FAULTS, PLANT
from typer.testing import CliRunner

from riskfold.cli.main import app
from riskfold.core.errors import Refusal
from riskfold.gpu_check import check, small_jobs
from riskfold.gpu_check.capacity import within_estimate
from riskfold.gpu_check.random_models import SHAPES, random_model
from riskfold.gpu_check.small_jobs import SmallJob, run_jobs

ONE_GPU = ["tests", "heads", "ratios", "qwen2.5-32b", "qwen2.5-72b"]


@pytest.fixture
def run(tmp_path):
    def command(*arguments):
        result = CliRunner().invoke(app, ["gpu-check", "--out", str(tmp_path / "out.json"), *arguments])
        if isinstance(result.exception, Refusal):
            raise result.exception
        return result, json.loads((tmp_path / "out.json").read_text())["parts"]

    return command


@pytest.fixture(autouse=True)
def short_posts(monkeypatch):
    """A trial repeats a post up to its own lengths."""
    monkeypatch.setattr(small_jobs, "TRAINING_WORDS", [12, 6])
    monkeypatch.setattr(small_jobs, "SCORING_WORDS", [9, 4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "finds no GPU"),
        (["--parts", "tiny", "heads"], "finds no GPU"),
        (["--parts", "tiny,tinny"], "no part 'tinny'"),
        (["--parts", "tiny", "--minutes", "nan"], "positive number"),
        (["--parts", "tiny", "--out", "config.yaml"], "ends in .json"),
    ],
)
def test_what_cannot_run_is_refused(run, monkeypatch, arguments, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Refusal, match=message):
        run(*arguments)


def test_a_second_gpu_adds_its_part(monkeypatch):
    monkeypatch.setattr(check, "_gpu_count", lambda: 1)
    assert check.chosen_parts([]) == ONE_GPU
    with pytest.raises(Refusal, match="needs 2 GPUs"):
        check.chosen_parts(["spread"])
    monkeypatch.setattr(check, "_gpu_count", lambda: 2)
    assert set(check.chosen_parts([])) == {*ONE_GPU, "spread"}


def test_it_goes_on_after_a_part_that_crashes_and_skips_what_does_not_fit(run, monkeypatch):
    monkeypatch.setattr(check, "_gpu_count", lambda: 1)
    monkeypatch.setattr(check, "describe_machine", lambda: {"gpus": [{"memory_bytes": 39.5 * 2**30}]})
    # The part's own process finds no GPU.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result, parts = run("--parts", "heads", "qwen2.5-72b")
    assert result.exit_code == 1
    assert "stopped with the exit status 1" in parts["heads"]["problems"][0]
    assert "Traceback" in parts["heads"]["output"]
    assert "qwen2.5-72b (0 s): skipped, as it needs a GPU with 79 GiB" in result.output


def test_a_part_that_overruns_is_stopped(run):
    result, parts = run("--parts", "tiny", "--minutes", "0.001")
    assert result.exit_code == 1
    assert "raise --minutes" in parts["tiny"]["problems"][0]


def test_a_job_that_has_to_fall_back_or_raises_is_a_problem(tmp_path, monkeypatch):
    PLANT["tree"](monkeypatch.setattr, FAULTS["scale"])
    wrong, broken = run_jobs([SmallJob("heads"), SmallJob("heads", quantisation="other")], tmp_path)
    assert "differ from stock transformers in training" in wrong.problems[0]
    assert "raised ValidationError" in broken.problems[0]


@pytest.mark.parametrize("family", list(small_jobs.SMALL_FAMILIES)[1:])
def test_each_familys_small_model_passes(tmp_path, family):
    (result,) = run_jobs([SmallJob("heads", family)], tmp_path)
    assert result.problems == []


def test_the_probes_job_passes(tmp_path):
    (result,) = run_jobs([SmallJob("probe", "gemma3_text", "float32")], tmp_path)
    assert result.problems == []


def test_memory_beyond_the_estimate_is_a_problem(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    reading = {"peak_bytes": 10, "had_to_lower_budgets": False}
    assert within_estimate("train", reading, 10).problems == []
    assert within_estimate("train", reading, 8).problems == ["it took 1.25 times the estimated memory"]
    assert (
        "ran out of memory" in within_estimate("train", reading | {"had_to_lower_budgets": True}).problems[0]
    )


def test_the_command_loads_neither_snakemake_nor_torch_to_list_its_parts():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "riskfold", "gpu-check", "--help"],
        capture_output=True,
        text=True,
    )
    assert "qwen2.5-72b" in done.stdout
    assert not {"snakemake", "torch"} & {line.split()[-1] for line in done.stderr.splitlines()}


def test_a_random_model_keeps_weights_that_can_be_trained_after_scoring(monkeypatch):
    # On such a CPU, bitsandbytes would repack them for a kernel that has no gradient.
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    model = random_model(SHAPES["tiny"], torch.device("cpu")).eval()
    weight = model.model.layers[0].mlp.up_proj.weight
    stored = weight.data.clone()
    with torch.no_grad():
        model(torch.arange(4)[None])
    assert torch.equal(weight.data, stored)
