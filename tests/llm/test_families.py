"""Each family against stock transformers: as on a CPU, and by the path that a GPU takes."""

import json
import math
import shutil
from types import SimpleNamespace

import pytest
import reference
import tiny
import torch
from flash_on_cpu import flash_on_cpu
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from riskfold.core.recipes import Scoring, Training
from riskfold.llm.backbone import Backbone
from riskfold.llm.families import FAMILIES, WRAPPERS, adapted_projections, longest_in_tree
from riskfold.llm.loading import load_config
from riskfold.llm.sizes import Shape
from riskfold.llm.training import accumulate_gradients, train
from riskfold.systems.heads.body import Body, load_lower_layers
from riskfold.systems.heads.windows import Windows
from riskfold.systems.language.engine import load_backbone
from riskfold.systems.language.scoring import score_posts
from riskfold.systems.workspace import LastModel

SCORING = Scoring(max_new_tokens=4)
POSTS = {row_id: reference.POSTS[row_id] for row_id in "bce"}


@pytest.fixture(scope="module")
def codebook(cup):
    """Three factors: the reference reads the whole prompt again for each."""
    return reference.brief(cup, 3)


def with_random_vectors(source, folder):
    """A new model's norms are all 1 and its biases 0, which would hide one that is left out or mixed up."""
    path = shutil.copytree(source, folder) / "model.safetensors"
    torch.manual_seed(0)
    weights = {
        name: weight + 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
        for name, weight in load_file(path).items()
    }
    save_file(weights, path, metadata={"format": "pt"})
    return folder


def stock_results(folder, adapter, step, encoders, **changes):
    # In train mode, bitsandbytes leaves the stock model's 4-bit weights as they are.
    stock = reference.stock_model(folder, adapter, **changes)
    loss = reference.accumulate(stock, step)
    answers = {
        task: {
            row_id: reference.score(stock, encoder, post, SCORING.max_new_tokens)
            for row_id, post in POSTS.items()
        }
        for task, encoder in encoders.items()
    }
    return loss, reference.gradients(stock), answers


def assert_same_results(backbone, step, encoders, expected):
    loss, gradients, answers = expected
    backbone.model.train().zero_grad()
    assert accumulate_gradients(backbone, step, "examples") == pytest.approx(loss, abs=1e-5)
    assert (reference.gradients(backbone.model) - gradients).norm() < 1e-4 * gradients.norm()
    for task, encoder in encoders.items():
        for row_id, answer in score_posts(backbone, encoder, POSTS, SCORING).items():
            wanted = answers[task][row_id]
            assert answer == (pytest.approx(wanted, abs=1e-4) if encoder.slots else wanted)


def work(folder, codebook):
    """Two examples each of two tasks, and every task's encoder."""
    encoders = reference.encoders(folder, codebook)
    labels = {"risk": "Ideation", "evidence": ["alone"]}
    posts = ["so alone\nagain", reference.POSTS["c"] + " I am alone"]
    return [encoders[task].example(post, label) for post in posts for task, label in labels.items()], encoders


def test_every_family_and_wrapper_has_a_tiny_model():
    assert tiny.FAMILY_ARCHITECTURES.keys() == FAMILIES.keys()
    assert tiny.WRAPPED.keys() == WRAPPERS.keys()


@pytest.mark.parametrize(
    ("architecture", "quantisation"),
    [(name, "none") for name in [*FAMILIES, *WRAPPERS, "narrow_window"]]
    + [(name, "nf4") for name in ("qwen2", "qwen3_moe", "gemma3")],
)
def test_training_and_scoring_equal_the_stock_model(
    tiny_model, tmp_path, codebook, architecture, quantisation
):
    folder = with_random_vectors(tiny_model(architecture), tmp_path / "model")
    step, encoders = work(folder, codebook)
    backbone = reference.with_random_adapter(folder, tmp_path, quantisation=quantisation)
    expected = stock_results(folder, tmp_path, step, encoders, quantisation=quantisation)
    assert_same_results(backbone, step, encoders, expected)
    with flash_on_cpu() as calls:
        assert_same_results(backbone, step, encoders, expected)
    assert backbone.uses_prefix_tree
    # No fused kernel caps its scores.
    assert bool(calls) == (architecture != "gemma2")


@pytest.mark.parametrize("architecture", ["gemma3", "phi3", "qwen3_moe"])
def test_a_stored_adapter_answers_as_the_trained_one(tiny_model, tmp_path, codebook, architecture):
    folder = tiny_model(architecture)
    encoder, loaded = (
        reference.encoders(folder, codebook)["risk"],
        Backbone.load(folder, reference.settings()),
    )
    without = score_posts(loaded, encoder, POSTS, SCORING)
    trained = reference.with_random_adapter(folder, tmp_path)
    loaded.load_adapter(tmp_path)
    assert (
        without
        != score_posts(trained, encoder, POSTS, SCORING)
        == score_posts(loaded, encoder, POSTS, SCORING)
    )


@pytest.mark.parametrize("architecture", ["gemma3", "gemma4", "mistral3", "phi3"])
def test_the_heads_body_gives_the_stock_models_lower_layers(tiny_model, architecture):
    folder, windows = tiny_model(architecture), [list(range(10, 110)), [7, 8, 9]]
    reader = Windows(folder, 100, 1)
    body = Body(
        load_lower_layers(folder, reference.settings(), 0.5, False),
        reference.settings(),
        reader,
        Training(max_post_tokens=100),
    )
    stock = reference.stock_model(folder).get_decoder()
    del stock.layers[len(stock.layers) // 2 :]
    assert body.is_packed
    for window, states in zip(windows, body(windows), strict=True):
        plain = stock(input_ids=torch.tensor([reader.before + window]), use_cache=False).last_hidden_state[
            0, 1:
        ]
        assert torch.allclose(states, torch.nn.functional.rms_norm(plain, [body.width]), atol=1e-4)


def test_beyond_longropes_first_length_a_model_runs_unpacked(tiny_model, tmp_path, codebook, caplog):
    folder = tiny_model("beyond_longrope")
    step, encoders = work(folder, codebook)
    backbone = reference.with_random_adapter(folder, tmp_path)
    expected = stock_results(folder, tmp_path, step, encoders)
    assert backbone.uses_prefix_tree
    train(backbone, step, Training())
    assert "running unpacked" in caplog.text
    assert_same_results(backbone, step, encoders, expected)


@pytest.mark.parametrize("architecture", [*FAMILIES, *WRAPPERS])
def test_the_default_modules_are_those_that_config_json_promises(tiny_model, architecture):
    keys = json.loads((tiny_model(architecture) / "config.json").read_text())
    backbone = Backbone.load(tiny_model(architecture), reference.settings())
    backbone.add_adapter(Training())
    trained = [name for name, weight in backbone.model.named_parameters() if weight.requires_grad]
    trained = [name for name in trained if ".experts." not in name]
    assert sorted({name.split(".")[-4] for name in trained}) == adapted_projections(
        keys, Training().lora_modules
    )
    assert adapted_projections(keys, ["o_proj"]) == ["o_proj"]


def test_a_wrappers_own_head_is_read_where_its_config_says_tied(tiny_model, tmp_path):
    """As that of Mistral Small 3.1 does, by its silence."""
    folder = shutil.copytree(tiny_model("mistral3"), tmp_path / "model")
    keys = json.loads((folder / "config.json").read_text())
    del keys["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(keys))
    assert AutoConfig.from_pretrained(folder).tie_word_embeddings
    assert not load_config(folder).tie_word_embeddings
    head = Backbone.load(folder, reference.settings()).model.lm_head.weight
    assert torch.equal(head, reference.stock_model(tiny_model("mistral3")).lm_head.weight)


def test_a_config_that_leaves_out_the_defaults_has_the_shape_that_transformers_builds():
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    built = AutoConfig.for_model("gemma3", text_config=dict(text)).text_config
    assert Shape.of({"model_type": "gemma3", "text_config": text}) == Shape.of(built.to_dict()) is not None


@pytest.mark.parametrize("architecture", ["qwen2", "phi3", "qwen3_moe", "mixtral", "mistral3"])
def test_the_shape_and_the_record_know_which_weights_are_quantised(tiny_model, architecture):
    folder = tiny_model(architecture)
    shape = Shape.of(json.loads((folder / "config.json").read_text()))
    expected = shape.layer_weights / (shape.layer_weights + shape.expert_weights + shape.embedding_weights)
    for quantisation, share in [("nf4", expected), ("none", 0)]:
        settings = reference.settings(quantisation=quantisation)
        job = SimpleNamespace(base_model=folder, quantised_model=None, record={}, last_model=LastModel())
        load_backbone(SimpleNamespace(settings_in=lambda _, settings=settings: settings), job)
        assert job.record["quantised_share"] == pytest.approx(share, rel=0.01)


@pytest.mark.parametrize(
    ("keys", "longest"),
    [
        ({"model_type": "mistral", "sliding_window": 4096}, math.inf),
        ({"model_type": "gemma4", "text_config": {"use_bidirectional_attention": "vision"}}, math.inf),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, 0),
        ({"model_type": "gemma3_text", "rope_parameters": {"full_attention": {"rope_type": "dynamic"}}}, 0),
        ({"model_type": "llama", "attention_dropout": 0.1}, 0),
        ({"model_type": "qwen3_next"}, 0),
        (
            {
                "model_type": "phi3",
                "rope_scaling": {"type": "longrope"},
                "original_max_position_embeddings": 4096,
            },
            4096,
        ),
    ],
)
def test_how_long_a_sequence_a_tree_can_take(keys, longest):
    assert longest_in_tree(keys) == longest
