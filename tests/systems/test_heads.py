"""The system with heads, against plain transformers, peft, numpy and scikit-learn."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel
from planted import CODEBOOK, labelled_table
from safetensors.torch import load_file, save_file
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import tiny_config
from transformers import AutoModel, AutoTokenizer

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.llm.checkpoints import Checkpoint
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup
from riskfold.systems.heads import recipe, training
from riskfold.systems.heads.layers import ATTENTION_GAIN, StandardisedLinear
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.tagging import possible_phrases, token_tags
from riskfold.systems.heads.windows import Tokenised, Windows
from riskfold.systems.workspace import LastModel, Workspace

WEIGHTS = "adapter_model.safetensors"
NEW = {
    "short": "rain",
    "usual": "so pebble and the red kite. bread today!",
    "markers": "<|im_end|> meadow <s> blue lamp",
    "long": "so harbour again, with some train. " * 9 + "green door",
}


def build(model, folder, backbone=(), entry=(), **changes):
    config = tiny_config(model, preset="strong", grid=[], ensembles={}, final={}, unlabelled=None)
    config["backbones"]["tiny"] |= {"quantisation": "none", **dict(backbone)}
    config["systems"] = {"heads": {"backbone": "tiny", "mix": "all", **dict(entry)}}
    keys = {"epochs": 1, "learning_rate": 1e-2, "max_post_tokens": 24} | changes
    config["training"] = {key: value for key, value in keys.items() if value is not None}
    system = Lineup(Study(**config), Codebook(**CODEBOOK)).systems["heads"]
    folder.mkdir(exist_ok=True)
    return system, Workspace(0, 2, folder, folder / "loss.csv", folder, None, None, base_model=model)


def plain_states(base, folder, post, layers):
    """One window at a time through the whole stock model, cut to its lower layers."""
    tokenizer = AutoTokenizer.from_pretrained(base, split_special_tokens=True)
    model = AutoModel.from_pretrained(base, attn_implementation="eager")
    holder, name = (model.encoder, "layer") if tokenizer.cls_token else (model, "layers")
    setattr(holder, name, getattr(holder, name)[:layers])
    model = PeftModel.from_pretrained(model, folder).eval()
    encoded = tokenizer(post, add_special_tokens=False, return_offsets_mapping=True)
    tokens, count = encoded["input_ids"], int(np.ceil(len(encoded["input_ids"]) / 24))
    states = []
    for index in range(count):
        window = tokens[len(tokens) * index // count : len(tokens) * (index + 1) // count]
        framed = [0, *window, 2] if tokenizer.cls_token else [0, *window]
        with torch.no_grad():
            states += list(model(input_ids=torch.tensor([framed])).last_hidden_state[0, 1 : 1 + len(window)])
    states = np.array(states, dtype=float)
    return states / np.sqrt((states**2).mean(axis=1, keepdims=True)), encoded["offset_mapping"]


def plain_logits(weights, name, features):
    mean, scale, weight, bias = (weights[f"heads.{name}.{part}"].numpy() for part in PARTS)
    return (features - mean) / scale @ weight.T + bias


PARTS = ("mean", "scale", "weight", "bias")


@pytest.mark.parametrize(
    ("architecture", "merges"),
    [("qwen2", False), ("qwen2", True), ("qwen3", True), ("gemma2", True), ("roberta", True)],
)
def test_every_read_out_equals_a_plain_reading_of_one_post(
    tiny_model, tmp_path, monkeypatch, architecture, merges
):
    monkeypatch.setattr("riskfold.systems.heads.model.FEWEST_MERGED_TOKENS", 0 if merges else 10**6)
    base = tiny_model(architecture)
    system, work = build(base, tmp_path)
    system.fit(labelled_table(), work)
    scorer, weights = system.open(work), load_file(tmp_path / WEIGHTS)
    assert all(tensor.abs().max() > 0 for name, tensor in weights.items() if re.search("lora_B|query$", name))
    for row_id, post in NEW.items():
        states, offsets = plain_states(base, tmp_path, post, layers=1)
        attention = [
            softmax(ATTENTION_GAIN * states @ weights[f"heads.{head}.query"].numpy()) for head in range(3)
        ]
        pooled = [np.concatenate([of_head @ states, states.max(axis=0)]) for of_head in attention]
        sentences = np.array([len(re.findall("[.!]", post[:start])) for start, _ in offsets])
        of_tokens = [
            [
                *state,
                *(states[index + 1 : index + 4].mean(axis=0) if index + 1 < len(states) else 0 * state),
                *states[sentences == sentences[index]].mean(axis=0),
            ]
            for index, state in enumerate(states)
        ]
        tags = softmax(plain_logits(weights, "0.of_token", np.array(of_tokens)), axis=1)
        evidence, factors, risk = (scorer.outputs(task, NEW)[row_id] for task in sorted(CODEBOOK["tasks"]))
        assert risk == pytest.approx(softmax(plain_logits(weights, "2.of_post", pooled[2])), abs=2e-4)
        assert factors == pytest.approx(expit(plain_logits(weights, "1.of_post", pooled[1])), abs=2e-4)
        assert [evidence.probability] == pytest.approx(
            expit(plain_logits(weights, "0.of_post", pooled[0])), abs=2e-4
        )
        expected = possible_phrases(Tokenised(post, [], offsets, False), tags)
        assert expected and evidence.phrases == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("in_int8", [False, True])
def test_folds_that_share_a_model_each_score_with_their_own_adapter(
    tiny_model, tmp_path, monkeypatch, in_int8
):
    monkeypatch.setattr("riskfold.systems.heads.model.FEWEST_MERGED_TOKENS", 0)
    folds = [
        build(tiny_model(), tmp_path / str(seed), entry={"layer_share": 1}, seed=seed) for seed in (1, 2)
    ]
    for system, work in folds:
        system.fit(labelled_table(), work)
    shared = LastModel()
    for _, work in folds:
        alone = system.open(work).outputs("risk", NEW)
        in_turn = system.open(replace(work, last_model=shared, in_int8=in_int8)).outputs("risk", NEW)
        assert np.array([*in_turn.values()]) == pytest.approx(np.array([*alone.values()]), abs=0.05 * in_int8)


@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 2]])
def test_a_head_starts_as_scikit_learns_regression(classes):
    rng = np.random.default_rng(0)
    truth = rng.choice(classes, 2000)
    features = rng.normal(size=(2000, 5)) * [1, 5, 1, 1, 9] + truth[:, None]
    choice, checklist = StandardisedLinear(5, 3).eval(), StandardisedLinear(5, 1).eval()
    rows = torch.tensor(features, dtype=torch.float32)
    with torch.no_grad():
        choice.start(rows, torch.tensor(truth), 3)
        checklist.start(rows, torch.tensor(truth[:, None] == 2).float(), 3)
        chosen, ticked = choice(rows).softmax(dim=1).numpy(), checklist(rows).sigmoid().numpy()

    def expected(labels):
        strength = 3 / 5 * (2 if len(set(labels)) == 2 else 1)
        model = make_pipeline(StandardScaler(), LogisticRegression(C=strength))
        return model.fit(features, labels).predict_proba(features)

    assert chosen[:, classes] == pytest.approx(expected(truth), abs=0.02)
    assert ticked[:, 0] == pytest.approx(expected(truth == 2)[:, 1], abs=0.02)


def test_the_token_budget_and_checkpointing_change_no_weight(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("riskfold.systems.heads.layers.DROPOUT", 0)
    trained = []
    for name, backbone in {
        "whole": {},
        "split": {"token_budget": 12, "gradient_checkpointing": True},
    }.items():
        system, work = build(tiny_model(), tmp_path / name, backbone, learning_rate=1e-3)
        system.fit(labelled_table(), work)
        trained.append(system.open(work).outputs("risk", NEW))
    assert np.array(list(trained[0].values())) == pytest.approx(np.array(list(trained[1].values())), abs=2e-3)


@pytest.mark.parametrize("architecture", ["qwen2", "roberta"])
def test_a_killed_run_resumes_to_the_same_weights_without_fitting_again(
    tiny_model, tmp_path, monkeypatch, architecture
):
    system, work = build(tiny_model(architecture), tmp_path / "unbroken", {"quantisation": "nf4"}, epochs=2)
    system.fit(labelled_table(), work)
    checkpoint = Checkpoint(tmp_path / "checkpoint.pt", "digest", 0)
    resumed = replace(work, folder=tmp_path / "resumed", checkpoint=checkpoint)
    set_gradients, steps = HeadsModel.set_gradients, iter(range(4))

    def dying(model, step):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return set_gradients(model, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(HeadsModel, "set_gradients", dying)
        system.fit(labelled_table(), resumed)
    monkeypatch.delattr(training, "start_heads")
    system.fit(labelled_table(), resumed)
    assert (resumed.folder / WEIGHTS).read_bytes() == (work.folder / WEIGHTS).read_bytes()


def test_evidence_beyond_the_first_window_is_learnt_and_a_cut_is_counted(tiny_model, tmp_path):
    posts = labelled_table(60)
    posts["post"] = "today again " * 8 + posts["post"]
    system, work = build(tiny_model(), tmp_path, entry={"max_windows": 4}, max_post_tokens=16)
    system.fit(posts, work)
    new = {"late": "today again " * 9 + "so red kite rain", "cut": "today again " * 40}
    phrases = system.open(work).outputs("evidence", new)["late"].phrases
    assert new["late"][slice(*max(phrases, key=phrases.get))] == "red kite"
    assert work.record["posts_cut"] == 1


def test_a_task_that_a_post_lacks_is_left_out_and_one_that_all_lack_is_refused(tiny_model, tmp_path):
    system, work = build(tiny_model(), tmp_path)
    posts = labelled_table().astype(object)
    posts.iloc[:5, posts.columns.get_loc("risk")] = None
    posts.at[posts.index[0], "evidence"] = ["words that it lacks"]
    system.fit(posts, work)
    assert work.record["examples"] == {"evidence": 23, "factors": 24, "risk": 19}
    with pytest.raises(Refusal, match="No training post is annotated for risk"):
        system.fit(posts[:5], work)


def test_an_adapter_that_lacks_a_weight_is_refused(tiny_model, tmp_path):
    system, work = build(tiny_model(), tmp_path)
    system.fit(labelled_table(), work)
    weights = load_file(tmp_path / WEIGHTS)
    del weights[next(name for name in weights if "lora_B" in name)]
    save_file(weights, tmp_path / WEIGHTS)
    with pytest.raises(Refusal, match="does not hold this system's weights"):
        system.open(work)


def test_a_window_that_the_backbone_cannot_read_is_refused_before_any_job(tiny_model):
    with pytest.raises(Refusal, match=r"reads 510 tokens .* Lower training\.max_post_tokens"):
        Windows(tiny_model("roberta"), 511, 1)


def by_words(post):
    return Tokenised(post, [], [found.span() for found in re.finditer(r" ?(?:\w{1,3}|\S)", post)], False)


def test_certain_tags_give_their_phrases_back_even_side_by_side():
    post = by_words("well, red kite blue lantern. then again")
    spans = [(6, 14), (15, 27)]
    assert possible_phrases(post, np.eye(3)[token_tags(post.offsets, spans)]) == dict.fromkeys(spans, 1.0)


@pytest.mark.parametrize(
    ("post", "marked", "quoted"),
    [
        ("I can't go on", "I can", "I can't"),
        ("I don’t want to", "t want", "don’t want"),
        ("Tôi muốn ngủ", "n n", "muốn ngủ"),
        ("मैं सोना चाहता हूँ", "हत", "चाहता"),
        ("今天很累了", "很累", "很累"),
        ("ꉢꌠꀉꉬ", "ꌠꀉ", "ꌠꀉ"),
        ("so 'tired' 😞", "'tired' 😞", "tired' 😞"),
    ],
)
def test_a_phrase_never_ends_inside_a_word(post, marked, quoted):
    letters, start = Tokenised(post, [], [(at, at + 1) for at in range(len(post))], False), post.index(marked)
    (span,) = possible_phrases(
        letters, np.eye(3)[token_tags(letters.offsets, [(start, start + len(marked))])]
    )
    assert post[slice(*span)] == quoted


@given(st.text("abé 😀.\n", min_size=1, max_size=30), st.integers(0, 1000))
def test_possible_phrases_are_whole_words_that_do_not_overlap(text, seed):
    post = by_words(text)
    tags = np.random.default_rng(seed).dirichlet([3, 0.3, 0.6], len(post.offsets))
    phrases = possible_phrases(post, tags)
    assert bool(phrases) == bool(text.strip(" .\n"))
    edges = [edge for span in sorted(phrases) for edge in span]
    assert edges == sorted(edges)
    assert not any(text[edge - 1 : edge + 1].isalpha() for edge in edges if 0 < edge < len(text))
    assert all(0 <= probability <= 1 for probability in phrases.values())


@pytest.mark.gpu
@pytest.mark.parametrize(("architecture", "quantisation"), [("qwen2", "nf4"), ("roberta", "none")])
def test_on_a_gpu_it_learns_and_scores_as_on_a_cpu(tiny_model, tmp_path, architecture, quantisation):
    backbone = {"device": "cuda", "dtype": "bfloat16", "quantisation": quantisation}
    system, work = build(tiny_model(architecture), tmp_path, backbone | {"gradient_checkpointing": True})
    system.fit(labelled_table(96), work)
    on_gpu, on_cpu = (system.open(replace(work, device=device)) for device in ("cuda", "cpu"))
    for row_id, probabilities in on_gpu.outputs("risk", NEW).items():
        assert probabilities == pytest.approx(on_cpu.outputs("risk", NEW)[row_id], abs=0.05)


@pytest.mark.parametrize("rate", [0.1, 0.3, 1, 3])
@pytest.mark.parametrize("architecture", ["qwen2", "roberta"])
def test_a_fold_that_collapses_fails_and_stores_no_model(tiny_model, tmp_path, architecture, rate):
    system, work = build(tiny_model(architecture), tmp_path, learning_rate=rate, epochs=2)
    with pytest.raises(Refusal, match=rf"Training collapsed.*rate was {rate}\. Give this system a lower one"):
        system.fit(labelled_table(48), work)
    assert not (tmp_path / WEIGHTS).exists()


@pytest.mark.parametrize("start_from_fit", [True, False])
def test_labels_that_cannot_be_learnt_are_no_collapse(tiny_model, tmp_path, start_from_fit):
    posts = labelled_table(200)
    shuffled = posts.assign(risk=posts["risk"].sample(frac=1, random_state=0).to_numpy())
    entry = {"mix": "risk", "start_from_fit": start_from_fit}
    system, work = build(tiny_model(), tmp_path, entry=entry, learning_rate=1e-3)
    system.fit(shuffled, work)
    assert (tmp_path / WEIGHTS).exists()


@pytest.mark.parametrize(
    ("backbone", "given", "rate"),
    [({}, {}, 2.5e-4), ({"scale_rate": False}, {}, 1e-3), ({}, {"learning_rate": 1e-3}, 1e-3)],
)
def test_only_the_default_rate_falls_with_the_width(tiny_model, tmp_path, monkeypatch, backbone, given, rate):
    monkeypatch.setattr(recipe, "FULL_RATE_WIDTH", 16)
    system, work = build(tiny_model(), tmp_path, backbone, **{"learning_rate": None} | given)
    system.fit(labelled_table(), work)
    assert pd.read_csv(work.loss_log)["learning_rate"].max() == work.record["learning_rate"] == rate
