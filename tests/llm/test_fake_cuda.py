"""The engine's CUDA path on fake tensors: they hold no numbers, but a wrong device or shape fails."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
import reference
import torch
from flash_on_cpu import choosing_flash

from benchmarks.fake_cuda import Kernels, fake_backbone, fake_cuda
from benchmarks.kernels import count_kernels
from riskfold.core.recipes import BackboneSettings, Scoring, Training
from riskfold.gpu_check.random_models import SHAPES
from riskfold.llm.loading import load_config
from riskfold.llm.training import loss_share, train
from riskfold.systems.language.scoring import score_posts

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU's own tests run here"),
    pytest.mark.xdist_group("forkserver"),
]
RECIPE = Training(epochs=1, lora_dropout=0.1, max_grad_norm=1.0)


@pytest.fixture(scope="module")
def elsewhere():
    """Calls a function in a fresh process, since fake CUDA cannot be undone."""
    with ProcessPoolExecutor(1, reference.forkserver()) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def loss_and_answers(config, examples, encoders, gpus):
    with fake_cuda(gpus):
        backbone = fake_backbone(config, BackboneSettings(model="fake", resources={"gpus": gpus}))
        backbone.add_adapter(RECIPE)
        trained = {
            (str(weight.device), weight.dtype)
            for weight in backbone.model.parameters()
            if weight.requires_grad
        }
        assert trained == {(f"cuda:{index}", torch.float32) for index in range(gpus)}
        with Kernels() as training:
            loss = loss_share(backbone, examples, examples, "examples")
        assert (str(loss.device), loss.dtype, loss.requires_grad) == ("cuda:0", torch.float32, True)
        with Kernels() as scoring:
            for encoder in encoders:
                answers = score_posts(backbone, encoder, reference.POSTS, Scoring(max_new_tokens=2))
                assert answers.keys() == reference.POSTS.keys()
    return [kernels.counts["_flash_attention_forward"] for kernels in (training, scoring)]


@pytest.mark.parametrize(("architecture", "gpus"), [("qwen2", 1), ("qwen3", 2), ("gemma2", 2)])
def test_the_loss_and_the_answers_are_computed_on_one_gpu_and_on_two(
    elsewhere, tiny_model, cup, architecture, gpus
):
    folder = tiny_model(architecture)
    encoders = [reference.encoders(folder, cup)[task] for task in ("risk", "evidence")]
    calls = elsewhere(
        loss_and_answers, load_config(folder), reference.examples(folder, cup)[:3], encoders, gpus
    )
    # One for each of two layers: in training's pass, and in one pass for the choice and two for evidence.
    # No fused kernel caps Gemma 2's scores.
    assert calls == ([0, 0] if architecture == "gemma2" else [2, 6])


def gradients_of_a_step(config, examples):
    with fake_cuda(), choosing_flash():
        backbone = fake_backbone(config, BackboneSettings(model="fake", device="cpu"))
        backbone.add_adapter(RECIPE)
        reached = []
        for weight in backbone.model.parameters():
            if weight.requires_grad:
                weight.register_hook(lambda gradient: reached.append(gradient.dtype))
        list(train(backbone, examples, RECIPE))
    return reached


def test_a_whole_step_runs_through_the_backward_pass_of_flash_attention(elsewhere, tiny_model, cup):
    examples = reference.examples(tiny_model(), cup)[:3]
    assert elsewhere(gradients_of_a_step, load_config(tiny_model()), examples) == [torch.float32] * 2 * 7 * 2


def test_a_decoding_pass_of_72b_launches_under_2000_operators_for_32_posts_or_more(elsewhere):
    shape = SHAPES["qwen2.5-72b"]
    shallow, deep = (elsewhere(count_kernels, replace(shape, layers=layers), 32) for layers in (1, 2))
    assert elsewhere(count_kernels, replace(shape, layers=1), 64) == shallow
    per_layer = deep["decoding"] - shallow["decoding"]
    assert per_layer["_flash_attention_forward"] == 1
    # At this many tokens, a GPU would run each such product as several kernels.
    assert "gemm_4bit" not in deep["decoding"]
    assert shallow["decoding"].total() + (shape.layers - 1) * per_layer.total() < 2000
