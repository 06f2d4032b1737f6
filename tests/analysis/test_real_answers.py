"""What is said of systems whose rules do not cut at 0.5, or do not give the likeliest label."""

import numpy as np
import pandas as pd
import pytest
from planted import CODEBOOK, FACTORS, LEVELS
from studies import tiny_config

from riskfold.analysis.base_rate import folds_at_base_rate
from riskfold.analysis.doubtful_labels import doubts_of
from riskfold.analysis.heldout import HeldOut
from riskfold.core.codebook import Codebook
from riskfold.study.config import Study

IDS = [f"P{number:03}" for number in range(300)]


def two_systems(task, labels, gold, stated, decisions):
    """Both state these probabilities."""
    posts = pd.DataFrame({"user": IDS, "fold": np.arange(300) % 3, "post": "so", task: gold}, IDS)
    table = pd.DataFrame(stated, columns=labels).assign(row_id=IDS, fold=list(posts["fold"]), split="heldout")
    table = table.melt(["row_id", "fold", "split"], var_name="label", value_name="probability")
    systems = {name: {"kind": "tfidf", "mix": "one"} for name in "ab"}
    keys = {"grid": [], "ensembles": {}, "final": {}, "unlabelled": None, "mixes": {"one": [task]}}
    study = Study(**tiny_config(**keys, systems=systems, decisions=decisions))
    return HeldOut({(name, task): table for name in systems}, posts, study, Codebook(**CODEBOOK))


@pytest.mark.parametrize("rule", ["threshold", "shrunk"])
def test_a_checklist_is_doubted_by_the_fitted_thresholds(rule):
    present = np.random.default_rng(0).random((300, 3)) < 0.2
    present[:2, 0] = True, False
    stated = np.where(present, 0.3, 0.02)
    present[:2, 0] = False, True
    gold = [[label for label, has in zip(FACTORS, row, strict=True) if has] for row in present]
    doubts = doubts_of(two_systems("factors", list(FACTORS), gold, stated, {"rule": rule}), "factors")
    assert doubts[["row_id", "label", "suggested", "agreeing"]].to_numpy().tolist() == [
        ["P001", "weather", "absent", 2],
        ["P000", "weather", "present", 2],
    ]


@pytest.fixture
def rebalanced():
    """The likeliest label is always Low, yet the rule gives all others their due. P000 is mislabelled."""
    level = np.random.default_rng(0).choice(3, 300, p=[0.8, 0.1, 0.1])
    level[0] = 2
    stated = np.array([[0.5, 0.25, 0.25], [0.4, 0.35, 0.25], [0.4, 0.25, 0.35]])[level]
    gold = ["Low", *np.array(list(LEVELS))[level[1:]]]
    return two_systems("risk", list(LEVELS), gold, stated, {"choice_rule": "rebalanced"})


def test_a_choice_is_doubted_by_the_answers_of_its_rule(rebalanced):
    doubts = doubts_of(rebalanced, "risk")
    assert doubts[["row_id", "labelled", "suggested", "agreeing"]].to_numpy().tolist() == [
        ["P000", "Low", "High", 2]
    ]


def test_a_system_whose_rule_tells_the_posts_apart_is_not_said_to_be_at_the_base_rate(rebalanced):
    assert folds_at_base_rate(rebalanced, "a", "risk") == []
