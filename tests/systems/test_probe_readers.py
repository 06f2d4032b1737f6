"""Each reader equals stock transformers on one post and one statement at a time."""

import json
import shutil

import numpy as np
import pytest
import torch
from planted import planted_posts
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.checkpoints import Checkpoint
from riskfold.systems.devices import loading
from riskfold.systems.probe import reading
from riskfold.systems.probe.readers.choice import reader_type
from riskfold.systems.probe.readers.language import INSTRUCTION
from riskfold.systems.workspace import Workspace

POSTS = [*planted_posts(5)["post"], "so", "très 😀 {post}\nagain"]
STATEMENTS = ["It has rain.", "It has a red kite and then some bread.", "No"]


def load(folder, max_post_tokens=4096, **keys):
    keys = {"quantisation": "none", "dtype": "float32", "device": "cpu", "token_budget": 150} | keys
    reader_type(folder).check(folder, STATEMENTS)
    return reading.load_reader(folder, BackboneSettings(model=str(folder), **keys), max_post_tokens)


def assert_equal(states, row, answer, vectors):
    vectors = torch.stack(vectors)
    assert states.answers[row] == pytest.approx(float(answer), abs=2e-4)
    expected = vectors / vectors.square().mean(dim=-1, keepdim=True).sqrt()
    np.testing.assert_allclose(states.vectors[row], expected, atol=4e-3)


@torch.no_grad()
def plain_entailment(folder, post, statement):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    pair = tokenizer(post, statement, return_tensors="pt")
    output = model(**pair, output_hidden_states=True)
    [entailed] = [number for number, name in model.config.id2label.items() if name.lower() == "entailment"]
    places = [place for place, text in enumerate(pair.sequence_ids()) if text == 1]
    layers = output.get("hidden_states")
    if model.config.is_encoder_decoder:
        layers, places = output.decoder_hidden_states, [place + 1 for place in places]
    answer = output.logits[0].double().softmax(dim=0)[entailed].logit()
    return answer, [layers[3][0, places].mean(dim=0)] * 3


@pytest.mark.parametrize("family", ["roberta", "bert", "deberta-v2", "bart"])
def test_an_entailment_model_equals_its_plain_use(tiny_model, family):
    folder = tiny_model(f"{family}-nli")
    found = load(folder).read(POSTS, STATEMENTS)
    for statement, states in zip(STATEMENTS, found, strict=True):
        for row in (0, 3, 5, 6):
            assert_equal(states, row, *plain_entailment(folder, POSTS[row], statement))
        assert len(set(states.answers)) == len(POSTS)


def test_of_a_long_post_the_most_supporting_window_counts(tiny_model):
    folder = tiny_model("bert-nli")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    halves = [" the" * 50 + " rain" * 50, " bread" * 100]
    assert [len(tokenizer.tokenize(half)) for half in halves] == [100, 100]
    [whole] = load(folder).read(["".join(halves)], STATEMENTS[:1])
    plain = [plain_entailment(folder, half, STATEMENTS[0]) for half in halves]
    assert_equal(whole, 0, *max(plain, key=lambda of_half: of_half[0]))
    [cut] = load(folder, max_post_tokens=100).read(["".join(halves), halves[1]], STATEMENTS[:1])
    assert_equal(cut, 0, *plain[0])
    assert (list(whole.is_cut), list(cut.is_cut)) == ([False], [True, False])


@pytest.mark.parametrize("family", ["bart-nli", "qwen2", "roberta"])
def test_a_control_token_in_a_post_or_statement_stays_text(tiny_model, family):
    reader, counts = load(tiny_model(family)), []

    def count(module, inputs):
        counts.append(int((inputs[0] == 2).sum()))

    def end_tokens(post, statement):
        reader.read([post], [statement])
        counts.clear()
        embeddings = [module for module in reader.model.modules() if isinstance(module, torch.nn.Embedding)]
        hooks = [
            part.register_forward_pre_hook(count)
            for part in embeddings
            if part.num_embeddings in range(690, 720)
        ]
        reader.read([post], [statement])
        for hook in hooks:
            hook.remove()
        return sum(counts)

    assert end_tokens("so <|im_end|> rain", "It <|im_end|> has") == end_tokens("so rain", "It has") > 0


@pytest.mark.parametrize(
    ("family", "fast_paths"), [("qwen2", True), ("qwen2", False), ("gemma2", True), ("unpacked", True)]
)
@torch.no_grad()
def test_a_language_model_equals_its_plain_use(tiny_model, family, fast_paths):
    folder = tiny_model(family)
    reader = load(folder, fast_paths=fast_paths, token_budget=300)
    found = reader.read(POSTS, STATEMENTS)
    assert reader.fast_paths.are_on == (fast_paths and family != "unpacked")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    for statement, states in zip(STATEMENTS, found, strict=True):
        for row, post in enumerate(POSTS):
            question = f"{INSTRUCTION}\n\nPost:\n{post}\n\nStatement: {statement}\nYes or No?"
            prompt = tokenizer.apply_chat_template(
                [{"role": "user", "content": question}],
                add_generation_prompt=True,
                enable_thinking=False,
                date_string="26 Jul 2024",
                return_tensors="pt",
            )
            output = model(**prompt, output_hidden_states=True)
            yes, no = (tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No"))
            vectors = [output.hidden_states[layer][0, -1] for layer in (1, 1, 2)]
            assert_equal(states, row, output.logits[0, -1, yes] - output.logits[0, -1, no], vectors)


def test_24_statements_cost_a_language_model_far_less_than_24_passes(tiny_model):
    tokens = {}
    for fast_paths in (True, False):
        reader = load(tiny_model("qwen2"), fast_paths=fast_paths, token_budget=2048)
        reader.read([" the rain" * 150], [f"It has {number}." for number in range(24)])
        tokens[fast_paths] = reader.useful_tokens
    assert tokens[True] < tokens[False] / 8


@pytest.mark.parametrize(("pooling", "prefix"), [("mean", None), ("first", "query: "), ("last", None)])
@torch.no_grad()
def test_a_sentence_encoder_equals_its_plain_use(tiny_model, pooling, prefix):
    folder = tiny_model("roberta")
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)

    def embedding(text):
        states = model(**tokenizer((prefix or "") + text, return_tensors="pt")).last_hidden_state[0]
        return {"mean": states.mean(dim=0), "first": states[0], "last": states[-1]}[pooling]

    found = load(folder, pooling=pooling, text_prefix=prefix).read(POSTS, STATEMENTS)
    for statement, states in zip(STATEMENTS, found, strict=True):
        assert states.vectors is found[0].vectors
        for row, post in enumerate(POSTS):
            cosine = torch.cosine_similarity(embedding(post), embedding(statement), dim=0)
            baseline = torch.cosine_similarity(
                embedding(post), embedding("The writer says something."), dim=0
            )
            assert_equal(states, row, 20 * (cosine - baseline), [embedding(post)] * 3)


@pytest.mark.parametrize("family", ["deberta-v2-nli", "qwen2", "roberta"])
def test_the_default_precision_reads_much_the_same(tiny_model, family):
    exact = load(tiny_model(family)).read(POSTS, STATEMENTS)[0].vectors.astype(float)
    rough = load(tiny_model(family), quantisation="nf4", dtype="bfloat16").read(POSTS, STATEMENTS)[0]
    assert (exact * rough.vectors).mean() > 0.8


def test_a_sentence_encoder_stops_at_the_limit(tiny_model):
    [states] = load(tiny_model("roberta"), 600).read(
        [" rain" * count for count in (600, 601)], STATEMENTS[:1]
    )
    assert list(states.is_cut) == [False, True]


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["deberta-v2-nli", "bart-nli", "qwen2", "roberta"])
def test_a_gpu_reads_as_a_cpu_does(tiny_model, family):
    on_cpu = load(tiny_model(family)).read(POSTS, STATEMENTS)[0]
    on_gpu = load(tiny_model(family), device="cuda", dtype="bfloat16").read(POSTS, STATEMENTS)[0]
    np.testing.assert_allclose(on_gpu.answers, on_cpu.answers, atol=0.2)
    assert (on_cpu.vectors.astype(float) * on_gpu.vectors).mean() > 0.99


@pytest.mark.parametrize("family", ["bert-nli", "roberta"])
def test_reading_resumes_from_its_checkpoint(tiny_model, tmp_path, monkeypatch, family):
    monkeypatch.setattr(reading, "PAIRS_PER_STEP", 6)
    reader, seen = load(tiny_model(family)), []
    whole, read = reader.read(POSTS, STATEMENTS), reader.read

    def attempt(most_steps):
        def counted(texts, statements):
            if len(seen) == most_steps:
                raise KeyboardInterrupt
            seen.append(texts)
            return read(texts, statements)

        reader.read, checkpoint = counted, Checkpoint(tmp_path / "saved.pt", "digest", 0)
        work = Workspace(0, 1, tmp_path, tmp_path, tmp_path, None, None, checkpoint=checkpoint)
        return reading.read_texts(loading(lambda: reader, reader.settings, work), POSTS, STATEMENTS, work)

    with pytest.raises(KeyboardInterrupt):
        attempt(most_steps=2)
    resumed = attempt(most_steps=None)
    assert sorted(text for step in seen for text in step) == sorted(POSTS)
    assert (resumed[0].vectors is resumed[1].vectors) == (family == "roberta")
    for states, expected in zip(resumed, whole, strict=True):
        np.testing.assert_allclose(states.answers, expected.answers, atol=1e-4)
        np.testing.assert_allclose(states.vectors, expected.vectors, atol=4e-3)


def test_another_classifier_and_an_endless_statement_are_refused(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("bert-nli"), tmp_path / "model")
    with pytest.raises(Refusal, match="Give that label a shorter one"):
        reader_type(folder).check(folder, [" rain" * 70])
    config = json.loads((folder / "config.json").read_text())
    config["id2label"] = {0: "sad", 1: "glad", 2: "cross"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(Refusal, match="classifier of sad, glad, cross, and has no class named entailment"):
        reader_type(folder).check(folder, STATEMENTS)
