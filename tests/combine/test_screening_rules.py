"""The rules `best_metric`, `max_missed` and `costs`, with calibration and deferral."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax
from scipy.stats import binom
from simulated_misses import CONFIDENCE, SHARE, WORLDS, held, true_miss_rates
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from riskfold.combine.average import average_folds
from riskfold.combine.calibration import Calibrator
from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.deferral import doubt, doubt_cutoff
from riskfold.combine.rules.max_missed import MaxMissedOptions, allowed_misses
from riskfold.combine.settings import Decisions
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.metrics import score_confusions, score_task
from riskfold.core.predictions import probability_table

LABELS = ["a", "b", "c", "d"]
SCALE = ChoiceTask(kind="choice", ordered=True, labels=LABELS, prompt="{post}")
CHECKLIST = ChecklistTask(kind="checklist", labels=LABELS, prompt="{post}")
STEPS = np.abs(np.arange(4)[:, None] - np.arange(4))
# Too low an answer costs three times as much.
MATRIX = (STEPS + 2 * np.tril(STEPS)).tolist()


def simulated(task, count=600, seed=0, distortion=1.0):
    """A held-out table, its labels and the true probabilities, which the table sharpens by `distortion`."""
    rng, ids = np.random.default_rng(seed), [f"p{number:05}" for number in range(count)]
    if task.kind == "choice":
        logits = -((rng.normal(0.8, 1, (count, 1)) - np.arange(4)) ** 2) / 2
        true, stated = softmax(logits, axis=1), softmax(distortion * logits, axis=1)
        gold = [LABELS[place] for place in (true.cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)]
    else:
        logits = rng.normal(-1, 1.5, (count, 4))
        true, stated = (1 / (1 + np.exp(-scale * logits)) for scale in (1, distortion))
        gold = [list(np.array(LABELS, dtype=object)[has]) for has in rng.random((count, 4)) < true]
    table = probability_table(dict(zip(ids, stated, strict=True)), LABELS, 0, "heldout")
    table["fold"] = table["row_id"].str[1:].astype(int) % 3
    return table, pd.Series(gold, ids), true


def rule(task, gold, **options):
    return Decisions(tasks={"t": options}).rule_for("t", task).with_users(gold.index.to_series())


def has(answers, label):
    return answers.map(lambda answer: label in answer)


@pytest.mark.parametrize("share", [0.05, 0.1, 0.3])
def test_with_one_post_a_user_the_limits_are_the_conformal_and_the_binomial_one(share):
    for count in range(120):
        users = pd.Series(range(count))
        expected = [m for m in range(count) if m + 1 <= round(share * (count + 1), 9)]
        bound = [m for m in range(count) if binom.cdf(m, count, share) <= 0.1]
        for confidence, allowed in ((None, expected), (0.9, bound)):
            options = MaxMissedOptions(rule="max_missed", share=share, confidence=confidence)
            assert allowed_misses(users, options) == max(allowed, default=None)
            assert bool(allowed) == (count >= options.fewest_users)


def test_repeating_each_users_post_proves_nothing_more():
    options = MaxMissedOptions(rule="max_missed", share=0.1, confidence=0.95)
    assert allowed_misses(pd.Series(range(28)).repeat(20), options) is None
    once, repeated = (allowed_misses(pd.Series(range(100)).repeat(times), options) for times in (1, 5))
    assert repeated // 5 == once


@pytest.mark.parametrize("world", list(WORLDS.values())[1:5])
def test_the_promises_hold_with_unequal_users(world):
    assert held(true_miss_rates(world, CONFIDENCE, 250)) >= CONFIDENCE
    assert SHARE - 0.015 < true_miss_rates(world, None, 250).mean() < SHARE + 0.005


def test_the_bound_allows_for_prolific_users_that_a_sample_lacks():
    assert held(true_miss_rates(WORLDS["1,500 such users"], CONFIDENCE, 500)) >= CONFIDENCE


def test_the_bound_would_fail_if_posts_counted_as_independent():
    assert held(true_miss_rates(WORLDS["the same, by 1"], CONFIDENCE, 250, by_user=False)) < 0.9


def test_max_missed_flags_no_more_than_it_must_and_keeps_the_likeliest_label_of_each_side():
    table, gold, _ = simulated(SCALE)
    answers = rule(SCALE, gold, rule="max_missed", share=0.1, confidence=None).fit(table, gold).apply(table)
    stated, is_high, is_flagged = average_folds(table, LABELS), gold >= "c", answers >= "c"
    missed = (is_high & ~is_flagged).sum()
    assert missed + 1 == int(0.1 * (is_high.sum() + 1))
    risk = stated["c"] + stated["d"]
    assert is_high[risk[is_flagged].idxmin()]
    assert risk[is_flagged].min() > risk[~is_flagged].max()
    assert (answers[is_flagged] == stated[["c", "d"]].idxmax(axis=1)[is_flagged]).all()
    assert (answers[~is_flagged] == stated[["a", "b"]].idxmax(axis=1)[~is_flagged]).all()


def test_by_default_the_limit_on_misses_is_a_bound():
    table, gold, _ = simulated(SCALE)
    answers = rule(SCALE, gold, rule="max_missed", share=0.1).fit(table, gold).apply(table)
    missed, high_risk = (answers[gold >= "c"] < "c").sum(), (gold >= "c").sum()
    assert binom.cdf(missed, high_risk, 0.1) <= 0.05 < binom.cdf(missed + 1, high_risk, 0.1)


def test_equal_scores_at_the_cutoff_are_all_flagged():
    table, gold, _ = simulated(SCALE)
    table["probability"] = (table["probability"] * 5).round() / 5
    answers = rule(SCALE, gold, rule="max_missed", share=0.3).fit(table, gold).apply(table)
    risk = average_folds(table, LABELS)[["c", "d"]].sum(axis=1).round(6)
    assert ((answers >= "c").groupby(risk).nunique() == 1).all()
    assert (answers[gold >= "c"] < "c").mean() <= 0.3


def test_on_a_checklist_only_the_named_labels_are_limited():
    table, gold, _ = simulated(CHECKLIST)
    limited, usual = (
        rule(CHECKLIST, gold, **options).fit(table, gold).apply(table)
        for options in ({"rule": "max_missed", "share": 0.05, "labels": ["b"]}, {"rule": "threshold"})
    )
    assert 0.01 < 1 - sk.recall_score(has(gold, "b"), has(limited, "b")) <= 0.05
    assert has(limited, "a").equals(has(usual, "a"))


@pytest.mark.parametrize("task", [SCALE, CHECKLIST])
def test_with_too_few_posts_it_flags_all_and_says_so(task):
    table, gold, _ = simulated(task, count=40)
    table.loc[table["row_id"] == "p00000", "probability"] = [1.0, 0, 0, 0]
    fitted = rule(task, gold, rule="max_missed", share=0.1, confidence=0.95, labels=["d"]).fit(table, gold)
    assert has(fitted.apply(table), "d").all()
    (warning,) = fitted.warnings()
    assert f"({has(gold, 'd').sum()} posts of" in warning
    assert "needs at least 29 users" in warning


@pytest.mark.parametrize("task", [SCALE, CHECKLIST])
def test_it_says_so_if_a_vote_rules_out_more_posts_than_may_be_missed(task):
    table, gold, _ = simulated(task)
    limited = rule(task, gold, rule="max_missed", share=0.05, labels=["d"])
    assert not limited.fit(table, gold).warnings()
    table["probability"] = (table["probability"] * 3).round() / 3
    fitted = limited.fit(table, gold)
    assert has(fitted.apply(table), "d").all()
    (warning,) = fitted.warnings()
    assert "predicted probability of 0" in warning


@pytest.mark.parametrize("metric", ["accuracy", "weighted_f1", "macro_f1", "qwk", "spearman"])
def test_best_metric_beats_the_likeliest_label_of_a_biased_system(metric):
    task = SCALE.model_copy(update={"metric": metric})
    table, gold, _ = simulated(task, count=1500)
    table["probability"] *= table["label"].map({"a": 6, "b": 2, "c": 1, "d": 0.5})
    table["probability"] /= table.groupby("row_id")["probability"].transform("sum")
    fitted, usual = (
        cross_fit(rule(task, gold, rule=name), table, gold) for name in ("best_metric", "likeliest")
    )
    assert list(fitted.per_fold[0].fitted) == ["cuts" if metric in ("qwk", "spearman") else "weights"]
    ours, theirs = (score_task(task, gold, crossed.output)[metric].value for crossed in (fitted, usual))
    assert ours > theirs + 0.03
    confusion = sk.confusion_matrix(gold, fitted.output[gold.index]).reshape(1, -1)
    assert score_confusions(task, confusion) == pytest.approx([ours])


def test_costs_come_close_to_the_least_that_the_true_probabilities_allow():
    table, gold, true = simulated(SCALE, count=3000, distortion=4)
    answers = cross_fit(rule(SCALE, gold, rule="costs", matrix=MATRIX), table, gold).output.sort_index()
    ideal = np.array(LABELS)[(true @ MATRIX).argmin(axis=1)]
    uncalibrated = np.array(LABELS)[(average_folds(table, LABELS).to_numpy() @ MATRIX).argmin(axis=1)]
    assert (answers == ideal).mean() > 0.95 > 0.75 > (uncalibrated == ideal).mean()


def test_on_a_checklist_a_miss_that_costs_four_false_alarms_is_a_true_threshold_of_a_fifth():
    table, gold, true = simulated(CHECKLIST, count=3000, distortion=3)
    answers = rule(CHECKLIST, gold, rule="costs", matrix=[[0, 1], [4, 0]]).fit(table, gold).apply(table)
    assert (
        (has(answers, "c") == (true[:, 2] > 0.2)).mean()
        > 0.95
        > ((average_folds(table, LABELS)["c"] > 0.2) == (true[:, 2] > 0.2)).mean()
    )
    for matrix, expected in (([[0, 0], [1, 0]], LABELS), ([[0, 1], [0, 0]], [])):
        answers = rule(CHECKLIST, gold, rule="costs", matrix=matrix).fit(table, gold).apply(table)
        assert all(answer == expected for answer in answers)


def test_calibration_recovers_the_true_probabilities_of_a_choice():
    table, gold, true = simulated(SCALE, count=3000, distortion=2)
    crossed = cross_fit(Calibrator(SCALE), table, gold)
    assert crossed.per_fold[0].fitted["slopes"] == pytest.approx([0.5], abs=0.04)
    assert np.abs(average_folds(crossed.output, LABELS) - true).to_numpy().mean() < 0.01


def test_calibration_of_a_checklist_is_platts():
    table, gold, _ = simulated(CHECKLIST, count=3000, distortion=2)
    ours = average_folds(Calibrator(CHECKLIST).fit(table, gold).apply(table), LABELS)["b"]
    logits = logit(average_folds(table, LABELS)[["b"]].to_numpy())
    expected = LogisticRegression(C=1e6).fit(logits, has(gold, "b")).predict_proba(logits)[:, 1]
    assert ours.to_numpy() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("task", [SCALE, CHECKLIST])
def test_deferral_sets_aside_the_least_sure_share(task):
    table, _, true = simulated(task)
    doubts = doubt(task, table)
    sure = true.max(axis=1) if task is SCALE else np.abs(true - 0.5).mean(axis=1)
    assert set(np.flatnonzero(doubts > doubt_cutoff(doubts, 0.1))) == set(np.argsort(sure)[:60])


OPTIONS = [
    {"rule": "best_metric"},
    {"rule": "max_missed", "share": 0.2},
    {"rule": "max_missed", "share": 0.2, "confidence": 0.9},
    {"rule": "costs"},
]


def with_matrix(task, options):
    matrix = MATRIX if task is SCALE else [[0, 1], [3, 0]]
    return options | {"matrix": matrix} if options["rule"] == "costs" else options


@pytest.mark.parametrize(("task", "options"), list(product([SCALE, CHECKLIST], OPTIONS)))
def test_a_folds_labels_change_nothing_that_is_fitted_for_it(task, options):
    table, gold, _ = simulated(task, count=300)
    changed = gold.mask(np.arange(300) % 3 == 0, simulated(task, count=300, seed=1)[1])
    method = rule(task, gold, **with_matrix(task, options))
    before, after = (cross_fit(method, table, labels).per_fold for labels in (gold, changed))
    assert before[0].fitted == after[0].fitted
    assert before[1].fitted != after[1].fitted
    stored = method.with_fitted(json.loads(json.dumps(before[0].fitted, allow_nan=False)))
    assert stored.apply(table).equals(before[0].apply(table))


@pytest.mark.parametrize(("task", "options"), list(product([SCALE, CHECKLIST], OPTIONS)))
def test_a_post_with_no_answer_gets_none_and_no_labels_at_all_are_no_error(task, options):
    table, gold, _ = simulated(task, count=30)
    table.loc[table["row_id"] == "p00003", "probability"] = np.nan
    for labels in (gold, pd.Series(None, gold.index, dtype=object)):
        answers = rule(task, gold, **with_matrix(task, options)).fit(table, labels).apply(table)
        assert list(answers.index[answers.isna()]) == ["p00003"]
