"""How each host refuses a post, rejects a key or runs out of quota, as its docs or public clients show it."""

import time

import in_process
import pandas as pd
import pytest
import yaml
from chat_server import ask, completion, hosted_study, serving
from planted import LEVELS

from riskfold.core.errors import Refusal
from riskfold.systems.hosted.client import HARMLESS_QUESTION, Reply
from riskfold.systems.hosted.refusals import MODERATED, REJECTED

FLAGGED = {
    "code": 403,
    "message": 'The model requires moderation. Your input was flagged for "self-harm".',
    "metadata": {"reasons": ["self-harm"], "flagged_input": "..."},
}
REFUSALS = {
    "OpenAI": (400, {"error": {"code": "invalid_prompt"}}),
    "Azure": (400, {"error": {"code": "content_filter", "param": "prompt"}}),
    "OpenRouter": (403, {"error": FLAGGED}),
    "OpenRouter, once the model has begun": (200, {"error": FLAGGED}),
    "Alibaba": (400, {"error": {"code": "data_inspection_failed", "message": "Inappropriate content."}}),
    "Gemini": completion(None, "content_filter: PROHIBITED_CONTENT"),
}
UNKNOWN_REFUSAL = 400, {"error": {"code": "1301", "message": "Not allowed."}}


@pytest.mark.parametrize("host", REFUSALS)
def test_a_moderated_post_is_missing_and_is_not_sent_again(tmp_path, host):
    with serving(lambda question: REFUSALS[host] if question == "b" else completion("fine")) as server:
        for _ in range(2):
            replies = ask(server, tmp_path, "abc", concurrency=1)
            assert replies == {"a": Reply("fine"), "b": Reply("", MODERATED), "c": Reply("fine")}
    assert server.questions == ["a", "b", "c"]


def test_a_rejection_in_unknown_words_is_the_posts_only_if_another_question_is_answered(tmp_path):
    with serving(lambda question: UNKNOWN_REFUSAL if question == "a" else completion("fine")) as server:
        assert ask(server, tmp_path, "ab", concurrency=1) == {"a": Reply("", REJECTED), "b": Reply("fine")}
    assert server.questions == ["a", HARMLESS_QUESTION, "b"]
    with serving(lambda question: UNKNOWN_REFUSAL) as server, pytest.raises(Refusal, match="status 400"):
        ask(server, tmp_path, "ab", concurrency=1)


def test_a_study_ends_with_each_refused_post_missing(tmp_path, monkeypatch):
    refusals, refused = [*REFUSALS.values(), UNKNOWN_REFUSAL], []

    def script(question):
        if question != HARMLESS_QUESTION and refusals:
            refused.append(question)
            return refusals.pop()
        return completion({"risk": next((level for level in LEVELS if LEVELS[level] in question), "Low")})

    monkeypatch.setenv("LAB_KEY", "invented")
    with serving(script) as server:
        config = yaml.safe_load((hosted_study(tmp_path, server.url).root / "config.yaml").read_text())
        plan = in_process.run(tmp_path, config | {"results": str(tmp_path / "results")}, pages=False)
    posts = pd.read_csv(tmp_path / "labelled.csv").set_index("row_id")["post"]
    table = pd.read_parquet(plan.folder.root / "predictions/api/heldout/risk.parquet")
    missing = set(table.loc[table["probability"].isna(), "row_id"])
    assert missing == {
        row_id for row_id, post in posts.items() if any(f"{post}\n" in question for question in refused)
    }
    assert len(missing) == len(REFUSALS) + 1 < len(posts)


def test_a_host_is_asked_not_to_store_posts(tmp_path):
    with serving(lambda question: completion("fine")) as server:
        ask(server, tmp_path)
        ask(server, tmp_path, options={"store": True})
    assert [request["store"] for request in server.requests] == [False, True]


def test_only_a_host_that_does_not_know_store_is_asked_without_it(tmp_path):
    unknown_key = 400, [{"error": {"message": 'Invalid JSON payload received. Unknown name "store".'}}]
    with serving(lambda _: unknown_key if "store" in server.requests[-1] else completion("fine")) as server:
        assert ask(server, tmp_path, "ab", concurrency=1) == {"a": Reply("fine"), "b": Reply("fine")}
    assert "store" not in server.requests[-1]

    # This error only quotes a post.
    with serving(lambda question: unknown_key if question == "a" else completion("fine")) as server:
        assert ask(server, tmp_path, "ab", concurrency=1) == {"a": Reply("", REJECTED), "b": Reply("fine")}
    assert {request["store"] for request in server.requests} == {False}


def test_retries_outlast_a_quota_per_minute(tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with serving(lambda _: (429, {}) if sum(waits) < 120 else completion("fine"), names_wait=False) as server:
        assert ask(server, tmp_path) == {"a": Reply("fine")}
    assert waits == [2, 4, 8, 16, 32, 60]
