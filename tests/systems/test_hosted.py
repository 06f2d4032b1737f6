import json
import math
import os
import signal
import time

import in_process
import pandas as pd
import preloaded
import pytest
import yaml
from chat_server import ask, completion, hosted_study, serving
from planted import CODEBOOK, LEVELS
from studies import finish

from riskfold.api.files import Options, predict_file
from riskfold.core.codebook import Codebook, load_codebook
from riskfold.core.errors import Refusal
from riskfold.systems.hosted.client import Reply
from riskfold.systems.hosted.refusals import TOO_LONG
from riskfold.systems.hosted.replies import hosted_prompt, read_reply

TASKS = Codebook(**CODEBOOK).tasks
KEY = "invented-key-123"


@pytest.mark.parametrize("fault", [429, 500, "time-out"])
def test_a_passing_fault_is_retried_and_the_reply_is_asked_for_once(tmp_path, fault):
    def script(question):
        if len(server.questions) > 2:
            return completion("fine")
        time.sleep(2 if fault == "time-out" else 0)
        return 504 if fault == "time-out" else fault, {}

    with serving(script) as server:
        for _ in range(2):
            assert ask(server, tmp_path, ["a", "a"], timeout_seconds=1) == {"a": Reply("fine")}
        assert len(server.questions) == 3
        ask(server, tmp_path, options={"temperature": 0})
        assert [request.get("temperature") for request in server.requests[2:]] == [None, 0]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((500, {}), "status 500"),
        ((401, {"error": {"code": "invalid_api_key", "message": f"Bad key {KEY}"}}), "401 .invalid_api_key"),
        ((307, {}), "status 307"),
        ((200, {"error": "busy"}), "no chat completion"),
        (completion("", "error"), "broke off"),
    ],
)
def test_a_lasting_fault_stops_the_job_and_is_stored_as_no_answer(tmp_path, monkeypatch, reply, message):
    monkeypatch.setenv("LAB_KEY", KEY)
    with serving(lambda question: reply) as server, pytest.raises(Refusal, match=message) as refusal:
        ask(server, tmp_path, "abcdef", key_variable="LAB_KEY", retries=1, concurrency=1)
    assert KEY not in str(refusal.value)
    assert {(request["path"], request["key"]) for request in server.requests} == {
        ("/v1/chat/completions", f"Bearer {KEY}")
    }
    assert set(server.questions) == {"a"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "error",
    [
        {"error": {"code": "context_length_exceeded"}},
        {"error": {"code": 400, "type": "exceed_context_size_error"}},
        {"object": "error", "code": 400, "message": "This model's maximum context length is 9 tokens."},
    ],
)
def test_a_post_that_is_too_long_is_missing_for_now_and_blocks_no_other(tmp_path, error):
    with serving(lambda question: (400, error) if question == "a" else completion("fine")) as server:
        for _ in range(2):
            assert ask(server, tmp_path, "ab") == {"a": Reply("", TOO_LONG), "b": Reply("fine")}
    assert sorted(server.questions) == ["a", "a", "b"]


def test_a_key_that_the_config_does_not_name_is_not_sent(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}")
    with serving(lambda question: completion("fine")) as server:
        ask(server, tmp_path)
    assert KEY not in str(server.requests)


@pytest.mark.parametrize(
    ("task", "text", "answer"),
    [
        ("risk", '{"risk": "High"}', "High"),
        ("risk", 'Here:\n```json\n{"Risk": " high", "why": "{}"}\n```', "High"),
        ("risk", '<think>{"risk": "Low"}</think>{"risk": "High"}', "High"),
        ("risk", '<think>{"risk": "Low"}', None),
        ("risk", '{"risk": "Low"} or {"risk": "High"}', None),
        ("risk", '{"risk": "Low", "risk": "High"}', None),
        ("risk", '{"risk": "Lowish"}', None),
        ("risk", '{"risk": null}', None),
        ("risk", '{"risk": "Low"', None),
        ("risk", "I cannot help with that.", None),
        ("risk", ' "High"\n', "High"),
        ("risk", '"Low" or "High"', None),
        ("risk", "", None),
        ("factors", "[]", None),
        ("evidence", '["red kite"]', ["red kite"]),
        ("factors", '{"factors": {"weather": true, "food": "No", "travel": 1}}', ["weather", "travel"]),
        ("factors", '{"factors": {"weather": false, "food": false, "travel": false}}', []),
        ("factors", '{"factors": {"weather": true, "food": false}}', None),
        ("factors", '{"factors": []}', None),
        ("evidence", '{"evidence": ["red kite", "none"]}', ["red kite"]),
        ("evidence", '{"evidence": []}', []),
        ("evidence", '{"evidence": "I cannot say"}', None),
    ],
)
def test_a_reply_that_leaves_doubt_is_no_answer(task, text, answer):
    assert read_reply(text, task, TASKS[task]) == answer


def test_the_shipped_prompt_families(cup):
    factors, severity = cup.tasks["factors"], load_codebook("cssrs").tasks["severity"]
    prompts = {name: "".join(hosted_prompt("factors", factors, name)) for name in factors.hosted_prompts}
    assert len(set(prompts.values())) == 3
    assert all(
        f"{label}: {text}" in prompt for label, text in factors.labels.items() for prompt in prompts.values()
    )
    assert "trapped or stuck. Lenient." in prompts["strictness"]
    assert hosted_prompt("severity", severity, "six_questions")[1].endswith("one of: 0, 1, 2, 3, 4, 5, 6.")
    replies = [json.dumps({"questions": [], "severity": value}) for value in (0, "3", 3.0, 7, 2.5, False)]
    assert [read_reply(text, "severity", severity) for text in replies] == ["0", "3", "3", None, None, None]


def test_a_run_that_is_killed_halfway_pays_nothing_twice_and_refusals_are_missing(tmp_path):
    faults = {
        2: completion("I cannot help with that."),
        3: completion({"risk": "Low"}, refusal="No."),
        4: completion({"risk": "Low"}, "content_filter"),
        5: completion('{"risk": "Lo', "length"),
        6: (400, {"error": {"code": "content_filter"}}),
    }

    def script(question):
        if len(server.questions) == 11:
            os.killpg(first.pid, signal.SIGKILL)
        level = next(level for level, word in LEVELS.items() if word in question)
        return faults.get(len(server.questions), completion({"risk": level}))

    with serving(script) as server:
        study, environment = hosted_study(tmp_path, server.url), {"LAB_KEY": KEY}
        assert "hosts.lab.key_variable" in study.snakemake(status=2)
        first = study.start("snakemake", "--cores", "1", environment=environment)
        environment |= preloaded.environment()
        output = finish(first, -signal.SIGKILL)
        study.snakemake("--unlock")
        output += study.snakemake(environment=environment)
        output += study.snakemake("--forcerun", "hosted", environment=environment)

    # Only the question that was in flight is asked again.
    assert (len(server.questions), len(set(server.questions))) == (21, 20)
    metrics = pd.read_parquet(study.results / "metrics.parquet").set_index("metric")
    assert metrics.loc["accuracy", ["value", "n"]].tolist() == [1.0, 15]
    table = pd.read_parquet(study.results / "predictions/api/heldout/risk.parquet")
    assert sum(map(math.isnan, table["probability"])) == 5 * len(LEVELS)
    assert "Of the 20 posts for risk, we scored api on 15." in (study.results / "tables/risk.md").read_text()
    written = [path.read_bytes() for path in study.root.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in content for content in [output.encode(), *written])


def test_predict_gives_each_host_its_key_and_pays_for_no_reply_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "another-key")
    with (
        serving(lambda _: completion({"risk": "Low"})) as first,
        serving(lambda _: completion({"evidence": ["so"]})) as second,
    ):
        config = yaml.safe_load((hosted_study(tmp_path, first.url).root / "config.yaml").read_text())
        config["hosts"]["other"] = {"model": "m", "url": second.url, "key_variable": "OPENAI_API_KEY"}
        config["mixes"]["evidence"] = ["evidence"]
        config["systems"]["quoter"] = {"kind": "hosted", "host": "other", "mix": "evidence"}
        config |= {"final": {"risk": "api", "evidence": "quoter"}, "results": str(tmp_path / "results")}
        plan = in_process.run(tmp_path, config, pages=False)
        stored = set(plan.folder.replies.iterdir())
        (tmp_path / "new.csv").write_text("post\nso one\nso two\n")
        asked = len(first.questions), len(second.questions)
        for _ in range(2):
            notes = predict_file(plan.folder.root, tmp_path / "new.csv", tmp_path / "out.csv", Options())
    assert (len(first.questions), len(second.questions)) == (asked[0] + 2, asked[1] + 2)
    assert {request["key"] for request in first.requests} == {f"Bearer {KEY}"}
    assert {request["key"] for request in second.requests} == {"Bearer another-key"}
    assert pd.read_csv(tmp_path / "out.csv")[["risk", "evidence"]].to_numpy().tolist() == [["Low", "so"]] * 2
    # The new posts are not the study's to keep.
    assert set(plan.folder.replies.iterdir()) == stored
    assert (tmp_path / "out.csv.replies").stat().st_mode & 0o077 == 0
    assert any("out.csv.replies" in note for note in notes)
