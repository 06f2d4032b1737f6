"""The cascade against a plain reference, and the nesting that keeps a fold's labels from its answers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score

from riskfold.combine.average import average_folds
from riskfold.combine.calibration import Calibrator
from riskfold.combine.cascade import Cascade, is_passed_on, passed_shares
from riskfold.combine.combiners import stack_members
from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.matching import Reference, one_fold
from riskfold.combine.nesting import nested_fit, nested_folds
from riskfold.combine.settings import Decisions
from riskfold.combine.stacking import Stack
from riskfold.core.codebook import ChoiceTask
from riskfold.core.predictions import probability_table

LABELS, HIGH = ["a", "b", "c"], ["c"]
TASK = ChoiceTask(kind="choice", labels=LABELS, positive=HIGH, prompt="{post}", metric="weighted_f1")
CASCADE = Cascade(TASK, ["cheap", "costly"])


def simulated(seed, count=600, signals=(1.5, 3), sharpness=1):
    """Each member sees the label through noise of its own. `sharpness` makes the costly one overconfident."""
    rng, ids = np.random.default_rng(seed), [f"p{number:05}" for number in range(count)]
    truth, tables = rng.choice(3, count, p=[0.5, 0.3, 0.2]), {}
    for name, signal, scale in zip(CASCADE.members, signals, (1, sharpness), strict=True):
        stated = softmax(scale * (signal * np.eye(3)[truth] + rng.normal(size=(count, 3))), axis=1)
        table = probability_table(dict(zip(ids, stated, strict=True)), LABELS, 0, "heldout")
        tables[name] = table.assign(fold=table["row_id"].str[1:].astype(int) % 3)
    return stack_members(tables), pd.Series(np.array(LABELS)[truth], ids)


def of(table, member):
    return table[table["member"] == member]


def plain_doubt(stated):
    likeliest = max(LABELS, key=stated.get)
    return 1 - stated[likeliest] + (0 if likeliest in HIGH else stated["c"])


@pytest.mark.parametrize(("seed", "tolerance"), [(0, 0.01), (1, 0), (3, 1)])
def test_it_takes_the_most_posts_that_keep_the_score_and_the_misses(seed, tolerance):
    table, gold = simulated(seed)
    stack, calibrator = Stack(TASK, ["cheap"]), Calibrator(TASK).fit(of(table, "costly"), gold)
    cheap = average_folds(cross_fit(stack, table, gold).output, LABELS)
    costly = average_folds(calibrator.apply(of(table, "costly")), LABELS)
    doubts, by_cheap, by_costly = (
        cheap.apply(plain_doubt, axis=1),
        cheap.idxmax(axis=1),
        costly.idxmax(axis=1),
    )

    def is_safe(threshold):
        answers = by_cheap.where(doubts <= threshold, by_costly)
        scores = [f1_score(gold, said, average="weighted") for said in (answers, by_costly)]
        misses = [((gold == "c") & (said != "c")).sum() for said in (answers, by_costly)]
        return scores[0] >= scores[1] - tolerance and misses[0] <= misses[1]

    threshold = next(filter(is_safe, doubts.quantile(np.arange(100, 0, -1) / 100)))
    fitted = Cascade(TASK, CASCADE.members, tolerance=tolerance).fit(table, gold)
    assert json.loads(json.dumps(fitted.fitted))["threshold"] == pytest.approx(threshold)

    new, _ = simulated(seed + 10, 200)
    cheap = average_folds(stack.fit(table, gold).apply(new), LABELS)
    is_sure = cheap.apply(plain_doubt, axis=1) <= threshold
    assert 0 < is_sure.mean() < 1
    expected = cheap.where(is_sure, average_folds(calibrator.apply(of(new, "costly")), LABELS))
    assert fitted.passed_on(of(new, "cheap")) == list(is_sure.index[~is_sure])
    for given in (new, new[(new["member"] == "cheap") | ~new["row_id"].map(is_sure)]):
        pd.testing.assert_frame_equal(average_folds(fitted.apply(given), LABELS), expected)
        assert is_passed_on(fitted.apply(given)).tolist() == (~is_sure).tolist()


def test_a_useless_cheap_member_takes_few_posts_and_an_equal_one_most():
    for signals, least, most in (((0, 4), 0.9, 1), ((4, 4), 0, 0.2)):
        table, gold = simulated(0, signals=signals)
        assert least <= is_passed_on(cross_fit(CASCADE, table, gold).output).mean() <= most


def test_a_folds_labels_change_neither_who_answers_it_nor_its_answers():
    table, gold = simulated(0, 300)
    in_first = gold.index.isin(table.loc[table["fold"] == 0, "row_id"])
    rule, outcomes = Decisions().miss_limit_rule(TASK, 0.3, HIGH).with_users(gold.index.to_series()), []
    for labels in (gold, gold.mask(in_first, "c")):
        folds = nested_folds(CASCADE, table, labels)
        stated = pd.concat(fold.heldout for fold in folds)
        answers = nested_fit(lambda _: rule, folds).output
        outcomes.append(average_folds(stated, LABELS).assign(passed=is_passed_on(stated), answer=answers))
    pd.testing.assert_frame_equal(outcomes[0][in_first], outcomes[1][in_first])
    assert (outcomes[0][~in_first] != outcomes[1][~in_first]).any().all()


def test_both_members_answer_on_one_scale_and_a_limit_on_misses_holds_on_new_posts():
    table, gold = simulated(0, 3000, signals=(1.2, 1.6), sharpness=6)
    new, truth = simulated(1, 6000, signals=(1.2, 1.6), sharpness=6)
    stated = CASCADE.fit(table, gold).apply(new)
    probabilities = average_folds(stated, LABELS)
    for _, rows in probabilities.groupby(is_passed_on(stated)):
        assert len(rows) > 1000
        right = (rows.idxmax(axis=1) == truth[rows.index]).mean()
        assert rows.max(axis=1).mean() == pytest.approx(right, abs=0.03)
    rule = Decisions().miss_limit_rule(TASK, 0.1, HIGH).with_users(gold.index.to_series())
    answers = rule.fit(cross_fit(CASCADE, table, gold).output, gold).apply(stated)
    assert 0.04 < (answers[truth == "c"] != "c").mean() <= 0.1


def test_a_new_post_is_passed_on_by_the_fold_that_a_rule_reads():
    fitted = CASCADE.fit(*simulated(0))
    new = pd.concat([simulated(seed, 100)[0].assign(fold=seed) for seed in range(3)])
    texts = {row_id: f"text of {row_id}" for row_id in new["row_id"]}
    together = fitted.with_texts(texts).apply(new)
    assert (together.groupby("row_id")["passed_on"].nunique() == 1).all()
    drawn, alone = one_fold(together, texts), fitted.apply(one_fold(new, texts))
    pd.testing.assert_frame_equal(drawn.reset_index(drop=True), alone)


def test_a_post_with_no_cheap_answer_is_passed_on_and_one_with_no_costly_answer_has_none():
    table, gold = simulated(0)
    is_blank = (table["row_id"] == "p00000") | (table["row_id"] == "p00001") & (table["member"] == "cheap")
    table["probability"] = table["probability"].mask(is_blank)
    stated = CASCADE.fit(table, gold).apply(table)
    assert is_passed_on(stated)[:2].all()
    assert average_folds(stated, LABELS).isna().any(axis=1).tolist() == [True] + [False] * 599
    assert is_passed_on(CASCADE.fit(table, gold.where(gold == "none")).apply(table)).all()


def test_refitted_members_with_another_scale_pass_on_about_the_same_posts():
    table, gold = simulated(0)
    sharper = table.assign(probability=table["probability"] ** 1.5)
    sharper["probability"] /= sharper.groupby(["member", "row_id"])["probability"].transform("sum")
    fitted = CASCADE.fit(table, gold)
    before, matched = fitted.apply(table), fitted.match(Reference(table, sharper)).apply(sharper)
    for stated, is_near in ((matched, True), (fitted.apply(sharper), False)):
        assert ((is_passed_on(stated) == is_passed_on(before)).mean() > 0.95) == is_near
        assert ((stated["probability"] - before["probability"]).abs().mean() < 0.01) == is_near


def test_the_share_of_work_is_never_under_that_of_the_posts():
    table = pd.DataFrame({"row_id": list("aabbccdd"), "passed_on": [True] * 2 + [False] * 6})
    assert passed_shares(table, pd.Series({"d": "x", "c": "x", "b": "x", "a": "xxx"})) == (0.25, 0.5)
    assert passed_shares(table, pd.Series({"d": "xxx", "c": "x", "b": "x", "a": "x"})) == (0.25, 0.25)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("tolerance", [0, 0.01])
def test_for_new_posts_it_passes_on_the_share_whose_cost_is_reported(seed, tolerance):
    table, gold = simulated(seed, 150)
    cascade = Cascade(TASK, CASCADE.members, tolerance=tolerance)
    reported = is_passed_on(cross_fit(cascade, table, gold).output).sum()
    assert len(cascade.fit_for_new_posts(table, gold).passed_on(table)) == reported
