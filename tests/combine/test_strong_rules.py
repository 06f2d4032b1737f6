"""Overlap, and the rules of the preset `strong`. The last test holds for every fitted rule."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from riskfold.combine.combiners import stack_members
from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.overlap import merge_overlapping
from riskfold.combine.rules.registry import RULES
from riskfold.combine.rules.scored import ScoredOptions
from riskfold.combine.settings import Decisions, Ensemble, plain_rules
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.core.evidence import Evidence
from riskfold.core.phrase_f1 import phrase_f1
from riskfold.core.predictions import ScoredEvidence, prediction_table
from riskfold.core.thresholds import shrunk_thresholds

POST = "today I want to disappear and nobody calls me"
WHOLE, PART, OTHER, FIRST = (6, 25), (8, 25), (30, 42), (0, 5)
SPANS = SpansTask(kind="spans", prompt="{post}", explains="level")
CHOICE = ChoiceTask(kind="choice", prompt="{post}", labels=["low", "middle", "high"], metric="macro_f1")
CHECKLIST = ChecklistTask(kind="checklist", prompt="{post}", labels=["low", "middle", "high"])


def table(outputs, task=SPANS, fold=0, split="heldout"):
    return prediction_table(outputs, task, dict.fromkeys(outputs, POST), fold, split)


def of_folds(*outputs):
    return pd.concat([table({"a": said}, fold=fold, split="unlabelled") for fold, said in enumerate(outputs)])


def rule(name, task=SPANS):
    return Decisions().plain_rule(name, task)


def scored(**fitted):
    return rule("scored").with_fitted({"levels": {}, "phrase": 0.5, "evidence": 0.5} | fitted)


def test_folds_whose_phrases_overlap_cast_a_common_vote():
    folds = of_folds([WHOLE], [PART, OTHER], "none")
    assert rule("votes").apply(folds)["a"] == []
    assert scored().apply(folds)["a"] == ["want to disappear"]


def test_the_phrase_most_like_the_others_stands_for_them_with_the_mean_probability():
    outputs = [{WHOLE: 0.9}, {WHOLE: 0.6, OTHER: 0.3}, {(16, 25): 0.9}]
    merged = merge_overlapping(of_folds(*(ScoredEvidence(0.5, phrases) for phrases in outputs)), "fold")
    assert list(merged["text"]) == ["I want to disappear", "nobody calls"]
    assert list(merged["probability"]) == pytest.approx([0.8, 0.1])
    assert list(merged["status"]) == ["phrase", "candidate"]


def test_members_with_and_without_probabilities_combine_and_one_that_is_silent_leaves_no_answer():
    members = {
        "tagger": table(
            {"a": ScoredEvidence(0.8, {WHOLE: 0.4, OTHER: 0.6}), "b": ScoredEvidence(1, {PART: 1})}
        ),
        "writer": table({"a": [PART], "b": "missing"}),
    }

    def combined(**keys):
        return (
            Ensemble(members=list(members), consensus="overlap", **keys)
            .combiner(SPANS)
            .apply(stack_members(members))
        )

    rows = combined().query("row_id == 'a'")
    assert (list(rows["probability"]), set(rows["evidence_probability"])) == ([0.7, 0.3], {0.9})
    assert list(combined(min_votes=2)["status"]) == ["phrase", "missing"]
    assert scored().apply(combined()).isna().to_dict() == {"a": False, "b": True}


SOME_SPANS = st.lists(st.sampled_from([WHOLE, PART, OTHER, FIRST, (16, 36)]), unique=True)


@given(st.lists(SOME_SPANS, min_size=2, max_size=4), st.randoms())
def test_the_order_of_the_voters_does_not_matter(outputs, random):
    merged = [
        merge_overlapping(of_folds(*order), "fold")
        for order in (outputs, random.sample(outputs, len(outputs)))
    ]
    pd.testing.assert_frame_equal(*merged)


def test_the_papers_rule_reads_only_the_phrases_that_are_likelier_than_not():
    assert rule("votes").apply(table({"a": ScoredEvidence(0.9, {FIRST: 0.4, OTHER: 0.6})}))["a"] == [
        "nobody calls"
    ]


def simulated(task, seed=0, count=150):
    """Informative but noisy held-out predictions, their gold, and the gold level."""
    rng = np.random.default_rng(seed)
    classes = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    levels = pd.Series(np.array(list(CHOICE.labels))[classes], [f"p{row:03}" for row in range(count)])
    if task.kind == "spans":
        marked = [[span for span in (WHOLE, OTHER) if rng.random() < 0.5] for _ in classes]
        gold = [Evidence.at(POST, spans) for spans in marked]
        outputs = [
            ScoredEvidence(
                rng.uniform(0, 0.6) + 0.3 * bool(spans),
                {span: rng.uniform(0, 0.4) + 0.25 * (span in spans) for span in (FIRST, WHOLE, OTHER)},
            )
            for spans in marked
        ]
    else:
        odds = np.exp(rng.normal(size=(count, 3)) + np.eye(3)[classes]) * [0.6, 0.3, 0.1]
        outputs = (odds / odds.sum(axis=1, keepdims=True)).tolist()
        gold = list(levels) if task.kind == "choice" else [[level] for level in levels]
    rows = table(dict(zip(levels.index, outputs, strict=True)), task)
    return rows.assign(fold=rows["row_id"].str[1:].astype(int) % 3), pd.Series(gold, levels.index), levels


@pytest.mark.parametrize("relative", [False, True])
def test_scored_finds_the_thresholds_of_a_plain_search(relative):
    rows, gold, _ = simulated(SPANS)
    posts = {
        row_id: sorted(zip(one["probability"], one["evidence_probability"], one["text"], strict=True))
        for row_id, one in rows.groupby("row_id")
    }

    def answers(phrase, evidence):
        return {
            row_id: {
                text
                for p, any_p, text in found
                if any_p > evidence and (p / (found[-1][0] if relative else 1) > phrase or p == found[-1][0])
            }
            for row_id, found in posts.items()
        }

    def score(said):
        return np.mean([phrase_f1(gold[row_id], list(said[row_id]), SPANS.matching) for row_id in posts])

    fitted = Decisions().rule_with(ScoredOptions(rule="scored", relative=relative), SPANS).fit(rows, gold)
    said = fitted.apply(rows).map(set).to_dict()
    assert said == answers(fitted.fitted["phrase"], fitted.fitted["evidence"])
    assert score(said) == pytest.approx(
        max(score(answers(a / 10, b / 10)) for a in range(1, 11) for b in range(1, 11))
    )
    assert score(said) > score(answers(0.5, 0.5))


def test_scored_learns_which_levels_have_evidence_even_if_the_lowest_has():
    rows, gold, levels = simulated(SPANS)
    usual = {"low": ["today"], "high": []}
    gold = pd.Series(
        [usual.get(level, phrases) for level, phrases in zip(levels, gold, strict=True)], gold.index
    )
    fitted = rule("scored").with_levels(gold=levels).fit(rows, gold)
    assert fitted.fitted["levels"] == {"low": True, "high": False}
    answered = pd.Series(np.roll(levels, 1), levels.index)
    quoted = fitted.with_levels(answered=answered).apply(rows).map(bool)
    assert quoted.groupby(answered).agg(set).to_dict() == {
        "low": {True},
        "middle": {True, False},
        "high": {False},
    }


def test_scored_can_be_fitted_to_characters():
    task = SPANS.model_copy(update={"metric": "char_f1"})
    rows, gold, _ = simulated(task)
    assert 0.1 < rule("scored", task).fit(rows, gold).fitted["phrase"] < 0.5


def test_rebalanced_finds_the_rare_label_only_where_the_metric_gains():
    rows, gold, _ = simulated(CHOICE, count=900)
    # As a model that has seen few such posts, it hardly ever makes the rare label the likeliest.
    rows["probability"] *= rows["label"].map({"low": 1, "middle": 1, "high": 0.3})

    def macro_f1(name):
        return f1_score(gold, cross_fit(rule(name, CHOICE), rows, gold).output[gold.index], average="macro")

    assert macro_f1("rebalanced") > macro_f1("likeliest")
    certain = rows.assign(probability=(rows["label"] == rows["row_id"].map(gold)).astype(float))
    assert rule("rebalanced", CHOICE).fit(certain, gold).fitted["strength"] == 0


def test_a_shrunk_threshold_is_a_common_labels_own_and_a_rare_labels_is_near_the_common_one():
    scores = np.tile(np.linspace(0, 1, 2000)[:, None], 5)
    present = scores > [0.3, 0.3, 0.6, 0.999, 2]
    assert shrunk_thresholds(scores, present) == pytest.approx([0.3, 0.3, 0.59, 0.36, 0.3], abs=0.01)


TASKS = {task.kind: task for task in (CHOICE, SPANS, CHECKLIST)}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in TASKS for name in plain_rules(kind) if RULES[name].learns]
)
def test_no_fitted_rule_sees_the_labels_of_the_fold_that_it_answers(kind, name):
    rows, gold, levels = simulated(TASKS[kind], count=90)
    in_fold = gold.index.isin(rows.loc[rows["fold"] == 0, "row_id"])
    other = {"choice": "high", "spans": ["today"], "checklist": ["high"]}[kind]
    changed = pd.Series([other if hit else one for hit, one in zip(in_fold, gold, strict=True)], gold.index)
    before, after = (
        cross_fit(rule(name, TASKS[kind]).with_levels(true_levels, levels), rows, labels)
        for labels, true_levels in [(gold, levels), (changed, levels.mask(in_fold, "high"))]
    )
    assert before.per_fold[0].fitted == after.per_fold[0].fitted
    assert list(before.output[gold.index[in_fold]]) == list(after.output[gold.index[in_fold]])
    assert before.per_fold[1].fitted != after.per_fold[1].fitted
