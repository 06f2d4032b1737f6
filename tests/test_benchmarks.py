"""A ratio means something only if both sides do the same work. In float32 they must give the same results."""

import json
import statistics

import pytest
import reference
import torch

from benchmarks import gpu_check
from benchmarks.__main__ import main
from benchmarks.meter import Meter
from benchmarks.rig import Rig
from benchmarks.scoring import Sides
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


def test_trl_takes_the_same_steps(rig):
    from benchmarks.training import compare_training

    assert max(compare_training(rig, ["risk", "evidence"], 3)["difference"].values()) < 1e-4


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
    assert gpu_check.main(["--parts", "tests", "tiny", "--out", str(out)]) == 1
    tests, tiny = json.loads(out.read_text()).values()
    assert (tests["passed"], tiny["problems"]) == (0, [])
    assert "skipped, needs a CUDA GPU" in tests["problems"][0]
    for work in ("train_checkpointed", "score_factors"):
        assert tiny["longest_posts"][work]["tokens"] > 1024
        assert tiny["longest_posts"][work]["estimated_bytes"] > 0
    assert tiny["usual_posts"]["score_evidence"]["tokens_per_second"] > 0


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
