import math
import warnings
from itertools import permutations

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn import metrics as sk

from riskfold.core.codebook import ChecklistTask, ChoiceTask, PhraseMatching
from riskfold.core.metrics import score_task
from riskfold.core.phrase_f1 import phrase_f1

# Not in alphabetical order, which must play no part.
LEVELS = ["none", "low", "mid", "high", "acute"]
SCALE = ChoiceTask(kind="choice", ordered=True, labels=LEVELS, prompt="{post}")


def scores(task, gold, predicted):
    return score_task(task, pd.Series(gold, dtype=object), pd.Series(predicted, dtype=object))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=30))
def test_choice_scores_equal_scikit_learn(pairs):
    gold, said = map(list, zip(*pairs, strict=True))
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "accuracy": sk.accuracy_score(gold, said),
            "weighted_f1": sk.f1_score(gold, said, average="weighted"),
            "macro_f1": sk.f1_score(gold, said, average="macro"),
            "weighted_precision": sk.precision_score(gold, said, average="weighted"),
            "weighted_recall": sk.recall_score(gold, said, average="weighted"),
            "qwk": sk.cohen_kappa_score(gold, said, labels=range(5), weights="quadratic"),
            "spearman": spearmanr(gold, said).statistic,
            "mae": sk.mean_absolute_error(gold, said),
            "mse": sk.mean_squared_error(gold, said),
        }
    ours = scores(SCALE, [LEVELS[level] for level in gold], [LEVELS[level] for level in said])
    assert {name: ours[name].value for name in expected} == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("task_type", "kind", "name"),
    [
        (ChoiceTask, "choice", "mae"),
        (ChoiceTask, "choice", "phrase_f1"),
        (ChecklistTask, "checklist", "accuracy"),
    ],
)
def test_a_main_metric_must_suit_the_task_and_rise_with_skill(task_type, kind, name):
    with pytest.raises(ValueError, match=f"'{name}' cannot be the main score of a {kind} task"):
        task_type(kind=kind, labels=LEVELS, prompt="{post}", metric=name)


def test_error_shares_and_missing_answers():
    ours = scores(SCALE, ["none", "none", "none", "mid", "acute"], ["none", "low", "high", "high", None])
    assert ours["accuracy"] == (1 / 4, 4)
    assert ours["adjacent_error_share"] == (2 / 3, 3)
    assert ours["false_alarm_rate"] == (2 / 3, 3)


def test_no_answer_at_all_is_undefined_not_zero(cup):
    for task in cup.tasks.values():
        assert all(
            math.isnan(score.value) and not score.n for score in scores(task, ["Attempt"], [None]).values()
        )


@given(st.lists(st.tuples(st.sets(st.sampled_from("abc")), st.sets(st.sampled_from("abc"))), min_size=1))
def test_checklist_macro_f1_counts_every_label(pairs):
    task = ChecklistTask(kind="checklist", labels=list("abcd"), prompt="{post}")
    gold, said = ([sorted(answer) for answer in side] for side in zip(*pairs, strict=True))
    matrices = [[[label in answer for label in "abcd"] for answer in side] for side in (gold, said)]
    expected = sk.f1_score(*matrices, average="macro", zero_division=0)
    assert scores(task, gold, said)["macro_f1"].value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gold", "predicted", "expected"),
    [
        ([], [], 1),
        ([], ["so tired"], 0),
        (["so tired"], [], 0),
        (["want to die"], ["I WANT TO DIE"], 1),
        (["give up"], ["I really think I will give up"], 0),
        (["give up"], ["I think I will give up"], 1),
        (["no way out"], ["no way", "way out"], 2 / 3),
        (["no way out", "no hope"], ["no", "way out"], 1),
        (["can’t  go\non"], ["can't go on"], 1),
        (["hope"], [" "], 0),
    ],
)
def test_phrase_f1_of_worked_examples(gold, predicted, expected):
    assert phrase_f1(gold, predicted, PhraseMatching()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("setting", "gold", "predicted", "expected"),
    [
        ({"assignment": "greedy"}, ["no way out", "no hope"], ["no", "way out"], 0.5),
        ({"containment": "tokens"}, ["hopeless"], ["hope"], 0),
        ({"fold_quotes": False}, ["can’t"], ["can't"], 0),
        ({"both_empty": 0}, [], [], 0),
    ],
)
def test_each_assumption_of_phrase_f1_is_a_setting(setting, gold, predicted, expected):
    assert phrase_f1(gold, predicted, PhraseMatching()) == 1
    assert phrase_f1(gold, predicted, PhraseMatching(**setting)) == expected


PHRASES = st.lists(
    st.lists(st.sampled_from(["no", "way", "out"]), min_size=1, max_size=5).map(" ".join),
    min_size=1,
    max_size=4,
)


@given(PHRASES, PHRASES)
def test_phrase_f1_equals_brute_force(gold, predicted):
    def match(truth, guess):
        return truth and (truth in guess or guess in truth) and len(guess.split()) <= 3 * len(truth.split())

    orders = permutations(gold + [""] * (4 - len(gold)))
    best = max(sum(bool(match(*pair)) for pair in zip(order, predicted, strict=False)) for order in orders)
    precision, recall = best / len(predicted), best / len(gold)
    expected = 2 * precision * recall / (precision + recall) if best else 0
    assert phrase_f1(gold, predicted, PhraseMatching()) == pytest.approx(expected)


def test_phrase_scores_come_with_their_floor_and_length(cup):
    assert scores(cup.tasks["evidence"], [[], ["a b"], ["c"], ["d"]], [[], ["a b", "x y z w"], [], []]) == {
        "phrase_f1": (pytest.approx((1 + 2 / 3) / 4), 4),
        "phrase_f1_floor": (0.25, 4),
        "phrase_f1_with_evidence": (pytest.approx(2 / 9), 3),
        "words_per_phrase": (3, 1),
        "phrases_per_post": (0.5, 4),
    }
