from fractions import Fraction

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.settings import Decisions
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.predictions import probability_table
from riskfold.core.thresholds import cutoff_at_rate

SCORES = st.integers(0, 10).map(lambda tenths: tenths / 10)


CHECKLIST = ChecklistTask(kind="checklist", labels=["x"], prompt="{post}")


def table_of(scores):
    return probability_table({f"{row:02}": [score] for row, score in enumerate(scores)}, ["x"], 0, "heldout")


def fitted(scores, present, **settings):
    gold = pd.Series({f"{row:02}": ["x"] if has else [] for row, has in enumerate(present)})
    return Decisions(**settings).rule_for("task", CHECKLIST).fit(table_of(scores), gold)


def given_by(rule, scores):
    return rule.apply(table_of(scores)).map(len).tolist()


def positives(rate, scores, **settings):
    rule = Decisions(**settings).rule_for("task", CHECKLIST)
    return given_by(rule.with_fitted({"labels": {"x": {"threshold": 0.3, "rate": str(rate)}}}), scores)


@given(st.lists(st.tuples(SCORES, st.booleans()), min_size=1, max_size=25))
def test_the_fitted_threshold_has_the_best_f1_of_all(rows):
    scores, present = map(np.array, zip(*rows, strict=True))

    def f1(said):
        return 2 * (said & present).sum() / max(1, said.sum() + present.sum())

    rule = fitted(scores, present)
    said = scores > rule.threshold("x")
    assert f1(said) == max(f1(scores >= score) for score in scores)
    assert rule.rate("x") == Fraction(int(said.sum()), len(said))
    assert given_by(rule, scores) == said.tolist()


@given(st.lists(SCORES, min_size=1, max_size=25), st.fractions(0, 1))
def test_rate_matching_comes_as_near_as_equal_scores_allow(scores, rate):
    said = positives(rate, scores)
    wanted = int(rate * len(scores) + Fraction(1, 2))
    possible = [sum(score > cutoff for score in scores) for cutoff in [-1, *scores]]
    assert abs(sum(said) - wanted) == min(abs(count - wanted) for count in possible)
    assert all(
        yes >= other
        for a, yes in zip(scores, said, strict=True)
        for b, other in zip(scores, said, strict=True)
        if a >= b
    )


def test_a_label_with_no_positives_is_never_given():
    for rule in ("rate_matched", "threshold"):
        never = fitted([0.9, 0.1], [False, False], rule=rule)
        assert (never.rate("x"), never.threshold("x")) == (0, np.inf)
        assert given_by(never, [1.0, 0.99]) == [0, 0]


def test_rates_of_0_and_1_ties_and_the_other_rules():
    scores = [0.9, 0.4, 0.4, 0.4, 0.0]
    assert positives(0, scores) == [0] * 5
    assert positives(1, scores) == [1] * 5
    assert positives("2/5", scores) == positives("3/5", scores, ties="negative") == [1, 0, 0, 0, 0]
    assert positives("3/5", scores) == positives("2/5", scores, ties="positive") == [1, 1, 1, 1, 0]
    assert positives(0, scores, rule="threshold") == [1, 1, 1, 1, 0]
    assert positives(1, scores, rule="half") == [1, 0, 0, 0, 0]


def test_a_cutoff_lies_midway_and_separates_neighbouring_floats():
    assert cutoff_at_rate(np.array([0.25, 0.75]), Fraction(1, 2), "nearest") == 0.5
    assert positives("1/2", [1.0, np.nextafter(1, 0)]) == [1, 0]


def test_a_folds_answers_use_the_other_folds_labels_only():
    rule = Decisions().rule_for("task", CHECKLIST)
    folds = [
        {"a": [0.9], "b": [0.8], "c": [0.7], "d": [0.1]},
        {"e": [0.04], "f": [0.03], "g": [0.02], "h": [0.01]},
    ]
    table = pd.concat(probability_table(rows, ["x"], fold, "heldout") for fold, rows in enumerate(folds))

    def given_to(having):
        gold = pd.Series({row_id: ["x"] if row_id in having else [] for row_id in "abcdefgh"})
        return "".join(row_id for row_id, said in cross_fit(rule, table, gold).output.items() if said)

    # Each fold takes the other's rate, at its own scale of probabilities.
    assert given_to("abce") == "aefg"
    assert given_to("e") == "a"


def test_a_choice_averages_probabilities_not_votes_and_keeps_a_missing_answer_missing():
    task = ChoiceTask(kind="choice", labels=["low", "high"], prompt="{post}")
    folds = [
        {"a": [0.6, 0.4], "tie": [0.5, 0.5], "gap": [0.0, 1.0]},
        {"a": [0.6, 0.4], "tie": [0.5, 0.5], "gap": [0.0, 1.0]},
        {"a": [0.0, 1.0], "tie": [0.5, 0.5], "gap": [np.nan, np.nan]},
    ]
    answers = (
        Decisions()
        .rule_for("task", task)
        .apply(
            pd.concat(probability_table(rows, task.labels, k, "unlabelled") for k, rows in enumerate(folds))
        )
    )
    assert answers.dropna().to_dict() == {"a": "high", "tie": "low"}
    assert pd.isna(answers["gap"])
