"""The memory estimate against the tensors that the engine really holds."""

import weakref
from itertools import product

import pytest
import reference
import torch
from planted import CODEBOOK, labelled_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from riskfold.core.codebook import Codebook
from riskfold.core.recipes import BackboneSettings as Settings
from riskfold.core.recipes import Scoring, Training
from riskfold.llm import backbone, sizes
from riskfold.llm.fast import attention
from riskfold.llm.memory import within_memory
from riskfold.llm.sizes import PAPER_SHAPES, Footprint, Shape
from riskfold.llm.training import accumulate_gradients
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.recipe import HeadsEntry, heads_memory
from riskfold.systems.language.scoring import score_posts

GB = 2**30


class PeakBytes(TorchDispatchMode):
    """Of the tensors that are made within it."""

    def __init__(self):
        super().__init__()
        self.peak, self._live = 0, weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        output = operation(*args, **kwargs or {})
        given = {leaf.untyped_storage() for leaf in tree_leaves(args) if torch.is_tensor(leaf)}
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(output) if torch.is_tensor(leaf)):
            if storage not in given:
                self._live[storage] = storage.nbytes()
        self.peak = max(self.peak, sum(self._live.values()))
        return output


@pytest.fixture
def card(monkeypatch):
    """Makes the CPU pass for a GPU of some bytes, whose attention kernel stores no weights and no mask."""
    monkeypatch.setattr(attention, "suits_blocks", lambda _: False)
    monkeypatch.setattr(attention, "causal_lower_right", lambda *_: None)
    monkeypatch.setattr(attention, "_visible", lambda *_: None)
    # A tiny model's memory would otherwise be mostly the room for logits.
    monkeypatch.setattr(sizes, "READOUTS", 72)
    return lambda size: monkeypatch.setattr(backbone, "gpu_memory_bytes", lambda *_: size)


def footprint(folder, **changes):
    model = reference.stock_model(folder)
    return Footprint(Shape.of(model.config.to_dict()), reference.settings(**changes), Training(lora_rank=4))


@pytest.mark.parametrize(
    "architecture",
    ["qwen2", "qwen3", "tied", "gemma3_text", "phi", "phi3", "qwen2_moe", "qwen3_moe", "mixtral"],
)
def test_a_shape_has_the_weights_of_its_model(tiny_model, architecture):
    model = reference.stock_model(tiny_model(architecture))
    shape = Shape.of(model.config.to_dict())
    matrices = sum(weight.numel() for weight in model.parameters() if weight.ndim > 1 and len(weight) > 1)
    assert shape.layer_weights + shape.expert_weights + shape.embedding_weights == matrices


def test_the_papers_shapes_have_the_published_sizes():
    billions = [(shape.layer_weights + shape.embedding_weights) / 1e9 for shape in PAPER_SHAPES.values()]
    assert billions == pytest.approx([32.8, 72.7, 32.8, 70.6], abs=0.06)


@pytest.mark.parametrize(
    ("architecture", "checkpointing"),
    [
        *product(["qwen2", "qwen3"], [True, False]),
        *product(["gemma3_text", "phi3", "qwen2_moe", "qwen3_moe"], [False]),
    ],
)
def test_training_takes_what_is_estimated(tiny_model, tmp_path, cup, card, architecture, checkpointing):
    folder, changes = tiny_model(architecture), {"dtype": "bfloat16", "gradient_checkpointing": checkpointing}
    model = reference.with_random_adapter(folder, tmp_path, **changes)
    step = reference.examples(folder, cup)[2::3][:3]
    with PeakBytes() as held:
        accumulate_gradients(model, step, "examples")
    assert 0.5 < held.peak / footprint(folder, **changes).training(model.useful_tokens) < 1


def test_scoring_takes_no_more_than_is_estimated(tiny_model, cup, card):
    budgets = {"token_budget": 2000, "cache_budget": 3000}
    model = backbone.Backbone.load(tiny_model(), reference.settings(**budgets))
    with PeakBytes() as held:
        posts = {str(number): "word " * 30 for number in range(8)}
        score_posts(model, reference.encoders(tiny_model(), cup)["factors"], posts, Scoring())
    assert 0.3 < held.peak / footprint(tiny_model()).scoring(*budgets.values()) < 1


def test_heads_take_what_is_estimated(tiny_model, card, monkeypatch):
    monkeypatch.setattr(sizes, "READOUTS", 0)
    settings, recipe = reference.settings(dtype="bfloat16"), Training(lora_rank=4, max_post_tokens=500)
    entry, tasks = HeadsEntry(backbone="tiny", mix="all", layer_share=1), Codebook(**CODEBOOK).tasks
    model = HeadsModel.from_folder(tiny_model(), settings, tasks, entry, recipe)
    posts = labelled_table(4).assign(post=lambda posts: posts["post"] * 30)
    step, estimate = model.examples(posts), footprint(tiny_model(), dtype="bfloat16")
    with PeakBytes() as training:
        model.set_gradients(step)
    tokens = model.useful_tokens
    with PeakBytes() as scoring:
        model.read([example.post for example in step])
    assert 0.3 < training.peak / heads_memory(estimate, tokens, tokens) < 1
    assert 0.1 < scoring.peak / heads_memory(estimate, tokens) < 1


@pytest.mark.parametrize(("model", "size"), [("72B", 79 * GB), ("32B", 39 * GB)])
def test_the_papers_models_fit_their_cards_with_long_posts(model, size):
    estimate = Footprint(PAPER_SHAPES[f"Qwen/Qwen2.5-{model}-Instruct"], Settings(model=model), Training())
    budgets = estimate.fitted(size)
    # At least four of a step's eight 1,024-token posts go into one pass.
    assert budgets.token_budget > 425 + 4 * 1310
    assert estimate.training(budgets.token_budget) < size
    assert estimate.scoring(budgets.token_budget, budgets.cache_budget) < size
    assert estimate.fitted(0.9 * size).token_budget < budgets.token_budget


def test_a_budget_that_is_given_stays(tiny_model, card):
    card(GB)
    settings = backbone.Backbone.load(tiny_model(), reference.settings(token_budget=8192)).settings
    assert (settings.token_budget, settings.cache_budget) == (8192, sizes.BUDGET_RANGE["cache_budget"][1])


def test_a_larger_card_recomputes_fewer_layers_for_the_same_gradient(tiny_model, tmp_path, cup, monkeypatch):
    step = reference.examples(tiny_model(), cup)[:2]

    def recomputed(size, fail_first=False):
        monkeypatch.setattr(backbone, "gpu_memory_bytes", lambda *_: size)
        model, calls = reference.with_random_adapter(tiny_model(), tmp_path, token_budget=4000), []
        for layer in model.model.get_decoder().layers:
            layer.self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
        failures = [torch.OutOfMemoryError] * fail_first

        def attempt():
            if failures:
                raise failures.pop()
            accumulate_gradients(model, step, "examples")

        within_memory(model, attempt)
        return len(calls) - 2, reference.gradients(model.model), model.useful_tokens

    layers, expected, tokens = recomputed(None)
    estimate = footprint(tiny_model())
    least = estimate.training(tokens) / sizes.USABLE_SHARE
    per_layer = (estimate.training(tokens) - estimate.training(0)) / 1.5
    runs = [recomputed(least), recomputed(least + 1.3 * per_layer), recomputed(GB), recomputed(GB, True)]
    assert [layers, *(run[0] for run in runs)] == [2, 2, 1, 0, 2]
    assert all(torch.equal(run[1], expected) for run in runs)
