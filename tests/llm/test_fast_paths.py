"""Each faster path against the plain computation that it replaces."""

import gc
import weakref
from contextlib import nullcontext

import pytest
import reference
import torch
from flash_on_cpu import flash_on_cpu
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from riskfold.core.errors import Refusal
from riskfold.core.recipes import Scoring, Training
from riskfold.llm import generation
from riskfold.llm.backbone import Backbone
from riskfold.llm.decoding import Trunk
from riskfold.llm.fast import attention, blockwise, int8, joined, merged
from riskfold.llm.fast.joined import JoinedModel
from riskfold.llm.quantised import load_quantised
from riskfold.llm.training import accumulate_gradients
from riskfold.systems.language.scoring import score_posts


@pytest.fixture(autouse=True)
def blockwise_on_any_cpu(monkeypatch):
    monkeypatch.setattr(blockwise, "HAS_BFLOAT16", True)


def plain_attention(query, key, value, scale):
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
    visible = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril(key.shape[2] - query.shape[2])
    return (query @ key.mT * scale).masked_fill(~visible, -torch.inf).softmax(dim=-1) @ value


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 30), (64, 64), (65, 100), (150, 333)])
@pytest.mark.parametrize(
    ("ours", "dtype", "error"),
    [
        (blockwise.attend_blockwise, torch.float32, 1e-5),
        (blockwise.attend_blockwise, torch.bfloat16, 0.01),
        (blockwise.attend_in_steps, torch.float32, 1e-5),
    ],
)
def test_blockwise_attention_and_its_gradients_equal_the_formula(queries, keys, ours, dtype, error):
    torch.manual_seed(0)
    sizes = [(6, queries), (2, keys), (2, keys), (6, queries)]
    *inputs, gradient = (torch.randn(1, *size, 16).to(dtype) for size in sizes)
    results = []
    for attend, own_dtype in [(ours, dtype), (plain_attention, torch.float64)]:
        leaves = [tensor.to(own_dtype).detach().requires_grad_() for tensor in inputs]
        output = attend(*leaves, 0.25)
        results.append([output, *torch.autograd.grad(output, leaves, gradient.to(own_dtype))])
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() <= error * expected.norm() + 1e-6


def test_large_scores_keep_their_precision_in_bfloat16():
    """As the bias of Qwen's keys makes them."""
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 80, 16).bfloat16()
    query[..., 0] = key[..., 0] = 64
    expected = plain_attention(query.double(), key.double(), value.double(), 0.25)
    with torch.autocast("cpu", torch.bfloat16):
        ours = attention.attend_causally(query, key, value, attention.AttentionRule(0.25))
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

    encoder, post = reference.encoders(folder, reference.brief(cup))["factors"], reference.POSTS["a"]
    # Always Yes, so that rounding cannot tip an answer.
    expected = reference.score(stock, encoder, post, 0, 1e-9)
    for path in (nullcontext, flash_on_cpu):
        with path():
            answers = score_posts(backbone, encoder, {"a": post, "b": "Tired."}, Scoring(yes_above=1e-9))
        assert answers["a"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("quantisation", "fused_tokens"), [("none", 0), ("nf4", 0), ("nf4", 10**6)])
def test_joined_projections_hold_no_weight_twice_and_follow_any_adapter(
    tiny_model, cup, monkeypatch, quantisation, fused_tokens
):
    monkeypatch.setattr(joined, "MOST_FUSED_TOKENS", fused_tokens)
    backbone = Backbone.load(tiny_model(), reference.settings(quantisation=quantisation))
    encoder, mlp = reference.encoders(tiny_model(), cup)["risk"], backbone.model.get_decoder().layers[0].mlp
    for modules in (None, ["v_proj", "down_proj"], ["gate_proj"], None):
        backbone.remove_adapter()
        if modules:
            backbone.add_adapter(Training(lora_modules=modules, lora_alpha=24))
            for name, weight in backbone.model.named_parameters():
                if "lora_B" in name:
                    torch.nn.init.normal_(weight, std=0.05)
        expected = score_posts(backbone, encoder, reference.POSTS, Scoring())
        with flash_on_cpu(), torch.no_grad():
            assert isinstance(Trunk(backbone, [5]).model, JoinedModel)
            for row_id, answer in score_posts(backbone, encoder, reference.POSTS, Scoring()).items():
                assert answer == pytest.approx(expected[row_id], abs=1e-5)
    assert (
        mlp.gate_proj.weight.untyped_storage().data_ptr() == mlp.up_proj.weight.untyped_storage().data_ptr()
    )


@pytest.mark.parametrize(("architecture", "quantisation"), [("qwen2", "nf4"), ("qwen3", "none")])
def test_merged_layers_equal_the_stock_model_and_only_a_small_one_is_copied(
    tiny_model, tmp_path, cup, monkeypatch, architecture, quantisation
):
    monkeypatch.setattr(merged, "BLOCK_TOKENS", 7)
    folder = tiny_model(architecture)
    backbone = reference.with_random_adapter(folder, tmp_path, quantisation=quantisation)
    stock = reference.stock_model(folder, tmp_path, quantisation=quantisation)
    encoder, post = reference.encoders(folder, reference.brief(cup))["factors"], reference.POSTS["a"]
    answers = score_posts(backbone, encoder, reference.POSTS, Scoring())
    assert answers["a"] == pytest.approx(reference.score(stock, encoder, post, 0), abs=1e-4)
    with torch.no_grad():
        assert isinstance(Trunk(backbone, [5]).model, JoinedModel)
        monkeypatch.setattr(merged, "MOST_MERGED_WEIGHTS", 1000)
        assert Trunk(backbone, [5]).model is backbone


@pytest.mark.parametrize("width", [576, 40])
def test_an_int8_product_is_near_the_exact_one_for_tokens_of_any_size(width):
    torch.manual_seed(0)
    weight, bias, inputs = torch.randn(48, width), torch.randn(48), torch.randn(9, width)
    inputs *= torch.tensor([0, 0.01, 1, 1, 1, 1, 1, 100, 1e4])[:, None]
    expected = inputs @ weight.T + bias
    assert (
        (int8.Int8Product(weight, bias)(inputs) - expected).norm(dim=1) < 0.03 * expected.norm(dim=1)
    ).all()


def test_an_int8_kernel_that_overflows_is_refused(monkeypatch):
    int8.require_sound_kernel()
    right = int8._integer_product
    monkeypatch.setattr(
        int8, "_integer_product", lambda *weight: lambda rows: right(*weight)(rows).clamp(max=2**15)
    )
    with pytest.raises(Refusal, match="cannot compute in int8"):
        int8.require_sound_kernel()


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("bfloat16", 0.03)])
def test_an_adapter_on_the_head_counts_in_the_labels_probabilities(tiny_model, tmp_path, cup, dtype, error):
    backbone = Backbone.load(tiny_model(), reference.settings(dtype=dtype))
    encoder, post = reference.encoders(tiny_model(), cup)["risk"], reference.POSTS["a"]
    without = score_posts(backbone, encoder, {"a": post}, Scoring())["a"]
    backbone.add_adapter(Training(lora_modules=["lm_head"]))
    torch.nn.init.normal_(backbone.model.lm_head.lora_B["default"].weight, std=0.2)
    backbone.save_adapter(tmp_path, None)
    backbone.load_adapter(tmp_path)
    expected = reference.score(reference.stock_model(tiny_model(), tmp_path), encoder, post, 0)
    assert without != pytest.approx(expected, abs=0.1)
    for path in (nullcontext, flash_on_cpu):
        with path():
            assert score_posts(backbone, encoder, {"a": post}, Scoring())["a"] == pytest.approx(
                expected, abs=error
            )


def test_joined_layers_take_nf4_weights_that_were_stored_for_another_dtype(tiny_model, tmp_path, cup):
    stored = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="float32"
    )
    model = AutoModelForCausalLM.from_pretrained(tiny_model(), quantization_config=stored, device_map="cpu")
    model.save_pretrained(tmp_path)
    backbone = load_quantised(tmp_path, reference.settings(quantisation="nf4", dtype="bfloat16"))
    backbone.add_adapter(Training())
    encoder, posts = reference.encoders(tiny_model(), cup)["risk"], {"a": reference.POSTS["a"]}
    expected = score_posts(backbone, encoder, posts, Scoring())
    with flash_on_cpu():
        assert score_posts(backbone, encoder, posts, Scoring())["a"] == pytest.approx(expected["a"], abs=0.02)


@pytest.mark.parametrize(
    ("most_tokens", "path"),
    [(1, nullcontext), (2, nullcontext), (7, flash_on_cpu), (20, nullcontext), (20, flash_on_cpu)],
)
def test_drafts_save_passes_and_change_no_text(tiny_model, cup, monkeypatch, most_tokens, path):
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
    with path():
        assert (
            score_posts(backbone, encoder, reference.POSTS, Scoring(max_new_tokens=most_tokens)) == expected
        )
    assert max(map(len, expected.values())) == most_tokens
    assert len(passes) <= 3 + most_tokens / 2


@pytest.mark.parametrize(
    ("written", "expected"), [([9], []), ([2], [3, 4]), ([9, 4, 2], [5, 6]), ([5, 6], [7]), ([7], [])]
)
def test_a_draft_continues_the_best_match_in_the_post(written, expected):
    assert generation.draft([1, 2, 3, 4, 2, 5, 6, 7], written, 2) == expected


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
