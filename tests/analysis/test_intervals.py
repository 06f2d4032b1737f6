import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from simulated import CUP, coverage, population
from sklearn.metrics import roc_auc_score

from riskfold.analysis.bootstrap import Bootstrap
from riskfold.analysis.comparisons import holm
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.metrics import METRICS, NON_NEGATIVE, UNIT, metric, score_task
from riskfold.study.publishing import Intervals

FEW = Intervals(resamples=100)


def resampled_rows(bootstrap, index, sample):
    return index.repeat(bootstrap.totals(index, np.eye(len(index)))[sample].astype(int))


@pytest.mark.parametrize("name", ["risk", "evidence"])
def test_a_draw_is_the_score_of_whole_users_written_out(name):
    gold, said, _ = population(30)
    bootstrap = Bootstrap(gold["user"], FEW)
    draws = bootstrap.scores(CUP.tasks[name], gold[name], said[name])
    for sample in range(4):
        rows = resampled_rows(bootstrap, gold.index, sample)
        copies = gold.loc[rows, "user"].value_counts() / gold["user"].value_counts()
        assert copies.sum() == 30
        plain = score_task(
            CUP.tasks[name], *(frame.loc[rows, name].reset_index(drop=True) for frame in (gold, said))
        )
        assert [score.values[sample] for score in draws.values()] == pytest.approx(
            [score.value for score in plain.values()]
        )


def test_mean_auroc_equals_scikit_learn_and_skips_a_label_that_nobody_has():
    rng = np.random.default_rng(0)
    present = rng.random((80, 4)) < [0.5, 0.3, 0.2, 0]
    stated = pd.DataFrame(rng.random((80, 4)).round(1), columns=list("abcd"))
    gold = pd.Series([list(stated.columns[row]) for row in present])
    bootstrap = Bootstrap(pd.Series(gold.index // 2), FEW)
    task = ChecklistTask(kind="checklist", labels=list("abcd"), prompt="{post}")
    assert "mean_auroc" not in bootstrap.scores(task, gold, gold)
    for sample, value in enumerate(bootstrap.scores(task, gold, gold, stated)["mean_auroc"].values[:4]):
        rows = resampled_rows(bootstrap, gold.index, sample)
        assert value == pytest.approx(roc_auc_score(present[rows, :3], stated.to_numpy()[rows, :3]))


def test_a_factor_that_a_resample_lacks_keeps_its_score():
    gold = pd.Series([["hopelessness"], *[[]] * 9])
    draws = Bootstrap(pd.Series(gold.index), FEW).scores(CUP.tasks["factors"], gold, gold)["macro_f1"]
    assert set(draws.values) == {1 / 24}


def test_the_interval_of_a_mean_is_students():
    values = pd.Series(np.random.default_rng(0).normal(0.3, 1, 25))
    draws = Bootstrap(pd.Series(values.index), Intervals(resamples=20_000)).mean(values, (-9, 9))
    expected, estimate = stats.ttest_1samp(values, 0), draws.estimate()
    assert (estimate.low, estimate.high) == pytest.approx(expected.confidence_interval(), abs=0.01)
    assert draws.p_value() == pytest.approx(expected.pvalue, rel=0.05)


@pytest.mark.parametrize("events", [0, 4, 200])
def test_the_interval_of_a_share_is_wilsons(events):
    happened = pd.Series(np.arange(200) < events)
    estimate = Bootstrap(pd.Series(happened.index), Intervals()).share(happened).estimate()
    expected = stats.binomtest(events, 200).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=0.002)


def letters_per_answer(bounds):
    """The interval of a new metric whose values lie far above 1."""
    gold, said, _ = population(30)
    with mock.patch.dict(METRICS):
        metric("letters", "letters", bounds, "choice")(
            lambda tally: tally.mean(list(map(len, tally.answers)))
        )
        scores = Bootstrap(gold["user"], FEW).scores(CUP.tasks["risk"], gold["risk"], said["risk"])
    return scores["letters"].estimate()


def test_a_new_metric_has_an_interval_within_the_bounds_of_its_definition():
    estimate = letters_per_answer(NON_NEGATIVE)
    assert 1 < estimate.low < estimate.value < estimate.high
    assert estimate.high - estimate.value == pytest.approx(estimate.value - estimate.low)


def test_no_interval_is_cut_at_bounds_that_are_missing_or_wrong():
    with pytest.raises(ValueError, match="letters has values outside its bounds"):
        letters_per_answer(UNIT)
    with pytest.raises(TypeError, match="bounds"):
        metric("letters", "letters")
    with pytest.raises(TypeError, match="bounds"):
        Bootstrap(pd.Series([1, 2]), FEW).mean(pd.Series([5, 7]))


def test_one_user_gives_no_interval():
    assert math.isnan(Bootstrap(pd.Series([7, 7]), FEW).share(pd.Series([True, False])).estimate().low)


def test_neither_the_order_of_rows_nor_the_names_of_users_matter():
    gold, said, _ = population(20)
    plain, other = (
        Bootstrap(users, FEW).scores(CUP.tasks["risk"], gold["risk"], said["risk"])["qwk"].estimate()
        for users in (gold["user"], -gold["user"][::-1])
    )
    assert plain == other


def test_intervals_cover_the_truth_and_would_not_if_posts_were_resampled():
    by_user = coverage(50, users=100, everyone=2000, resamples=100)
    assert 0.9 < by_user.mean() < 0.99
    assert coverage(25, users=100, everyone=2000, resamples=100, unit="post").mean() < by_user.mean() - 0.04


def test_the_interval_of_macro_f1_holds_with_a_label_that_few_posts_have():
    task, rng = ChoiceTask(kind="choice", labels=list("abc")), np.random.default_rng(0)
    confusion = np.array([[56, 9, 1], [11, 16, 2], [1, 2.25, 1.75]]) / 100
    truth = np.mean(2 * confusion.diagonal() / (confusion.sum(axis=0) + confusion.sum(axis=1)))
    bootstrap, held = Bootstrap(pd.Series(range(70)), FEW), []
    for _ in range(300):
        gold, said = (
            pd.Series(list("abc"))[side].reset_index(drop=True)
            for side in divmod(rng.choice(9, 70, p=confusion.ravel()), 3)
        )
        draws = bootstrap.scores(task, gold, said)["macro_f1"]
        held.append(
            [
                found.low <= truth <= found.high
                for found in (draws.estimate(), replace(draws, unseen_variance=0).estimate())
            ]
        )
    with_term, by_resamples_alone = np.mean(held, axis=0)
    assert 0.91 < with_term < 0.99 and by_resamples_alone < 0.85


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.sampled_from([0.01, 0.05, 0.3]))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values, level):
    rejected = []
    for step, p_value in enumerate(sorted(p_values)):
        if p_value * (len(p_values) - step) >= level:
            break
        rejected.append(p_value)
    assert (
        sorted(p for p, adjusted in zip(p_values, holm(p_values), strict=True) if adjusted < level)
        == rejected
    )


# Small and large whole numbers are added in narrow types, which must not overflow.
@pytest.mark.parametrize("scale", [1, 2, 200, 70_000, 2**31, -1, 0.37])
def test_totals_are_those_of_resamples_drawn_one_by_one(scale):
    rng = np.random.default_rng(0)
    users = pd.Series(np.arange(300) // 3)
    counts = rng.integers(2, size=(300, 3)) * scale
    counts[:, 0] = scale
    draw = np.random.default_rng(FEW.seed).integers
    samples = [np.arange(100), *(draw(100, size=100) for _ in range(FEW.resamples))]
    for posts in (users.index, users.index[40:200:7], users.index[:0]):
        expected = [np.bincount(drawn, minlength=100)[users[posts]] @ counts[posts] for drawn in samples]
        np.testing.assert_allclose(Bootstrap(users, FEW).totals(posts, counts[posts]), expected, rtol=1e-12)
