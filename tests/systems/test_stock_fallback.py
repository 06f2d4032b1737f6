"""A job with a fault in a fast path gives exactly what it gives with `fast_paths: false`."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from unittest.mock import patch

import pandas as pd
import preloaded
import pytest
import torch
from fast_path_faults import FAULTS, PLANT, after
from flash_on_cpu import flash_on_cpu
from planted import CODEBOOK, labelled_table
from safetensors.torch import load_file
from studies import StudyFolder, tiny_config

from riskfold.core.codebook import Codebook
from riskfold.core.storage import read_record
from riskfold.llm.fast import blockwise, joined
from riskfold.llm.fast import choice as fast_paths
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup
from riskfold.systems.workspace import FAST_PATHS, Workspace

POSTS = {"a": "so pebble and the red kite", "b": "so harbour again, with some train. " * 3, "c": "rain"}
# The dtype in which a job takes each path, and what makes a CPU take it.
SETTINGS = {
    "tree": ("float32", nullcontext),
    "blockwise": ("bfloat16", partial(patch.object, blockwise, "HAS_BFLOAT16", True)),
    "flash": ("bfloat16", flash_on_cpu),
    "padded batch": ("float32", nullcontext),
    "joined": ("bfloat16", flash_on_cpu),
    "merged": ("float32", nullcontext),
}


@pytest.fixture(scope="module")
def job(tiny_model, tmp_path_factory):
    """Gives a system, and an empty workspace for it."""

    def build(kind, dtype, **backbone):
        config = tiny_config(tiny_model(), grid=[], ensembles={}, final={}, unlabelled=None)
        config["backbones"]["tiny"] |= {"quantisation": "none", "dtype": dtype, **backbone}
        config["systems"] = {"job": {"kind": kind, "backbone": "tiny", "mix": "all"}}
        config["training"] = {"epochs": 1, "learning_rate": 3e-3, "lora_dropout": 0.1}
        config["scoring"] = {"max_new_tokens": 3}
        system, folder = (
            Lineup(Study(**config), Codebook(**CODEBOOK)).systems["job"],
            tmp_path_factory.mktemp("job"),
        )
        return system, Workspace(
            0, 2, folder, folder / "loss.csv", folder, None, None, base_model=tiny_model()
        )

    return build


def train(system, work):
    system.fit(labelled_table(8), work)
    return torch.cat(
        [weight.flatten() for weight in load_file(work.folder / "adapter_model.safetensors").values()]
    )


def score(system, work):
    return pd.concat(system.open(work).score(system.tasks, POSTS, "heldout"))


@pytest.fixture(scope="module")
def stock(job):
    """Gives the stock path's trained weights, their folder, and its answers from them."""

    @cache
    def results(kind, dtype):
        system, work = job(kind, dtype, fast_paths=False)
        weights, answers = train(system, work), score(system, work)
        assert work.record[FAST_PATHS] == {"used": False, "problem": None, "checks": {}}
        return weights, work.folder, answers

    return results


def assert_noticed(work, fault, caplog):
    outcome = work.record[FAST_PATHS]
    assert not outcome["used"]
    assert ("raised RuntimeError: planted" if fault == "exception" else "differ from stock") in outcome[
        "problem"
    ]
    assert "Going on with stock transformers" in caplog.text
    assert not work.record["speed"]["work"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("path", ["tree", "blockwise", "flash"])
@pytest.mark.parametrize("kind", ["qlora", "heads"])
def test_training_notices_a_fault(job, stock, monkeypatch, caplog, kind, path, fault):
    dtype, taking_path = SETTINGS[path]
    (system, work), expected = job(kind, dtype), stock(kind, dtype)[0]
    PLANT[path](monkeypatch.setattr, FAULTS[fault])
    with taking_path():
        assert torch.equal(train(system, work), expected)
    assert_noticed(work, fault, caplog)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("kind", "path"),
    [
        *(("qlora", path) for path in ("padded batch", "blockwise", "flash", "joined", "merged")),
        *(("heads", path) for path in ("tree", "blockwise", "flash", "merged")),
    ],
)
def test_scoring_notices_a_fault(job, stock, monkeypatch, caplog, kind, path, fault):
    dtype, taking_path = SETTINGS[path]
    (system, work), (_, folder, expected) = job(kind, dtype), stock(kind, dtype)
    PLANT[path](monkeypatch.setattr, FAULTS[fault])
    with taking_path():
        pd.testing.assert_frame_equal(score(system, replace(work, folder=folder)), expected, check_exact=True)
    assert_noticed(work, fault, caplog)


@pytest.mark.parametrize("path", ["tree", "blockwise", "flash"])
@pytest.mark.parametrize("kind", ["qlora", "heads"])
def test_sound_paths_are_kept_and_their_comparison_is_recorded(job, kind, path):
    dtype, taking_path = SETTINGS[path]
    system, work = job(kind, dtype)
    with taking_path():
        train(system, work)
        score(system, work)
    outcome = work.record[FAST_PATHS]
    assert (outcome["used"], outcome["problem"]) == (True, None)
    compared = {name: list(check["differences"]) for name, check in outcome["checks"].items()}
    assert compared == {"training": ["loss", "gradient", "probabilities"], "scoring": ["probabilities"]}


def test_a_path_that_raises_only_after_its_trial_is_left_then(job, stock, monkeypatch):
    (system, work), (_, folder, expected) = job("qlora", "float32"), stock("qlora", "float32")
    PLANT["padded batch"](monkeypatch.setattr, after(6, FAULTS["exception"]))
    pd.testing.assert_frame_equal(score(system, replace(work, folder=folder)), expected, atol=1e-5)
    assert work.record[FAST_PATHS]["checks"]
    assert "planted" in work.record[FAST_PATHS]["problem"]

    system, work = job("qlora", "float32")
    PLANT["tree"](monkeypatch.setattr, after(20, FAULTS["exception"]))
    assert train(system, work).isfinite().all()
    assert work.record[FAST_PATHS]["checks"]
    assert "planted" in work.record[FAST_PATHS]["problem"]


PLANT_IN_TRAINING = """
import sys
if "train" in sys.argv:
    sys.path.append({tests!r})
    from fast_path_faults import FAULTS, PLANT
    PLANT["tree"](setattr, FAULTS["scale"])
"""


def test_a_run_tells_of_its_comparisons_and_the_key_reruns_nothing(tiny_model, tmp_path, request):
    study = StudyFolder.small(tmp_path, tiny_model(), training={"epochs": 1})
    output = study.snakemake("smoke")
    for work in ("training", "scoring"):
        assert f"smoke/tiny: In {work}, the fast paths agree with stock transformers" in output
    (log,) = study.results.glob("logs/smoke/**/*.log")
    assert "A checkpoint was written and read back." in log.read_text()

    adapter = "results/tiny/systems/tiny_all/fold0/adapter_model.safetensors"
    plant = PLANT_IN_TRAINING.format(tests=str(request.config.rootpath / "tests"))
    faulty = study.on_start_up(preloaded.client_code(hook=plant))
    output = study.snakemake(adapter, environment=faulty)
    assert "train/tiny_all/fold0 used stock transformers, which is slower: the fast paths differ" in output
    assert not read_record((tmp_path / adapter).with_name("training.json"))[FAST_PATHS]["used"]

    study.edit("config.yaml", lambda config: config["backbones"]["tiny"].update(fast_paths=False))
    assert study.planned_gpu_jobs(adapter) == set()


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_on_a_gpu_the_trial_is_as_long_as_the_jobs_posts(job, monkeypatch, as_on_a_gpu):
    system, work = job("qlora", "float32")
    monkeypatch.setattr(fast_paths, "LONGEST_TRIAL_POST", {"cpu": 1024} if as_on_a_gpu else {})
    PLANT["tree"](monkeypatch.setattr, lambda rule: replace(rule, window=300))
    system.fit(labelled_table(2).assign(post=lambda posts: posts["post"] * 40), work)
    assert work.record[FAST_PATHS]["used"] != as_on_a_gpu


def test_a_trial_that_runs_out_of_memory_is_tried_again(job, monkeypatch):
    system, work = job("qlora", "float32")
    errors = [torch.OutOfMemoryError]

    def out_of_memory_once(rule):
        if errors:
            raise errors.pop()
        return rule

    PLANT["tree"](monkeypatch.setattr, out_of_memory_once)
    train(system, work)
    assert work.record[FAST_PATHS]["used"]
    assert (list(work.record[FAST_PATHS]["checks"]), work.record["token_budget"]) == (["training"], 4096)


def test_a_trial_without_an_adapter_does_not_vouch_for_one_with_it(job, stock, monkeypatch):
    (system, work), (_, folder, expected) = job("qlora", "bfloat16"), stock("qlora", "bfloat16")
    right = joined.adapter_matrices
    monkeypatch.setattr(joined, "adapter_matrices", lambda layer: [5 * matrix for matrix in right(layer)])
    with flash_on_cpu():
        score(job("zero_shot", "bfloat16")[0], work)
        assert work.record[FAST_PATHS]["used"]
        pd.testing.assert_frame_equal(score(system, replace(work, folder=folder)), expected, check_exact=True)


@pytest.mark.parametrize(("kind", "calls"), [("qlora", 20), ("heads", 15)])
def test_a_number_that_is_not_finite_is_first_blamed_on_the_fast_paths(job, monkeypatch, kind, calls):
    system, work = job(kind, "float32")
    PLANT["tree"](monkeypatch.setattr, after(calls, lambda rule: replace(rule, scale=math.nan)))
    assert train(system, work).isfinite().all()
    assert work.record[FAST_PATHS]["problem"] == "gave a number that is not finite"
