"""Stacks and selections, and the nesting that keeps a fold's labels from all that answers it."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from riskfold.combine.average import average_folds
from riskfold.combine.combiners import Mean, stack_members
from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.nesting import nested_fit, nested_folds
from riskfold.combine.selection import Best, Candidate
from riskfold.combine.settings import Decisions
from riskfold.combine.stacking import Stack
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.predictions import probability_table

LABELS = ["a", "b", "c", "d"]
SCALE = ChoiceTask(kind="choice", ordered=True, labels=LABELS, prompt="{post}", metric="accuracy")
CHECKLIST = ChecklistTask(kind="checklist", labels=LABELS, prompt="{post}")
COUNT = 600
IDS = [f"p{number:03}" for number in range(COUNT)]
TRUTH = np.random.default_rng(0).choice(4, COUNT, p=[0.4, 0.3, 0.2, 0.1])
GOLD = pd.Series(np.array(LABELS)[TRUTH], IDS)


def hard_answers(seed, right, count=COUNT):
    rng = np.random.default_rng([1, seed])
    return np.where(rng.random(COUNT) < right, TRUTH, rng.integers(4, size=COUNT))[:count]


def members(*answers, folds=3):
    tables = {}
    for number, said in enumerate(answers):
        table = probability_table(dict(zip(IDS, np.eye(4)[said], strict=False)), LABELS, 0, "heldout")
        tables[f"m{number}"] = table.assign(fold=table["row_id"].str[1:].astype(int) % folds)
    return stack_members(tables)


def names(table):
    return list(table["member"].unique())


def likeliest(table):
    return average_folds(table, LABELS).idxmax(axis=1)


def best_of(table, rule="likeliest"):
    plain = Decisions().plain_rule(rule, SCALE)
    return Best(
        SCALE, names(table), candidates=[Candidate(name, None, plain, False, None) for name in names(table)]
    )


def test_a_stack_of_hard_answers_is_a_logistic_regression_on_them():
    answers = [hard_answers(seed, right) for seed, right in enumerate([0.7, 0.4, 0.1])]
    table = members(*answers)
    ours = average_folds(Stack(SCALE, names(table)).fit(table, GOLD).apply(table), LABELS)
    blocks = [np.eye(4)[said] for said in answers]
    features = np.hstack([block / np.sqrt(block.var(axis=0).sum()) for block in blocks])
    expected = LogisticRegression(tol=1e-8, max_iter=1000).fit(features, GOLD).predict_proba(features)
    assert ours.to_numpy() == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("task", [SCALE, CHECKLIST])
def test_a_stack_learns_whom_to_trust_where_a_mean_cannot(task):
    table = members(hard_answers(0, 0.8), *(hard_answers(seed, 0) for seed in range(1, 5)))
    gold = GOLD if task is SCALE else GOLD.map(lambda label: [label])
    stack, mean = (cross_fit(kind(task, names(table)), table, gold).output for kind in (Stack, Mean))
    assert (likeliest(stack) == GOLD).mean() > 0.8 > 0.6 > (likeliest(mean) == GOLD).mean()


def test_a_stack_of_random_members_knows_nothing():
    table = members(*(hard_answers(seed, 0) for seed in range(5)))
    answers = likeliest(cross_fit(Stack(SCALE, names(table)), table, GOLD).output)
    assert abs(sk.cohen_kappa_score(GOLD, answers, weights="quadratic")) < 0.07


@pytest.mark.parametrize(
    ("kind", "least", "unanswered"), [(Stack, 1, 1), (Stack, 2, 2), (Mean, 2, 2), (Mean, None, 3)]
)
def test_an_ensemble_answers_from_the_members_that_did(kind, least, unanswered):
    table = members(*(hard_answers(seed, 0.9) for seed in range(3)))
    fitted = kind(SCALE, names(table), least).fit(table, GOLD)
    # Post 0 has no answer, post 1 has one, and post 2 has two.
    is_silent = table["member"].str[1:].astype(int) >= table["row_id"].str[1:].astype(int)
    table["probability"] = (table["label"] == "d").astype(float).mask(is_silent)
    stated = average_folds(fitted.apply(table), LABELS)
    assert list(stated.index[stated.isna().any(axis=1)]) == IDS[:unanswered]
    assert stated.dropna().to_numpy() == pytest.approx(np.tile(stated.iloc[-1], (COUNT - unanswered, 1)))


@pytest.mark.parametrize("seen", [["b"], ["b", "d"]])
def test_a_stack_gives_nothing_to_a_label_that_it_never_saw(seen):
    table = members(hard_answers(0, 1), hard_answers(1, 0.5))
    stated = average_folds(Stack(SCALE, names(table)).fit(table, GOLD[GOLD.isin(seen)]).apply(table), LABELS)
    assert stated[seen].sum(axis=1).to_numpy() == pytest.approx(1)
    assert (stated.idxmax(axis=1) == GOLD)[GOLD.isin(seen)].all()


def test_the_best_of_many_useless_candidates_scores_as_one_of_them():
    answers = [hard_answers(seed, 0, count=150) for seed in range(30)]
    table, gold = members(*answers), GOLD[:150]
    honest = (likeliest(cross_fit(best_of(table), table, gold).output) == gold).mean()
    assert honest < 0.29 < max((said == TRUTH[:150]).mean() for said in answers)


def test_each_fold_goes_to_the_candidate_that_is_best_on_the_others():
    fold = np.arange(COUNT) % 3
    # The first is right in fold 0 alone, and the second is right in 40% of each fold.
    table = members(np.where(fold == 0, TRUTH, (TRUTH + 1) % 4), hard_answers(0, 0.2))
    crossed = cross_fit(best_of(table), table, GOLD)
    assert [fitted.chosen.name for fitted in crossed.per_fold] == ["m1", "m0", "m0"]


@pytest.mark.parametrize("folds", [2, 3])
@pytest.mark.parametrize("is_selection", [False, True])
def test_a_folds_labels_reach_neither_its_combiner_nor_the_rule_after_it(folds, is_selection):
    table = members(hard_answers(0, 0.6), hard_answers(1, 0.5), folds=folds)
    rule = Decisions(tasks={"t": {"rule": "max_missed", "share": 0.2}}).rule_for("t", SCALE)
    combiner, rule = Stack(SCALE, names(table)), rule.with_users(GOLD.index.to_series())
    if is_selection:
        candidates = [Candidate("stack", combiner, rule, False, {}), Candidate("m1", None, rule, False, None)]
        combiner = Best(SCALE, names(table), candidates=candidates)
    in_fold = np.arange(COUNT) % folds == 0
    fitted = []
    for gold in (GOLD, GOLD.mask(in_fold, "d")):
        nested = nested_folds(combiner, table, gold)
        rules = nested_fit(lambda _: rule, nested).per_fold
        fitted.append([json.dumps([nested[k].combiner.fitted, rules[k].fitted]) for k in (0, 1)])
    assert fitted[0][0] == fitted[1][0]
    assert fitted[0][1] != fitted[1][1]
