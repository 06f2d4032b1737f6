"""Each faster path against the plain computation that it replaces."""

import gc
import weakref

import pytest
import reference
import torch

from riskfold.core.recipes import Scoring
from riskfold.llm import attention, blockwise, generation
from riskfold.llm.backbone import Backbone
from riskfold.llm.training import accumulate_gradients
from riskfold.systems.language.scoring import score_posts


def plain_attention(query, key, value, scale):
    key, value = (one.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for one in (key, value))
    visible = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril(key.shape[2] - query.shape[2])
    return (query @ key.mT * scale).masked_fill(~visible, -torch.inf).softmax(dim=-1) @ value


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 30), (64, 64), (65, 100), (150, 333)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.01)])
def test_blockwise_attention_and_its_gradients_equal_the_formula(queries, keys, dtype, error):
    torch.manual_seed(0)
    sizes = [(6, queries), (2, keys), (2, keys), (6, queries)]
    *inputs, gradient = (torch.randn(1, *size, 16).to(dtype) for size in sizes)
    results = []
    for attend, own_dtype in [(blockwise.attend_blockwise, dtype), (plain_attention, torch.float64)]:
        leaves = [one.to(own_dtype).detach().requires_grad_() for one in inputs]
        output = attend(*leaves, 0.25)
        results.append([output, *torch.autograd.grad(output, leaves, gradient.to(own_dtype))])
    for ours, expected in zip(*results, strict=True):
        assert (ours - expected).norm() <= error * expected.norm()


def test_large_scores_keep_their_precision_in_bfloat16():
    """As the bias of Qwen's keys makes them."""
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 80, 16).bfloat16()
    query[..., 0] = key[..., 0] = 64
    expected = plain_attention(query.double(), key.double(), value.double(), 0.25)
    with torch.autocast("cpu", torch.bfloat16):
        ours = attention.attend_causally(query, key, value, 0.25)
    assert (ours - expected).norm() < 0.01 * expected.norm()


def test_bfloat16_is_as_near_to_float32_as_the_stock_models_is(tiny_model, tmp_path, cup):
    folder, changes = tiny_model(), {"quantisation": "nf4", "dtype": "bfloat16"}
    step = reference.examples(folder, cup)[:3]
    backbone = reference.with_random_adapter(folder, tmp_path, **changes)
    accumulate_gradients(backbone, step, "examples")
    stock = reference.stock_model(folder, tmp_path, **changes)
    reference.accumulate(stock, step)
    rounded = reference.gradients(stock)
    stock.zero_grad()
    for module in stock.float().modules():
        module.compute_dtype = torch.float32
    reference.accumulate(stock, step)
    exact = reference.gradients(stock)
    assert (reference.gradients(backbone.model) - exact).norm() < 1.5 * (rounded - exact).norm()

    encoder, post = reference.encoders(folder, cup)["factors"], reference.POSTS["a"]
    # Always Yes, so that rounding cannot tip an answer.
    answer = score_posts(backbone, encoder, {"a": post, "b": "Tired."}, Scoring(yes_above=1e-9))["a"]
    assert answer == pytest.approx(reference.score(stock, encoder, post, 0, 1e-9), abs=0.02)


@pytest.mark.parametrize("most_tokens", [1, 2, 7, 20])
def test_drafts_save_passes_and_change_no_text(tiny_model, cup, monkeypatch, most_tokens):
    encoder, stock = reference.encoders(tiny_model(), cup)["evidence"], reference.stock_model(tiny_model())
    encoder.chat.stop_tokens = set(range(0, 700, 17))
    # The reference's tokens, not their text.
    monkeypatch.setattr(encoder.chat, "decode", list)
    expected = {
        row: reference.score(stock, encoder, post, most_tokens) for row, post in reference.POSTS.items()
    }
    ahead = {tuple(encoder.question(post)): expected[row] for row, post in reference.POSTS.items()}

    def partly_right(question, written, size):
        """A random model copies nothing, so its drafts come from the reference, with a fault in some."""
        drafted = [*ahead[tuple(question)], 17, 5, 5][len(written) :][: size - len(question) % 3]
        return [token + (place == len(written) % 5 + 1) for place, token in enumerate(drafted)]

    monkeypatch.setattr(generation, "draft", partly_right)
    backbone, passes = Backbone.load(tiny_model(), reference.settings()), []
    backbone.model.get_input_embeddings().register_forward_pre_hook(lambda *_: passes.append(1))
    assert score_posts(backbone, encoder, reference.POSTS, Scoring(max_new_tokens=most_tokens)) == expected
    assert max(map(len, expected.values())) == most_tokens
    assert len(passes) <= 3 + most_tokens / 2


@pytest.mark.parametrize(
    ("written", "expected"), [([9], []), ([2], [3, 4]), ([9, 4, 2], [5, 6]), ([5, 6], [7]), ([7], [])]
)
def test_a_draft_continues_the_best_match_in_the_post(written, expected):
    assert generation.draft([1, 2, 3, 4, 2, 5, 6, 7], written, 2) == expected


def test_dropout_and_a_disabled_adapter_act_as_in_peft(tiny_model, tmp_path):
    backbone = reference.with_random_adapter(tiny_model(), tmp_path)
    models, inputs = [backbone.model, reference.stock_model(tiny_model(), tmp_path)], torch.randn(1, 9, 64)
    outputs = []
    for model in models:
        layer = model.get_decoder().layers[0].mlp.up_proj
        layer.lora_dropout["default"] = torch.nn.Dropout(0.5)
        torch.manual_seed(0)
        with model.disable_adapter():
            disabled = layer(inputs)
        outputs.append(torch.cat([layer(inputs), disabled]))
    assert torch.allclose(*outputs, atol=1e-6)
    assert not torch.allclose(*outputs[0], atol=1e-3)


def test_an_unloaded_adapter_is_freed_without_the_garbage_collector(tiny_model, tmp_path):
    reference.with_random_adapter(tiny_model(), tmp_path)
    backbone = Backbone.load(tiny_model(), reference.settings())
    backbone.load_adapter(tmp_path)
    layer = weakref.ref(backbone.model.get_decoder().layers[0].mlp.up_proj)
    gc.collect()
    gc.disable()
    try:
        backbone.model.unload()
        assert layer() is None
    finally:
        gc.enable()


def test_ten_times_the_posts_take_no_more_tokens_each_and_no_larger_pass(tiny_model, cup):
    encoder = reference.encoders(tiny_model(), cup)["risk"]

    def passes(times):
        backbone, sizes = Backbone.load(tiny_model(), reference.settings(token_budget=400)), []
        embeddings = backbone.model.get_input_embeddings()
        embeddings.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
        posts = dict(enumerate([*reference.POSTS.values()] * 2 * times))
        score_posts(backbone, encoder, posts, Scoring())
        assert sum(sizes) == backbone.useful_tokens
        return sizes

    few, many = passes(1), passes(10)
    assert sum(many) - len(encoder.trunk) == 10 * (sum(few) - len(encoder.trunk))
    assert max(many) <= 400
