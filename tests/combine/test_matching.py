"""Each fitted thing answers new posts as it answers held-out ones, on simulated folds that disagree."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from riskfold.combine.average import average_folds
from riskfold.combine.calibration import Calibrator
from riskfold.combine.combiners import stack_members
from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.matching import Reference, matched_cutoff, one_fold
from riskfold.combine.refitting import as_if_refitted
from riskfold.combine.settings import Decisions
from riskfold.combine.stacking import Stack
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.core.predictions import ScoredEvidence, probability_table, scored_span_table

LABELS, FOLDS, POSTS = ["low", "middle", "high"], 5, 1500
SCALE = ChoiceTask(kind="choice", labels=LABELS, ordered=True, metric="macro_f1", prompt="{post}")
CHECKLIST = ChecklistTask(kind="checklist", labels=LABELS, prompt="{post}")
RULES = [
    (SCALE, {"rule": "rebalanced"}),
    (SCALE, {"rule": "best_metric"}),
    (SCALE.model_copy(update={"metric": "qwk"}), {"rule": "best_metric"}),
    (SCALE, {"rule": "costs", "matrix": [[0, 1, 2], [3, 0, 1], [6, 3, 0]]}),
    (SCALE, {"rule": "max_missed", "share": 0.2}),
    (CHECKLIST, {"rule": "threshold"}),
    (CHECKLIST, {"rule": "shrunk"}),
    (CHECKLIST, {"rule": "costs", "matrix": [[0, 1], [4, 0]]}),
    (CHECKLIST, {"rule": "max_missed", "share": 0.2}),
]


def simulated(task, seed, fold_noise=1.5, scale=1.0, shift=0.0, folds=FOLDS):
    """The labels of some posts, and each fold's table of all of them. The posts depend on the seed alone."""
    rng = np.random.default_rng(seed)
    logits, ids = rng.normal(size=(POSTS, 3)) * 1.5 + [0, -1, -2.5], [f"{seed}-{row}" for row in range(POSTS)]
    if task.kind == "choice":
        gold = [LABELS[best] for best in (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    else:
        gold = [list(np.array(LABELS)[row]) for row in rng.random(logits.shape) < expit(logits)]
    tables = []
    for fold in range(folds):
        noisy = scale * (logits + fold_noise * rng.normal(size=logits.shape)) + [0, 0, shift]
        stated = softmax(noisy, axis=1) if task.kind == "choice" else expit(noisy)
        tables.append(probability_table(dict(zip(ids, stated, strict=True)), LABELS, fold, "unlabelled"))
    return pd.Series(gold, ids), pd.concat(tables)


def held_out(table):
    return table[table["row_id"].str.split("-").str[1].astype(int) % FOLDS == table["fold"]]


def refitted(task, seed):
    """Surer than the folds' models, and fonder of the last label."""
    return simulated(task, seed, fold_noise=1, scale=2, shift=2, folds=1)[1]


def shares(answers):
    return (answers.explode().value_counts() / len(answers)).reindex(LABELS, fill_value=0).to_numpy()


@pytest.mark.parametrize(
    ("task", "options"), RULES, ids=lambda value: getattr(value, "kind", None) or value["rule"]
)
def test_each_label_is_given_as_often_as_out_of_fold(task, options):
    (gold, labelled), (_, reference), (_, new) = (simulated(task, seed) for seed in range(3))
    rule = Decisions(tasks={"t": options}).rule_for("t", task).with_users(gold.index.to_series())
    rule = rule.fit(held_out(labelled), gold)
    expected, texts = shares(rule.apply(held_out(new))), {row_id: row_id for row_id in new["row_id"]}
    # `max_missed` on a choice decides only between the lowest level and the others.
    compared = slice(1) if (task.kind, rule.name) == ("choice", "max_missed") else slice(None)

    def gap(rule, table):
        return np.abs(shares(rule.apply(table)) - expected)[compared].max()

    assert gap(rule, new) > 0.04 or gap(rule, refitted(task, 2)) > 0.04
    assert gap(rule, rule.rows_to_read(new, texts)) < 0.04
    matched = rule.match(Reference.of(reference, reference))
    assert matched.rows_to_read(new, texts) is new
    assert gap(matched, new) < 0.04
    assert gap(rule.match(Reference.of(reference, refitted(task, 1))), refitted(task, 2)) < 0.04


@pytest.mark.parametrize("task", [SCALE, CHECKLIST], ids=lambda task: task.kind)
def test_a_calibrator_and_a_stack_undo_a_refitted_models_scale(task):
    gold, labelled = simulated(task, 0)
    single, surer = (simulated(task, 1, folds=1, **keys)[1] for keys in ({}, {"scale": 0.5, "shift": 1.0}))

    def members(table):
        return stack_members({"a": table, "b": table})

    for method, prepared in ((Calibrator(task), pd.DataFrame.copy), (Stack(task, ["a", "b"]), members)):
        fitted = method.fit(prepared(held_out(labelled)), gold)
        matched = fitted.match(Reference.of(prepared(single), prepared(surer)))
        expected, unmatched, ours = (
            average_folds(version.apply(prepared(table)), LABELS)
            for version, table in ((fitted, single), (fitted, surer), (matched, surer))
        )
        assert (ours - expected).abs().mean(axis=None) < (unmatched - expected).abs().mean(axis=None) / 4


def test_scored_quotes_as_much_from_all_folds_as_from_one():
    rng, words = np.random.default_rng(0), [(0, 3), (4, 7), (8, 13), (14, 18)]
    posts = dict.fromkeys(map(str, range(300)), "one two three four")

    def evidence():
        found = {span: rng.random() for span in words if rng.random() < 0.5}
        return ScoredEvidence(rng.random() if found else 0, found)

    new = pd.concat(
        scored_span_table({row_id: evidence() for row_id in posts}, posts, fold, "unlabelled")
        for fold in range(FOLDS)
    )
    rule = Decisions().plain_rule("scored", SpansTask(kind="spans", prompt="{post}"))
    rule, reference = rule.with_fitted({"levels": {}, "phrase": 0.5, "evidence": 0.7}), Reference.of(new, new)
    single, matched = rule.apply(reference.single).map(len), rule.match(reference).apply(new).map(len)
    assert (rule.apply(new).map(len) > 0).mean() < 0.1
    assert (matched > 0).mean() == pytest.approx((single > 0).mean(), abs=0.01)
    assert matched.mean() == pytest.approx(single.mean(), abs=0.06)


def test_a_post_draws_its_fold_by_its_text_alone():
    _, table = simulated(SCALE, 0)
    texts = {row_id: f"post {number // 2}" for number, row_id in enumerate(table["row_id"].unique())}
    drawn = one_fold(table, texts).groupby("row_id")["fold"].first()
    assert (drawn.groupby(texts).nunique() == 1).all()
    assert drawn.value_counts(normalize=True).between(0.15, 0.25).all()
    assert one_fold(table[table["row_id"] == "0-7"], texts)["fold"].tolist() == [drawn["0-7"]] * 3


def test_a_fold_whose_model_has_its_own_scale_keeps_the_limit_on_misses():
    gold, table = simulated(SCALE, 0)
    table = held_out(pd.concat([table[table["fold"] > 0], simulated(SCALE, 0, shift=-9, folds=1)[1]]))
    rule = Decisions(tasks={"t": {"rule": "max_missed", "share": 0.2, "labels": ["high"]}}).rule_for(
        "t", SCALE
    )
    high = gold.index[gold == "high"].intersection(table.loc[table["fold"] == 0, "row_id"])
    same_scale, own_scale = (
        (
            cross_fit(rule.with_users(gold.index.to_series(), crosses_models=crosses), table, gold).output[
                high
            ]
            != "high"
        )
        for crosses in (False, True)
    )
    assert own_scale.mean() < 0.3 < 0.9 < same_scale.mean()


@given(st.integers(0, 1000), st.integers(1, 60), st.integers(1, 60), st.floats(-4, 4))
def test_a_matched_cutoff_has_the_same_share_above_it(seed, single_count, answering_count, cutoff):
    rng = np.random.default_rng(seed)
    single, answering = rng.normal(size=single_count), rng.exponential(size=answering_count)
    above = (answering > matched_cutoff(cutoff, single, answering)).sum()
    assert abs(above - (single > cutoff).mean() * answering_count) <= 0.5 + 1e-9
    assert matched_cutoff(cutoff, np.tile(single, 3), single) == pytest.approx(cutoff)


@pytest.mark.parametrize("task", [SCALE, CHECKLIST], ids=lambda task: task.kind)
def test_held_out_probabilities_get_the_scale_and_shift_of_a_refitted_model(task):
    heldout, learnt = (simulated(task, seed, folds=1)[1] for seed in (0, 1))
    expected, by_refit = (simulated(task, seed, folds=1, scale=1.5, shift=-1)[1] for seed in (0, 1))
    moved = as_if_refitted(task, heldout, learnt, by_refit)
    pd.testing.assert_frame_equal(average_folds(moved, LABELS), average_folds(expected, LABELS), atol=1e-5)
