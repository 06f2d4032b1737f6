"""A ratio means something only if both sides do the same work. In float32 they must give the same results."""

import json
import statistics
from contextlib import ExitStack

import numpy as np
import pytest
import reference
from bitsandbytes.nn import Linear4bit

from benchmarks import heads, llama_peer, llama_server, meter
from benchmarks.__main__ import main
from benchmarks.rig import Rig
from benchmarks.scoring import Sides
from benchmarks.strong import TRAINING_ROUNDS, strong_scoring, strong_training
from benchmarks.summaries import compare
from benchmarks.workload import sample_posts
from riskfold.gpu_check.meter import Meter
from riskfold.gpu_check.posts import cup_lengths


@pytest.fixture(autouse=True)
def quick_meter(monkeypatch):
    """No test here reads the matrix rate or a peak of memory."""
    monkeypatch.setitem(meter.MATRIX_SIZES, "cpu", 64)
    monkeypatch.setattr(Meter, "release_memory", lambda _: None)


@pytest.fixture(scope="module")
def rig(tiny_model):
    return Rig(reference.settings(model=str(tiny_model()), gradient_checkpointing=False))


def test_the_posts_are_shaped_like_the_cups(cup):
    posts = sample_posts(cup_lengths(1635), cup)
    words = [len(post.text.split()) for post in posts]
    assert (statistics.median(words), statistics.mean(words)) == pytest.approx((38, 69), abs=1)
    assert max(words) > 1024
    assert sum(len(post.gold["evidence"]) for post in posts) == pytest.approx(1833, rel=0.1)
    assert sum(not post.gold["evidence"] for post in posts) == pytest.approx(588, rel=0.1)


@pytest.mark.parametrize("task", ["factors", "evidence"])
def test_the_scoring_peers_give_riskfolds_answers(rig, task):
    sides, posts = Sides(rig, task), sample_posts([20, 24, 9, 22, 21], rig.codebook)
    ours = sides.riskfold(posts, free=True)
    assert len(set(map(str, ours))) > 2
    for size in (1, 4):
        for mine, theirs in zip(ours, sides.transformers(size, False, posts, free=True), strict=True):
            assert mine == (theirs if task == "evidence" else pytest.approx(theirs, abs=1e-4))


@pytest.mark.parametrize("repacked", [False, True])
def test_the_peer_may_repack_its_weights_only_where_asked(tiny_model, monkeypatch, repacked):
    monkeypatch.setattr("benchmarks.rig.has_avx512bf16", lambda: True)
    model = Rig(reference.settings(model=str(tiny_model()), quantisation="nf4")).stock(repacked=repacked)
    assert {layer.support_avx512bf16_for_cpu for layer in model.modules() if type(layer) is Linear4bit} == {
        repacked
    }


def test_every_side_writes_the_gold_evidence(rig):
    sides, posts = Sides(rig, "evidence"), sample_posts([20, 24, 30, 22, 21], rig.codebook, seed=1)
    gold = [post.gold["evidence"] or ["none"] for post in posts]
    for answers in (sides.riskfold(posts), sides.transformers(4, False, posts)):
        assert [[line.strip() for line in answer.splitlines()] for answer in answers] == gold
    assert 0 < sides.drafts["accepted"] < sides.drafts["drafted"]


def test_trl_and_the_plain_loop_take_the_same_steps(rig):
    from benchmarks.training import compare_training

    result = compare_training(rig, ["risk", "evidence"], 3)
    assert list(result["peers"]) == ["trl", "plain loop"]
    assert max(result["difference"].values()) < 1e-4
    assert compare_training(rig, ["risk"], 2, quick=True)["difference"]["loss"] < 1e-4


def test_llama_cpp_gives_riskfolds_probabilities_and_reads_the_instruction_once(tiny_model, monkeypatch):
    if not llama_server.find():
        pytest.skip("needs llama.cpp's llama-server, and the package gguf")
    monkeypatch.setattr(llama_peer, "MATRIX_TYPES", {"float32": ["F32"]})
    monkeypatch.setattr(llama_peer, "SLOT_COUNTS", [1])
    rig = Rig(reference.settings(model=str(tiny_model("llama")), gradient_checkpointing=False))
    sides, posts = Sides(rig, "factors"), sample_posts([20, 9], rig.codebook)
    ours, our_reading = rig.meter.measure(lambda: sides.riskfold(posts))
    with ExitStack() as servers:
        ((_, peer),) = llama_peer.candidates(rig, servers)
        theirs, reading = rig.meter.measure(lambda: sides.llama_cpp(peer, posts))
    # Its cache is in float16.
    assert np.array(theirs) == pytest.approx(np.array(ours), abs=0.01)
    assert reading.tokens == pytest.approx(our_reading.tokens, rel=0.1)


def test_strong_is_compared_post_for_post(rig):
    def side(rate):
        return {"examples_per_second": rate, "tokens_per_example": 1, "peak_memory_bytes": 1, "seconds": [1]}

    def result(first, second):
        return compare(side(1), {"first": side(first), "second": side(second)})

    trained = strong_training(rig, 3, result(6, 3))
    assert trained["riskfold"]["examples"] == 8 * TRAINING_ROUNDS
    assert trained["ratio"] == pytest.approx(trained["riskfold"]["examples_per_second"] / 2)
    scored = strong_scoring(rig, 4, [result(4, 1), result(1, 4), result(2, 1)])
    assert scored["ratio"] == pytest.approx(scored["riskfold"]["examples_per_second"])
    assert scored["ratio_to"]["first"] == pytest.approx(1.75 * scored["ratio"])
    assert scored["riskfold"]["tokens_per_example"] > 38


def test_the_peers_of_heads_give_its_probabilities_and_losses(tiny_model):
    scored = heads.heads_scoring(tiny_model("llama"), None, 12, 2)
    assert (
        scored["difference"]["largest_probability"] < 1e-5 < scored["int8"]["difference"]["mean_probability"]
    )
    trained = heads.heads_training(tiny_model("llama"), None, 3)
    assert list(trained["peers"]) == ["padded", "grouped", "unpadded"]
    assert trained["difference"]["loss"] < 1e-4


def test_the_command_writes_its_ratios(tmp_path):
    out = tmp_path / "benchmark.json"
    main(["--model", "tiny", "--work", "score_evidence", "--size", "3", "--rounds", "2", "--out", str(out)])
    report = json.loads(out.read_text())
    result = report["score_evidence"]
    assert result["spread"]["lowest"] < result["spread"]["highest"] or result["faster_peer"] == "paper"
    fastest = max(peer["examples_per_second"] for peer in result["peers"].values())
    assert report["ratios"] == {"score_evidence": result["riskfold"]["examples_per_second"] / fastest}
