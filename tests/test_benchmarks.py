"""A ratio means something only if both sides do the same work. In float32 they must give the same results."""

import json
import statistics
from contextlib import ExitStack

import numpy as np
import pytest
import reference
import torch

from benchmarks import gpu_check, llama_peer, llama_server
from benchmarks.__main__ import main
from benchmarks.meter import Meter, compare
from benchmarks.rig import Rig
from benchmarks.scoring import Sides
from benchmarks.strong import TRAINING_ROUNDS, strong_scoring, strong_training
from benchmarks.workload import cup_lengths, invent_posts


@pytest.fixture(scope="module")
def rig(tiny_model):
    return Rig(reference.settings(model=str(tiny_model()), gradient_checkpointing=False))


def test_the_posts_are_shaped_like_the_cups(cup):
    posts = invent_posts(cup_lengths(1635), cup)
    words = [len(post.text.split()) for post in posts]
    assert (statistics.median(words), statistics.mean(words)) == pytest.approx((38, 69), abs=1)
    assert max(words) > 1024
    assert sum(len(post.gold["evidence"]) for post in posts) == pytest.approx(1833, rel=0.1)
    assert sum(not post.gold["evidence"] for post in posts) == pytest.approx(588, rel=0.1)


@pytest.mark.parametrize("task", ["factors", "evidence"])
def test_the_scoring_peers_give_riskfolds_answers(rig, task):
    sides, posts = Sides(rig, task), invent_posts([20, 24, 9, 22, 21], rig.codebook)
    ours = sides.riskfold(posts, free=True)
    assert len(set(map(str, ours))) > 2
    for size in (1, 4):
        for mine, theirs in zip(ours, sides.transformers(size, False, posts, free=True), strict=True):
            assert mine == (theirs if task == "evidence" else pytest.approx(theirs, abs=1e-4))


def test_every_side_writes_the_gold_evidence(rig):
    sides, posts = Sides(rig, "evidence"), invent_posts([20, 24, 30, 22, 21], rig.codebook, seed=1)
    gold = [post.gold["evidence"] or ["none"] for post in posts]
    for answers in (sides.riskfold(posts), sides.transformers(4, False, posts)):
        assert [[line.strip() for line in answer.splitlines()] for answer in answers] == gold
    assert 0 < sides.drafts["accepted"] < sides.drafts["drafted"]


def test_trl_and_the_plain_loop_take_the_same_steps(rig):
    from benchmarks.training import compare_training

    result = compare_training(rig, ["risk", "evidence"], 3)
    assert list(result["peers"]) == ["trl", "plain loop"]
    assert max(result["difference"].values()) < 1e-4


def test_llama_cpp_gives_riskfolds_probabilities_and_reads_the_instruction_once(tiny_model, monkeypatch):
    if not llama_server.find():
        pytest.skip("needs llama.cpp's llama-server, and the package gguf")
    monkeypatch.setattr(llama_peer, "MATRIX_TYPES", {"float32": ["F32"]})
    monkeypatch.setattr(llama_peer, "SLOT_COUNTS", [1])
    rig = Rig(reference.settings(model=str(tiny_model("llama")), gradient_checkpointing=False))
    sides, posts = Sides(rig, "factors"), invent_posts([20, 9], rig.codebook)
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


def test_the_command_writes_its_ratios(tmp_path, monkeypatch):
    monkeypatch.setattr(Meter, "release_memory", lambda _: None)
    out = tmp_path / "benchmark.json"
    main(["--model", "tiny", "--work", "score_evidence", "--size", "3", "--rounds", "2", "--out", str(out)])
    report = json.loads(out.read_text())
    result = report["score_evidence"]
    assert result["spread"]["lowest"] < result["spread"]["highest"] or result["faster_peer"] == "paper"
    fastest = max(peer["examples_per_second"] for peer in result["peers"].values())
    assert report["ratios"] == {"score_evidence": result["riskfold"]["examples_per_second"] / fastest}


def test_gpu_check_goes_on_after_a_part_that_fails(tmp_path, monkeypatch):
    """On the CPU, so that the command cannot rot. The part for the GPU's tests must fail here: they skip."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(gpu_check, "GPU_TESTS", ["tests/llm/test_full.py"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    out = tmp_path / "check.json"
    assert gpu_check.main(["--parts", "tests", "tiny", "--minutes", "30", "--out", str(out)]) == 1
    tests, tiny, machine = json.loads(out.read_text()).values()
    assert machine["versions"]["torch"] == torch.__version__
    assert tiny["ratios"]["score_evidence"] > 0
    assert (tests["passed"], tiny["problems"]) == (0, [])
    assert "skipped, needs a CUDA GPU" in tests["problems"][0]
    for work in ("train_checkpointed", "score_factors"):
        assert tiny["longest_posts"][work]["tokens"] > 1024
        assert tiny["longest_posts"][work]["estimated_bytes"] > 0
    assert tiny["usual_posts"]["score_evidence"]["tokens_per_second"] > 0


def test_gpu_check_stops_a_part_that_overruns_and_still_writes_its_file(tmp_path):
    out = tmp_path / "check.json"
    assert gpu_check.main(["--parts", "tiny", "--minutes", "0.001", "--out", str(out)]) == 1
    assert "raise --minutes" in json.loads(out.read_text())["tiny"]["problems"][0]


def test_gpu_check_fails_where_memory_or_results_are_off():
    def memory(**changes):
        reading = {"on_gpu": True, "peak_bytes": 10, "estimated_bytes": 10} | changes
        return gpu_check.memory_problems({"longest_posts": {"train": reading}})

    def differences(loss):
        return gpu_check.difference_problems({"train_joint": {"difference": {"loss": loss}}})

    assert memory() == differences(0.01) == []
    assert memory(peak_bytes=11) == ["longest_posts, train: it took more memory than is estimated"]
    assert "ran out of memory" in memory(had_to_lower_budgets=True)[0]
    assert len(differences(0.2)) == len(differences(float("nan"))) == 1
