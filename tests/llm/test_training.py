import math

import pytest
import reference
import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM

from riskfold.core.errors import Refusal
from riskfold.core.recipes import Training
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import Example
from riskfold.llm.packing import Tree, split_by_budget
from riskfold.llm.training import accumulate_gradients, plan_steps, train


@pytest.fixture(scope="module")
def cup(cup):
    return reference.brief(cup)


def assert_equals_stock(folder, adapter, step, loss_mean="examples", error=1e-5, **changes):
    backbone = reference.with_random_adapter(folder, adapter, **changes)
    stock = reference.stock_model(folder, adapter, **changes)
    loss = accumulate_gradients(backbone, step, loss_mean)
    assert loss == pytest.approx(reference.accumulate(stock, step, loss_mean), abs=1e-5)
    ours, expected = reference.gradients(backbone.model), reference.gradients(stock)
    assert expected.abs().max() > 0.01
    assert (ours - expected).abs().max() < error
    assert (ours - expected).norm() / expected.norm() < error
    return backbone


# The stock Gemma 4's own gradients are 3e-5 from those that it has in float64.
@pytest.mark.parametrize(("architecture", "error"), [("qwen2", 1e-5), ("gemma4_text", 5e-5)])
@pytest.mark.parametrize("checkpointing", [True, False])
def test_a_packed_step_equals_batch_1_accumulation(
    tiny_model, tmp_path, cup, architecture, error, checkpointing
):
    folder = tiny_model(architecture)
    step = reference.examples(folder, cup)[:8]
    assert assert_equals_stock(
        folder, tmp_path, step, error=error, gradient_checkpointing=checkpointing
    ).uses_prefix_tree


@pytest.mark.parametrize("loss_mean", ["examples", "tokens"])
@pytest.mark.parametrize("token_budget", [1, 500])
def test_splitting_a_short_step_does_not_rescale_it(tiny_model, tmp_path, cup, token_budget, loss_mean):
    step = reference.examples(tiny_model(), cup)[:5]
    assert len(list(split_by_budget(step, token_budget))) > 1
    assert_equals_stock(tiny_model(), tmp_path, step, loss_mean, token_budget=token_budget)


def test_nf4_gradients_equal_the_stock_model(tiny_model, tmp_path, cup):
    step = reference.examples(tiny_model(), cup)[:4]
    backbone = assert_equals_stock(tiny_model(), tmp_path, step, quantisation="nf4")
    assert backbone.model.get_base_model().model.layers[0].mlp.up_proj.base_layer.weight.quant_type == "nf4"


@pytest.mark.parametrize("width", [48, 96])
def test_nf4_rows_that_split_a_block_are_unpacked_rightly(tiny_model, tmp_path, width):
    config = AutoConfig.from_pretrained(tiny_model(), intermediate_size=width)
    model = AutoModelForCausalLM.from_config(config)
    stored = model.model.layers[0].mlp.down_proj.weight.data
    # Blocks of unlike scales, each with only values that NF4 holds exactly.
    stored.copy_(stored.sign() * (1 + torch.arange(stored.numel()) // 64 % 3).view_as(stored))
    model.save_pretrained(tmp_path)
    loaded = Backbone.load(tmp_path, reference.settings(quantisation="nf4")).model
    layer, inputs = loaded.model.layers[0].mlp.down_proj, torch.eye(width, requires_grad=True)
    weights = layer(inputs).T
    weights.diagonal().sum().backward()
    assert layer.weight.quant_type == "nf4"
    torch.testing.assert_close(weights, stored, rtol=0.02, atol=0)
    torch.testing.assert_close(inputs.grad[:48], stored[:48], rtol=0.02, atol=0)


def test_a_model_with_dynamic_rotary_embeddings_runs_unpacked_and_says_so(tiny_model, tmp_path, cup, caplog):
    folder = tiny_model("unpacked")
    assert not assert_equals_stock(folder, tmp_path, reference.examples(folder, cup)[:3]).uses_prefix_tree
    assert "running unpacked" in caplog.text


def test_an_eval_pass_leaves_nf4_gradients_intact(tiny_model, tmp_path, cup):
    step = reference.examples(tiny_model(), cup)[:2]
    backbone = reference.with_random_adapter(tiny_model(), tmp_path, quantisation="nf4")
    accumulate_gradients(backbone, step, "examples")
    before = reference.gradients(backbone.model)
    backbone.model.zero_grad()
    backbone.model.eval()
    with torch.no_grad():
        backbone.logits([5, 6, 7], range(3), [2], Tree([Example((5,), [6, 7, 8], [2])]))
    backbone.model.train()
    accumulate_gradients(backbone, step, "examples")
    assert torch.equal(reference.gradients(backbone.model), before)


@pytest.mark.parametrize(("checkpointing", "passes"), [(True, 2), (False, 1)])
def test_checkpointing_runs_each_layer_twice(tiny_model, tmp_path, cup, checkpointing, passes):
    backbone = reference.with_random_adapter(tiny_model(), tmp_path, gradient_checkpointing=checkpointing)
    calls = []
    backbone.model.get_base_model().model.layers[0].self_attn.register_forward_pre_hook(
        lambda *_: calls.append(1)
    )
    accumulate_gradients(backbone, reference.examples(tiny_model(), cup)[:2], "examples")
    assert len(calls) == passes


def test_changing_one_branch_leaves_the_others_unchanged(tiny_model):
    backbone = Backbone.load(tiny_model(), reference.settings())

    def logits(middle):
        tree = Tree([Example((5, 6), branch, [2]) for branch in ([7, 8, 9], middle, [10, 11, 12])])
        return backbone.logits(tree.tokens, tree.positions, tree.readouts, tree)

    first, second = logits([20, 21, 22]), logits([30, 31, 32])
    assert torch.equal(first[[0, 2]], second[[0, 2]])
    assert not torch.allclose(first[1], second[1])


def test_a_whole_run_equals_a_plain_loop(tiny_model, tmp_path, cup):
    folder = tiny_model()
    examples = [example for example in reference.examples(folder, cup) if len(example.answers) < 24]
    recipe = Training(examples_per_step=4, learning_rate=1e-3, warmup_share=0.3, max_grad_norm=1.0)
    backbone = reference.with_random_adapter(folder, tmp_path)
    records = list(train(backbone, examples, recipe))

    stock = reference.stock_model(folder, tmp_path)
    optimiser = torch.optim.AdamW([p for p in stock.parameters() if p.requires_grad], weight_decay=0)
    steps = plan_steps(examples, 2, 4, recipe.seed)
    assert [len(step) for step in steps] == [4, 4, 2] * 2
    for number, (step, record) in enumerate(zip(steps, records, strict=True)):
        rate = 1e-3 * (number / 2 if number < 2 else (1 + math.cos(math.pi * (number - 2) / 4)) / 2)
        optimiser.param_groups[0]["lr"] = rate
        assert (record.loss, record.learning_rate) == pytest.approx(
            (reference.accumulate(stock, step), rate), rel=1e-4
        )
        assert torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0) > 1
        optimiser.step()
        optimiser.zero_grad()


def test_each_epoch_holds_every_example_once():
    examples = list(range(21))
    steps = plan_steps(examples, 2, 8, 42)
    first, second = ([example for step in epoch for example in step] for epoch in (steps[:3], steps[3:]))
    assert sorted(first) == sorted(second) == examples
    assert first != second


def test_a_loss_that_is_not_finite_stops_training(tiny_model, tmp_path, cup):
    backbone = reference.with_random_adapter(tiny_model(), tmp_path)
    backbone.model.get_output_embeddings().weight.data[0] = math.nan
    with pytest.raises(Refusal, match="not finite at step 1"):
        next(train(backbone, reference.examples(tiny_model(), cup)[:2], Training()))


def test_only_the_adapter_is_fp32_and_stock_peft_opens_it(tiny_model, tmp_path):
    backbone = reference.with_random_adapter(tiny_model(), tmp_path, quantisation="nf4", dtype="bfloat16")
    in_fp32 = {name for name, p in backbone.model.named_parameters() if p.dtype == torch.float32}
    assert in_fp32 == {name for name, p in backbone.model.named_parameters() if p.requires_grad}
    assert len(in_fp32) == 2 * 7 * 2
    opened = dict(PeftModel.from_pretrained(reference.stock_model(tiny_model()), tmp_path).named_parameters())
    assert all(torch.equal(opened[name], backbone.model.get_parameter(name)) for name in in_fp32)
