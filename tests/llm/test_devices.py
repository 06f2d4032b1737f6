"""Which devices a job takes, and a model that is spread over two of them."""

import os
import subprocess
import sys
from dataclasses import astuple
from itertools import islice

import pytest
import reference
import torch
from flash_on_cpu import flash_on_cpu
from hypothesis import given
from hypothesis import strategies as st

from riskfold.core.errors import NodeFault
from riskfold.core.recipes import BackboneSettings, Scoring, Training
from riskfold.llm import gpus, loading
from riskfold.llm.backbone import Backbone
from riskfold.llm.sizes import PAPER_SHAPES, USABLE_SHARE, Footprint, layers_per_gpu
from riskfold.llm.training import accumulate_gradients, train
from riskfold.systems.language.scoring import score_posts

GB = 2**30
QWEN_72B = PAPER_SHAPES["Qwen/Qwen2.5-72B-Instruct"]
# To transformers and accelerate, these are two devices.
TWO_CPUS = [torch.device("cpu", index) for index in range(2)]


def settings(**keys):
    return BackboneSettings(model="model", **keys)


@pytest.fixture
def machine(monkeypatch):
    """Makes torch report so many GPUs of a compute capability, outside any SLURM job."""

    def report(count, capability=(8, 0)):
        answers = {
            "is_available": count > 0,
            "device_count": count,
            "get_device_capability": capability,
            "get_device_name": "Old Card",
            "get_arch_list": ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    for name in gpus.SLURM_GPU_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    yield report
    torch.backends.cuda.enable_cudnn_sdp(True)


@pytest.mark.parametrize("variable", gpus.SLURM_GPU_VARIABLES)
def test_a_job_that_cannot_use_its_gpu_fails_with_the_cause(machine, monkeypatch, variable):
    machine(0)
    assert gpus.pick_device(settings()).type == "cpu"
    monkeypatch.setenv(variable, "0" if variable.endswith("GPUS") else "1")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(NodeFault, match=r"SLURM gave this job a GPU.*built without CUDA"):
        gpus.pick_device(settings())

    def old_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    for device in ("auto", "cuda"):
        with pytest.raises(NodeFault, match="driver on your system is too old"):
            gpus.pick_device(settings(device=device))
    for keys in ({"device": "cpu"}, {"resources": {"gpus": 0}}):
        assert gpus.pick_device(settings(**keys)).type == "cpu"


def test_an_old_card_is_refused_before_any_weight_is_read(machine, tiny_model, tmp_path):
    config = loading.load_config(tiny_model())
    machine(1, (7, 0))
    with pytest.raises(NodeFault, match=r"no kernels for the Old Card.*resources.gpu_model"):
        loading.load_model(tmp_path, config, settings(dtype="float32"))
    machine(1, (7, 5))
    with pytest.raises(NodeFault, match=r"older than Ampere.*dtype to float32"):
        loading.load_model(tmp_path, config, settings())
    gpus.refuse_bfloat16_before_ampere(config, settings(dtype="float32"))


def test_a_gpu_runs_without_cudnns_attention(machine):
    machine(1)
    assert torch.backends.cuda.cudnn_sdp_enabled()
    assert gpus.pick_device(settings()).type == "cuda"
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("given_by_user", "expected"),
    [
        ({}, "expandable_segments:True"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "a"}, "a"),
        ({"PYTORCH_ALLOC_CONF": "a"}, ""),
    ],
)
def test_memory_segments_grow_unless_the_user_says_otherwise(given_by_user, expected):
    others = {name: value for name, value in os.environ.items() if not name.endswith("ALLOC_CONF")}
    code = "import os, riskfold.llm; print(os.environ.get('PYTORCH_CUDA_ALLOC_CONF', ''), end='')"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=others | given_by_user, text=True)
        == expected
    )


@pytest.mark.parametrize(
    ("asked", "present", "expected"), [(None, 4, ["cuda"]), (2, 4, ["cuda:0", "cuda:1"]), (2, 1, ["cuda"])]
)
def test_a_model_takes_the_gpus_that_it_asks_for_and_finds(machine, asked, present, expected):
    machine(present)
    assert list(map(str, gpus.pick_devices(settings(resources={"gpus": asked})))) == expected
    assert settings(resources={"gpus": asked}).identity() == settings().identity()


@pytest.mark.parametrize(("architecture", "quantisation"), [("qwen2", "nf4"), ("gemma4", "none")])
def test_a_spread_model_equals_one_on_a_single_device(
    tiny_model, tmp_path, cup, monkeypatch, architecture, quantisation
):
    folder, recipe = tiny_model(architecture), Training(examples_per_step=2, lora_dropout=0.1, warmup_share=0)
    encoder = reference.encoders(folder, cup)["evidence"]
    examples = [encoder.example(post, []) for post in reference.POSTS.values()]

    def results():
        trained = reference.with_random_adapter(folder, tmp_path, quantisation=quantisation)
        steps = list(islice(train(trained, examples, recipe), 2))
        trained.save_adapter(tmp_path, None)
        loaded = Backbone.load(folder, reference.settings(quantisation=quantisation))
        loaded.load_adapter(tmp_path)
        with flash_on_cpu():
            answers = score_posts(loaded, encoder, reference.POSTS, Scoring(max_new_tokens=3))
        return loaded.model, [number for step in steps for number in astuple(step)], answers

    _, steps_on_one, answers_on_one = results()
    monkeypatch.setattr(loading, "pick_devices", lambda _: TWO_CPUS)
    # A tensor on either calls its device "cpu", so accelerate would try to move it there again.
    monkeypatch.setattr("accelerate.hooks.set_module_tensor_to_device", lambda *_, **__: None)
    model, steps, answers = results()
    first, *_, last = model.get_decoder().layers
    assert [layer._hf_hook.execution_device for layer in (first, last)] == TWO_CPUS
    assert steps == pytest.approx(steps_on_one, rel=1e-6)
    assert answers == answers_on_one


@pytest.mark.gpu
def test_a_model_on_two_gpus_equals_one_on_a_single_gpu(tiny_model, tmp_path, cup):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    folder, changes = tiny_model(), {"device": "cuda", "dtype": "bfloat16", "quantisation": "nf4"}
    step, encoder = reference.examples(folder, cup)[:8], reference.encoders(folder, cup)["factors"]
    reference.with_random_adapter(folder, tmp_path, **changes)

    def results(count):
        backbone = Backbone.load(folder, reference.settings(**changes, resources={"gpus": count}))
        backbone.load_adapter(tmp_path)
        assert len(backbone.devices) == count
        trained = [
            weight.requires_grad_() for name, weight in backbone.model.named_parameters() if "lora_" in name
        ]
        backbone.start_training()
        accumulate_gradients(backbone, step, "examples")
        # Always Yes, so that rounding cannot tip an answer.
        answers = score_posts(backbone, encoder, reference.POSTS, Scoring(yes_above=1e-9))
        return torch.cat([weight.grad.flatten().cpu() for weight in trained]), torch.tensor(
            [*answers.values()]
        )

    for on_one, on_two in zip(results(1), results(2), strict=True):
        # GPU kernels add in no fixed order.
        assert (on_two - on_one).norm() < 0.02 * on_one.norm()


@given(st.integers(1, 100), st.integers(1, 16), st.sampled_from([None, *PAPER_SHAPES.values()]))
def test_every_layer_gets_a_gpu_and_the_first_gpu_takes_no_more_than_others(layers, count, shape):
    first, *others = counts = layers_per_gpu(layers, count, shape, settings())
    assert (sum(counts), len(counts)) == (layers, min(layers, count))
    assert all(1 <= first <= other <= min(others) + 1 for other in others)


@pytest.mark.parametrize(("count", "size"), [(2, 39 * GB), (2, 44 * GB), (4, 22 * GB)])
def test_72b_fits_smaller_cards_once_it_is_spread(count, size):
    alone, spread = (Footprint(QWEN_72B, settings(), Training(), number) for number in (1, count))
    assert alone.training(0) > size
    budgets = spread.fitted(size)
    assert min(budgets.token_budget, budgets.cache_budget) > 1750
    assert spread.training(budgets.token_budget) <= USABLE_SHARE * size
    assert spread.scoring(budgets.token_budget, budgets.cache_budget) <= USABLE_SHARE * size
    # Nothing is lost in the split.
    assert count * spread.training(0) >= alone.training(0)
