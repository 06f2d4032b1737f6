import logging

import numpy as np
import pandas as pd
import pytest
from in_process import notes, run, write_study
from planted import CODEBOOK, FACTORS, LEVELS
from studies import tiny_config

from riskfold.analysis.base_rate import folds_at_base_rate, is_at_base_rate
from riskfold.analysis.heldout import HeldOut
from riskfold.core.codebook import Codebook
from riskfold.core.predictions import span_table
from riskfold.study.config import Study

BOOK = Codebook(**CODEBOOK)
RATES = np.array([0.85, 0.1, 0.05])


def choices(seed, strength, count=300):
    """Gold labels, and each label's likelihood given a signal of this strength."""
    rng = np.random.default_rng(seed)
    level = rng.choice(3, count, p=RATES)
    signal = rng.normal(size=(count, 3)) + strength * np.eye(3)[level]
    return pd.Series(np.array(list(LEVELS))[level]), np.exp(strength * signal)


def normalised(weights):
    return weights / weights.sum(axis=1, keepdims=True)


def accused(gold, probabilities):
    answers, training = (
        pd.Series(np.array(list(LEVELS))[probabilities.argmax(axis=1)]),
        choices(999, 0, 1200)[0],
    )
    return is_at_base_rate(BOOK.tasks["risk"], gold, answers, normalised(probabilities), training)


@pytest.mark.parametrize("seed", range(20))
def test_an_informative_model_is_not_accused_whether_or_not_its_classes_are_balanced(seed):
    gold, balanced = choices(seed, 0.8)
    present = pd.get_dummies(gold)[list(LEVELS)].to_numpy()
    assert ((normalised(balanced) - present) ** 2).sum() > ((RATES - present) ** 2).sum()
    assert not accused(gold, balanced)
    assert not accused(gold, balanced * RATES)


def test_a_model_that_ignores_the_post_is_accused():
    gold, likelihood = choices(0, 1)
    assert accused(gold, np.tile(RATES, (300, 1)))
    assert accused(gold, np.ones((300, 3)))
    # It ranks well, but far too faintly to change any answer.
    assert accused(gold, RATES * likelihood**0.001)
    assert sum(accused(gold, choices(seed, 1)[1]) for seed in range(1, 51)) >= 40


def test_a_checklist_is_judged_by_its_ranking_as_its_thresholds_are_fitted():
    rng = np.random.default_rng(0)
    present = rng.random((300, 3)) < [0.4, 0.1, 0]
    gold = pd.Series([list(np.array(list(FACTORS))[row]) for row in present])
    assert not is_at_base_rate(BOOK.tasks["factors"], gold, gold, 0.4 + 0.001 * present, gold)
    assert is_at_base_rate(BOOK.tasks["factors"], gold, gold, rng.random((300, 3)), gold)


def test_spans_are_judged_fold_by_fold_against_quoting_nothing():
    # Right, silent, wrong, with nothing to find, and too small to judge.
    said, sizes = [[(3, 11)], "none", [(0, 2)], "none", "none"], [20, 20, 20, 20, 19]
    posts = pd.DataFrame(
        {"fold": fold, "user": f"{fold}.{n}", "post": "so red kite", "evidence": ["red kite"][: fold != 3]}
        for fold, size in enumerate(sizes)
        for n in range(size)
    ).set_index("user", drop=False)
    table = pd.concat(
        span_table(dict.fromkeys(rows.index, said[fold]), posts["post"], fold, "heldout")
        for fold, rows in posts.groupby("fold")
    )
    systems = {
        "floor": {"kind": "majority", "mix": "all"},
        "untrained": {"kind": "zero_shot", "mix": "all", "backbone": "tiny"},
    }
    tables = {(name, "evidence"): table for name in ["tiny_all", *systems]}
    heldout = HeldOut(tables, posts, Study(**tiny_config(systems=systems)), BOOK)
    assert [folds_at_base_rate(heldout, *key) for key in tables] == [[1, 2], [], []]


def test_the_tables_and_the_log_name_the_system_task_and_folds(tmp_path, caplog):
    config = write_study(tmp_path, unlabelled=None, test=None)
    posts = pd.read_csv(tmp_path / "labelled.csv", keep_default_na=False)
    folds = posts.index // 3 % 3
    posts.assign(fold=folds).to_csv(tmp_path / "folds.csv")
    # Nothing tells the posts of fold 1 apart.
    posts.loc[folds == 1, "post"] = "so red kite blue lamp green door"
    posts.to_csv(tmp_path / "labelled.csv", index=False)
    with caplog.at_level(logging.WARNING):
        plan = run(tmp_path, config | {"folds": {"table": "folds.csv"}}, pages=False)
    warning = "on risk, tf_idf did no better than guessing from the base rates in fold 1. Label"
    assert warning in caplog.text
    # In `final`, it is a member of the ensemble.
    for name in ("risk", "details/risk", "final"):
        assert warning in notes(plan, name)
    assert notes(plan, "risk").count("Warning") == 1
