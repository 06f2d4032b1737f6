"""JSON schemas and log-probabilities, against scripted replies and a real server."""

import contextlib
import json
import math
import random
import shutil
from dataclasses import replace

import in_process
import jsonschema
import pandas as pd
import pytest
import yaml
from chat_server import completion, completion_of_tokens, serving
from hypothesis import given
from hypothesis import strategies as st
from planted import CODEBOOK, FACTORS, LEVELS
from studies import write_inputs
from typer.testing import CliRunner

from benchmarks import llama_server
from riskfold.api.files import Options, predict_file
from riskfold.cli.main import app
from riskfold.core import storage
from riskfold.core.codebook import Codebook, load_codebook
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD
from riskfold.plan.prepare import prepare
from riskfold.run.jobs import systems as system_jobs
from riskfold.run.jobs.systems import run_score
from riskfold.systems.hosted.client import _listed, reply_path
from riskfold.systems.hosted.probabilities import label_probabilities
from riskfold.systems.hosted.replies import read_reply, reply_schema

TASKS = Codebook(**CODEBOOK).tasks


def probabilities(tokens, name="risk", labels=None, text=None):
    choice = completion_of_tokens(*tokens)[1]["choices"][0]
    task = TASKS[name].model_copy(update={"labels": dict.fromkeys(labels or TASKS[name].labels, "")})
    text = text or choice["message"]["content"]
    assert read_reply(text, name, task) is not None
    return label_probabilities(text, list(map(_listed, choice["logprobs"]["content"])), name, task)


LEVEL = {"High": 0.4, "Mid": 0.2, "low": 0.1, "Low": 0.1, "Lamp": 0.1, "Highest": 0.1}


@pytest.mark.parametrize(
    "tokens",
    [
        ['{"risk": "', LEVEL, '"}'],
        ["Here: é\n```json\n{", '"Risk"', ' : "', LEVEL, '"}\n```'],
        ['<think>{"risk": "', {"Low": 0.5, "Middle": 0.5}, '"}</think>{"risk":"', LEVEL, '"}'],
        ['{"why": [{"risk": "Low"}, "risk: \\"}"], "risk": "', LEVEL, '", "more": {"risk": "Low"}}'],
        ['"', LEVEL, '"'],
        ['{"risk', {'":"High': 0.4, '":"Mid': 0.2, '":"Low': 0.2, '":': 0.1, 's"Low': 0.1}, '"}'],
    ],
)
def test_the_label_is_found_wherever_it_stands_and_other_tokens_are_ignored(tokens):
    assert probabilities(tokens) == pytest.approx([0.25, 0.25, 0.5])


def test_reasoning_that_the_server_took_out_of_the_text_is_passed_over():
    tokens = ['Is it {"risk": "High"}? ', '{"risk": "', LEVEL, '"}']
    assert probabilities(tokens, text='{"risk": "High"}') == pytest.approx([0.25, 0.25, 0.5])
    assert probabilities(tokens, text='{"risk": "Low"}') is None


def test_labels_that_begin_alike_are_told_apart_where_they_differ():
    tokens = ['{"risk":', " ", {"1": 0.8, "2": 0.2}, {"}": 0.75, "0": 0.25}]
    assert probabilities(tokens, labels=["1", "10", "2"]) == pytest.approx([0.6, 0.2, 0.2])
    # How the model would have gone on after "high" is not known.
    tokens = ['{"risk": "', {"low": 0.5, "high": 0.5}, {'"': 0.6, " risk": 0.4}, "}"]
    labels = ["low", "low risk", "high", "high risk"]
    assert probabilities(tokens, labels=labels) == pytest.approx([0.3, 0.2, 0.25, 0.25])


def test_a_label_that_is_not_listed_gets_half_of_the_most_that_it_can_have():
    tokens = ['{"risk": "', {"High": 0.5, "Low": 0.2, "The": 0.1}, '"}']
    assert probabilities(tokens) == pytest.approx([0.2 / 0.75, 0.05 / 0.75, 0.5 / 0.75])


def test_a_character_can_take_several_tokens():
    low, high = "低".encode(), "高".encode()
    tokens = ['{"risk": "', {high[:2]: 0.7, low[:2]: 0.3}, high[2:], '"}']
    assert probabilities(tokens, labels=["低", "高"]) == pytest.approx([0.3, 0.7])
    # As llama.cpp sends them: one token, with the alternatives to its last byte.
    joined = [
        [['{"risk": "', 0]],
        [[high.decode("latin-1"), -0.1], ["\x98", -0.1], ["\x99", -3]],
        [['"}', 0]],
    ]
    task = TASKS["risk"].model_copy(update={"labels": {"低": "", "高": ""}})
    assert label_probabilities('{"risk": "高"}', joined, "risk", task) is None


def test_each_label_of_a_checklist_has_its_own_probability():
    tokens = ['{"factors": {"travel":', {" true": 0.6, " false": 0.2, " [": 0.2}, ', "food": "']
    tokens += [{"No": 0.9, "Yes": 0.1}, '", "weather": ', {"0": 0.5, "1": 0.3, "true": 0.2}, "}}"]
    assert probabilities(tokens, "factors") == pytest.approx([0.5, 0.1, 0.75])


@given(st.lists(st.text("ab1", min_size=1, max_size=4), min_size=2, max_size=5), st.randoms())
def test_the_written_label_gets_the_chance_that_a_constrained_model_writes_it(words, rng):
    """The model writes a character at a time, and lists forbidden ones too."""
    labels = list(dict.fromkeys(["x", *(f"y{word}" for word in words)]))
    answer, tokens, chance = rng.choice(labels), ['{"risk": "'], 1.0
    for place, written in enumerate(f'{answer}"'):
        weights = {character: rng.uniform(0.01, 0.1) for character in f'{written}xyab1"'}
        allowed = {f'{label}"'[place] for label in labels if label.startswith(answer[:place])}
        chance *= weights[written] / sum(weights[character] for character in allowed)
        tokens.append(weights)
    found = probabilities([*tokens, "}"], labels=labels)
    assert sum(found) == pytest.approx(1)
    assert found[labels.index(answer)] == pytest.approx(chance, rel=1e-4)


def test_a_schema_allows_what_the_prompt_asks_for_and_nothing_else():
    severity = load_codebook("cssrs").tasks["severity"]
    for name, task, family, good, bad in [
        ("risk", TASKS["risk"], None, {"risk": "Low"}, {"risk": "Lowish"}),
        ("evidence", TASKS["evidence"], None, {"evidence": ["a", "b"]}, {"evidence": ["a"] * 3}),
        ("factors", TASKS["factors"], None, {"factors": dict.fromkeys(FACTORS, "No")}, {"factors": {}}),
        ("severity", severity, "six_questions", {"questions": ["no"], "severity": "0"}, {"severity": "0"}),
    ]:
        schema = reply_schema(name, task, family, max_phrases=2)
        validator = jsonschema.Draft202012Validator(schema)
        assert validator.is_valid(good)
        assert list(schema["properties"]) == list(good)
        assert read_reply(json.dumps(good), name, task) is not None
        assert not validator.is_valid(bad)
        assert not validator.is_valid(good | {"other": 1})


def study(root, url, tasks=("risk",), posts=12, **host):
    write_inputs(root, posts)
    return {
        "study": "tiny",
        "codebook": "codebook.yaml",
        "labelled": "labelled.csv",
        "results": str(root / "results"),
        "folds": {"count": 2},
        "hosts": {"lab": {"model": "m", "url": url} | host},
        "mixes": {"all": list(tasks)},
        "systems": {"api": {"kind": "hosted", "host": "lab", "mix": "all"}},
    }


def answered(root, config):
    with contextlib.chdir(root):
        prepared = prepare(config, may_download=False)
    prepared.store()
    run_score(prepared.plan, "api", NO_FOLD, "heldout")
    return prepared.plan


def timid(question):
    """It ranks the posts well, but never finds a factor likelier than not. It refuses a few."""
    post = question.split("\n")[1]
    rng = random.Random(post)
    if rng.random() < 0.1:
        return completion("", refusal="No.")
    if question.startswith("Copy."):
        return completion({"evidence": []})
    if question.startswith("Level?"):
        weights = {level: 0.6 if word in post else 0.2 for level, word in LEVELS.items()}
        return completion_of_tokens('{"risk": "', dict(sorted(weights.items(), key=lambda w: -w[1])), '"}')
    tokens = []
    for factor, word in FACTORS.items():
        present = 0.4 if word in post.split() else 0.05
        tokens += [", " if tokens else "", f'"{factor}": "', {"No": 1 - present, "Yes": present}, '"']
    return completion_of_tokens('{"factors": {', *tokens, "}}")


def test_with_probabilities_rules_thresholds_and_calibration_work(tmp_path):
    with serving(timid) as server:
        tasks, host = ["risk", "evidence", "factors"], {"json_schema": True, "logprobs": True}
        config = study(tmp_path, server.url, tasks, 60, options={"top_logprobs": 5}, **host)
        config["hosts"]["plain"] = {"model": "m", "url": server.url}
        config["mixes"]["factors"] = ["factors"]
        config["systems"]["hard"] = {"kind": "hosted", "host": "plain", "mix": "factors"}
        config |= {"preset": "strong", "final": dict.fromkeys(tasks, "api")}
        plan = in_process.run(tmp_path, config)
        (tmp_path / "new.csv").write_text("post\nso rain harbour\n")
        predict_file(plan.folder.root, tmp_path / "new.csv", tmp_path / "out.csv", Options())
    sent = {(r["messages"][0]["content"][:4], r.get("top_logprobs")) for r in server.requests}
    assert sent == {("Leve", 5), ("Copy", None), ("Whic", 5), ("Whic", None)}
    metrics = pd.read_parquet(plan.folder.root / "metrics.parquet").set_index(["system", "task", "metric"])
    assert metrics.loc[("api", "factors", "macro_f1"), "value"] == 1
    assert metrics.loc[("hard", "factors", "macro_f1"), "value"] == 0
    assert 40 < metrics.loc[("api", "factors", "macro_f1"), "n"] < 60
    assert "api" in in_process.table(plan, "calibration/risk")
    assert list(in_process.table(plan, "calibration/factors")) == ["api"]
    new = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert (new["risk"], "weather" in new["factors"], "food" in new["factors"]) == ("High", True, False)


def test_replies_that_were_stored_before_these_options_are_still_used(tmp_path):
    with serving(lambda question: completion({"risk": "Low"})) as server:
        config = study(tmp_path, server.url, options={"temperature": 0}, json_schema=False, logprobs=False)
        plan = answered(tmp_path, config)
    assert {key for request in server.requests for key in request} == {
        *("model", "messages", "temperature", "store", "path", "key")
    }
    assert {path.stem for path in plan.folder.replies.iterdir()} == {
        storage.digest([server.url, "m", {"temperature": 0}, question]) for question in server.questions
    }


def test_a_server_that_ignores_logprobs_is_not_paid_for_every_post(tmp_path):
    with serving(lambda question: completion({"risk": "Low"})) as server:
        config = study(tmp_path, server.url, logprobs=True, concurrency=1)
        with pytest.raises(Refusal, match=r"Set hosts\.lab\.logprobs to false"):
            answered(tmp_path, config)
    assert len(server.questions) == 1


@pytest.mark.parametrize(
    ("host", "system", "message"),
    [
        ({"json_schema": True, "options": {"response_format": {}}}, {}, "sets options.response_format"),
        ({"logprobs": True, "options": {"logprobs": False}}, {}, "sets options.logprobs"),
        ({}, {"max_phrases": 3}, "max_phrases: this works only with"),
        ({}, {"host": "lav"}, "did you mean 'lab'"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(tmp_path, host, system, message):
    config = study(tmp_path, "http://127.0.0.1:8000/v1", **host)
    config["systems"]["api"] |= system
    with contextlib.chdir(tmp_path), pytest.raises(Refusal, match=message):
        prepare(config, may_download=False)


def command(root, config, *arguments):
    (root / "config.yaml").write_text(yaml.safe_dump(config))
    with contextlib.chdir(root):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_a_job_with_no_usable_reply_fails_with_the_causes(tmp_path):
    def script(question):
        return completion("Well,", "length" if len(server.questions) <= 2 else "stop")

    with serving(script) as server:
        config = study(tmp_path, server.url, ["risk", "factors"], concurrency=1)
        with pytest.raises(Refusal, match=r"for risk \(10 unreadable; 2 cut off.*max_tokens.*json_schema"):
            answered(tmp_path, config)
    assert len(server.questions) == 12
    (fold,) = json.loads(command(tmp_path, config, "status", "--json"))["folds"]
    assert (fold["state"], "10 unreadable" in fold["cause"]) == ("failed", True)


@pytest.mark.parametrize(
    ("task", "usable", "state"),
    [
        ("risk", [], "stale"),
        ("evidence", [], "stale"),
        ("risk", [{"risk": "Low"}], "done"),
        ("evidence", [{"evidence": []}], "done"),
    ],
)
def test_an_earlier_result_with_no_usable_reply_is_not_done(tmp_path, monkeypatch, task, usable, state):
    def status():
        return json.loads(command(tmp_path, config, "status", "--json"))["folds"][0]

    replies = iter(usable)
    with serving(lambda question: completion(next(replies, "Well,"))) as server:
        config = study(tmp_path, server.url, [task], concurrency=1)
        with monkeypatch.context() as earlier:
            earlier.setattr(system_jobs, "CORRECTIONS", {})
            earlier.setattr(
                system_jobs, "replace", lambda work, must_answer=False, **keys: replace(work, **keys)
            )
            plan = answered(tmp_path, config)
        assert status()["state"] == state
        if state == "stale":
            assert "no reply to one of its tasks was usable" in status()["cause"]
            # Nor does the store bring it back. Its job gives the causes, and pays for nothing twice.
            shutil.rmtree(plan.folder.root / "systems")
            assert status()["state"] == "pending"
            with pytest.raises(Refusal, match="12 unreadable"):
                answered(tmp_path, config)
    assert len(server.questions) == 12


def test_plan_counts_the_requests_that_are_then_sent(tmp_path):
    with serving(timid) as server:
        config = study(tmp_path, server.url, ["risk", "evidence", "factors"])
        config["systems"]["twin"] = config["systems"]["api"]
        first, twin = json.loads(command(tmp_path, config, "plan", "--json"))["hosted"]
        text = command(tmp_path, config, "plan")
        assert not (tmp_path / "results").exists()
        answered(tmp_path, config | {"mixes": {"all": ["risk"]}})
        later, _ = json.loads(command(tmp_path, config, "plan", "--json"))["hosted"]
        answered(tmp_path, config)
    assert (first["requests"], twin["requests"], later["requests"]) == (len(server.questions), 0, 24)
    assert first["prompt_tokens"] > sum(len(question.split()) for question in server.questions)
    assert "Estimate: 36 request(s)" in text
    assert "GPU" not in text
    assert json.loads(command(tmp_path, config, "plan", "--json"))["hosted"][0]["jobs"] == 0


def test_a_real_server_keeps_to_the_schema_and_gives_the_models_probabilities(tmp_path, tiny_model):
    """A random model, which never writes JSON by itself. transformers says what it would write."""
    if not (program := llama_server.find()):
        pytest.skip("needs llama.cpp's llama-server, and the package gguf")
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder, path = tiny_model("llama"), tmp_path / "tiny.gguf"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    llama_server.write_gguf(folder, path)
    options = {"temperature": 0, "top_logprobs": model.config.vocab_size}
    with llama_server.serving(program, path, "--chat-template", "chatml") as server:
        url = f"{server.url}/v1"
        config = study(
            tmp_path, url, ["risk", "factors"], 4, json_schema=True, logprobs=True, options=options
        )
        plan = answered(tmp_path, config)
    job, system = plan.score_job("api", NO_FOLD, "heldout"), plan.lineup.systems["api"]
    assert pd.read_parquet(job.table("factors"))["probability"].between(0, 1, "neither").all()
    table = pd.read_parquet(job.table("risk")).set_index(["row_id", "label"])["probability"]

    texts = [tokenizer.decode([number]).lower() for number in range(len(tokenizer))]
    fields = system.request_fields("risk")
    for row_id, post in plan.texts("heldout", NO_FOLD).items():
        (question,) = system.questions("risk", [post])
        record = storage.read_record(reply_path(plan.folder.replies, system.host_settings, fields, question))
        ids = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")[1:]
        written = ""
        for (text, _), *_ in json.loads(record["logprobs"]):
            ids += tokenizer.encode(text, add_special_tokens=False)
            if "".join((written := written + text).split()).endswith('{"risk":"'):
                break
        with torch.no_grad():
            chances = model(torch.tensor([ids])).logits[0, -1].softmax(-1).tolist()
        weights = [
            math.fsum(p for text, p in zip(texts, chances, strict=False) if begins(level, text))
            for level in LEVELS
        ]
        assert table[row_id].tolist() == pytest.approx([w / sum(weights) for w in weights], abs=0.005)


def begins(label, token):
    return bool(token.strip()) and label.lower().startswith(token.lstrip())
