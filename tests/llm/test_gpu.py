"""The equivalences on CUDA. In bf16 the two sides round differently, so the tolerances are wider."""

from itertools import islice

import numpy as np
import pytest
import reference
import torch
from planted import CODEBOOK, planted_posts

from riskfold.core.codebook import Codebook
from riskfold.core.recipes import Scoring, Training
from riskfold.gpu_check.random_models import random_model
from riskfold.llm.backbone import Backbone
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.families import FAMILIES
from riskfold.llm.fast.attention import AttentionRule, attend_causally
from riskfold.llm.fast.flash import FlashPass, Segment
from riskfold.llm.fast.joined import JOINED_MODEL_TYPES
from riskfold.llm.sizes import Footprint, Shape
from riskfold.llm.training import accumulate_gradients, train
from riskfold.systems.language.scoring import score_posts

pytestmark = pytest.mark.gpu


@pytest.fixture
def last_layer_kept(monkeypatch):
    """A tiny model fits any card, and so would never compute a layer twice."""
    monkeypatch.setattr(Footprint, "layers_to_keep", lambda *_: 1)


# dtype, quantisation, relative gradient error, probability error
PRECISIONS = [
    ("float32", "none", 1e-4, 1e-4),
    ("bfloat16", "none", 0.05, 0.03),
    ("bfloat16", "nf4", 0.05, 0.03),
]


# In bfloat16, rounding would send some tokens to other experts. The rest are left out to save time.
IN_EVERY_PRECISION = [*JOINED_MODEL_TYPES, "gemma3_text"]
CASES = [
    (family, *precision)
    for family in FAMILIES
    for precision in (PRECISIONS if family in IN_EVERY_PRECISION else PRECISIONS[:1])
]


@pytest.mark.parametrize("window", [None, 1, 70])
@pytest.mark.parametrize("sizes", [[1, 1, 1], [3, 9, 1], [200, 40, 130]])
@pytest.mark.parametrize("width", [128, 256])
def test_one_call_of_flash_attention_equals_a_call_for_each_row(window, sizes, width):
    torch.manual_seed(0)
    trunk, rows = range(150), [range(150, 400), range(400, 450), range(500, 630)]
    rule = AttentionRule(width**-0.5, window)
    query, states, gradient = (
        torch.randn(tokens, heads, width, device="cuda").bfloat16().requires_grad_()
        for tokens, heads in [(sum(sizes), 8), (630, 4), (sum(sizes), 8)]
    )
    segments = [Segment(size, [trunk, row]) for size, row in zip(sizes, rows, strict=True)]
    ours, plain = FlashPass(segments).attend(query, states, rule), []
    for queries, row in zip(query.split(sizes), rows, strict=True):
        inputs = queries, *states[[*trunk, *row]].chunk(2, dim=1)
        plain.append(attend_causally(*(tensor.float().transpose(0, 1)[None] for tensor in inputs), rule)[0])
    results = [
        torch.cat(
            [
                tensor.float().flatten()
                for tensor in (output, *torch.autograd.grad(output, [query, states], gradient))
            ]
        )
        for output in (ours, torch.cat(plain, dim=1).transpose(0, 1))
    ]
    assert (results[0] - results[1]).norm() < 0.02 * results[1].norm()


@pytest.mark.usefixtures("last_layer_kept")
@pytest.mark.parametrize(
    ("architecture", "dtype", "quantisation", "gradient_error", "probability_error"), CASES
)
def test_training_and_scoring_equal_the_stock_model(
    tiny_model, tmp_path, cup, architecture, dtype, quantisation, gradient_error, probability_error
):
    folder, changes = (
        tiny_model(architecture),
        {"device": "cuda", "dtype": dtype, "quantisation": quantisation},
    )
    backbone = reference.with_random_adapter(folder, tmp_path, **changes)
    stock = reference.stock_model(folder, tmp_path, **changes)
    step = reference.examples(folder, cup)[:8]
    first, last, layers = [], [], backbone.model.get_decoder().layers
    for layer, calls in [(layers[0], first), (layers[-1], last)]:
        layer.self_attn.register_forward_pre_hook(lambda *_, calls=calls: calls.append(1))
    loss = accumulate_gradients(backbone, step, "examples")
    # With no estimate of its memory, a model computes every layer again.
    assert len(first) == (2 if FAMILIES[architecture].is_uniform else 1) * len(last) > 0
    assert loss == pytest.approx(reference.accumulate(stock, step), rel=gradient_error / 10)
    ours, expected = reference.gradients(backbone.model), reference.gradients(stock)
    gradient = ((ours - expected).norm() / expected.norm()).item()

    errors = []
    for task in ("risk", "factors") if architecture in IN_EVERY_PRECISION else ("risk",):
        encoder = reference.encoders(folder, cup)[task]
        for row_id, answer in score_posts(backbone, encoder, reference.POSTS, Scoring()).items():
            plain = np.array(reference.score(stock.eval(), encoder, reference.POSTS[row_id], 0))
            # After a factor that rounding tips over 0.5, the two sides read different text.
            tipped = np.flatnonzero((plain > 0.5) != (np.array(answer) > 0.5))
            errors.append(np.abs(plain - answer)[: tipped[0] + 1 if len(tipped) else None].max())
    print(f"{architecture} {dtype} {quantisation}: gradient {gradient:.1e}, probability {max(errors):.1e}")
    assert gradient < gradient_error
    assert max(errors) < probability_error


def test_an_nf4_adapter_learns_to_copy_and_reloads(tiny_model, tmp_path):
    folder, changes = tiny_model(), {"device": "cuda", "dtype": "bfloat16", "quantisation": "nf4"}
    encoder = reference.encoders(folder, Codebook(**CODEBOOK))["evidence"]
    posts = planted_posts(160).set_index("row_id")
    seen, unseen = posts[:120], posts[120:]
    examples = [
        encoder.example(row.post, [] if row.evidence == "none" else [row.evidence])
        for row in seen.itertuples()
    ]
    recipe = Training(epochs=15, learning_rate=3e-3, max_grad_norm=1.0)
    backbone = Backbone.load(folder, reference.settings(**changes))
    backbone.add_adapter(recipe)
    list(train(backbone, examples, recipe))
    backbone.save_adapter(tmp_path, None)

    reloaded = Backbone.load(folder, reference.settings(**changes))
    reloaded.load_adapter(tmp_path)
    answers = score_posts(reloaded, encoder, unseen["post"].to_dict(), Scoring())
    assert np.mean([answers[row.Index].strip() == row.evidence for row in unseen.itertuples()]) >= 0.9
    stock = reference.stock_model(folder, tmp_path, **changes).eval()
    assert answers == {
        row.Index: reference.score(stock, encoder, row.post, 128) for row in unseen.itertuples()
    }


@pytest.mark.usefixtures("last_layer_kept")
def test_a_resumed_run_equals_an_unbroken_one(tiny_model, tmp_path, cup):
    folder = tiny_model()
    examples, recipe = reference.examples(folder, cup), Training(examples_per_step=4, lora_dropout=0.1)

    def run(name, steps=None):
        backbone = Backbone.load(
            folder, reference.settings(device="cuda", dtype="bfloat16", quantisation="nf4")
        )
        backbone.add_adapter(recipe)
        list(islice(train(backbone, examples, recipe, Checkpoint(tmp_path / name, "digest", 0)), steps))
        return torch.cat([p.flatten() for name, p in backbone.model.named_parameters() if "lora_B" in name])

    unbroken, halfway = run("unbroken"), run("broken", 4)
    errors = [((weights - unbroken).norm() / unbroken.norm()).item() for weights in (run("broken"), halfway)]
    print(f"resumed {errors[0]:.1e}, halfway {errors[1]:.1e}")
    # GPU kernels add in no fixed order.
    assert errors[0] < 0.02 < errors[1]


def test_really_running_out_of_memory_lowers_the_budget(tiny_model, tmp_path, cup):
    folder = tiny_model()
    encoder = reference.encoders(folder, cup)["risk"]
    examples = [encoder.example("word " * 1000, "Attempt")] * 64
    recipe = Training(examples_per_step=64, epochs=1)

    def first_loss():
        changes = {"device": "cuda", "token_budget": 2**17, "gradient_checkpointing": False}
        backbone = reference.with_random_adapter(folder, tmp_path, **changes)
        return next(train(backbone, examples, recipe)).loss, backbone.settings.token_budget

    torch.cuda.reset_peak_memory_stats()
    loss, budget = first_loss()
    half = torch.cuda.max_memory_allocated() / 2 / torch.cuda.get_device_properties(0).total_memory
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(half)
    try:
        squeezed_loss, squeezed_budget = first_loss()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert squeezed_budget < budget
    assert squeezed_loss == pytest.approx(loss, rel=1e-4)


def test_the_derived_budgets_hold_on_a_small_card(tiny_model, cup):
    encoder, post = reference.encoders(tiny_model(), cup)["factors"], "word " * 2000
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(6 * 2**30 / torch.cuda.mem_get_info()[1])
    try:
        model = random_model(Shape(2048, 8192, 16, 16, 4, 128, 32000), torch.device("cuda"))
        backbone = Backbone(model, reference.settings(device="cuda", dtype="bfloat16", quantisation="nf4"))
        backbone.add_adapter(Training())
        derived = backbone.settings
        list(train(backbone, [encoder.example(post, [])] * 8, Training()))
        list(train(backbone, [encoder.example("word", [])] * 8, Training()))
        recomputed = [layer.gradient_checkpointing for layer in backbone.model.get_decoder().layers]
        score_posts(backbone, encoder, dict.fromkeys(map(str, range(64)), post), Scoring())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert backbone.settings == derived
    assert set(recomputed) == {True, False}
