import numpy as np
import pytest
from scipy.stats import beta
from simulated_prevalence import SCENARIOS, coverage

from riskfold.analysis.prevalence.correction import Correction, NoCorrection
from riskfold.study.publishing import Intervals


def one_post_each(totals):
    """[users, ...] with a user for each post that `totals` counts."""
    totals = np.array(totals)
    return np.repeat(np.eye(totals.size), totals.ravel(), axis=0).reshape(-1, *totals.shape)


def prevalence(confusion, counts, resamples=2000):
    return Correction(one_post_each(confusion), Intervals(resamples=resamples)).prevalence(
        one_post_each(counts)
    )


def test_two_labels_give_rogan_and_gladens_estimate_and_jeffreys_raw_interval():
    _, present = prevalence([[180, 25], [20, 75]], [300, 100])
    sensitivity, specificity = 0.75, 0.9
    assert present.corrected.value == pytest.approx(
        (0.25 + specificity - 1) / (sensitivity + specificity - 1)
    )
    assert (present.raw.value, present.raw.n) == (0.25, 400)
    assert [present.raw.low, present.raw.high] == pytest.approx(
        beta.ppf([0.025, 0.975], 100.5, 300.5), abs=4e-3
    )


def test_the_labels_of_a_choice_are_corrected_together():
    # The first label is often taken for the second, and the third never is.
    confusion, truth = np.array([[70, 0, 0], [30, 100, 0], [0, 0, 100]]), np.array([0.1, 0.2, 0.7])
    found = prevalence(confusion, np.rint(confusion @ truth * 5).astype(int), 100)
    assert [label.corrected.value for label in found] == pytest.approx(truth)


@pytest.mark.parametrize(
    "confusion", [[[50, 48], [50, 52]], [[90, 10], [0, 0]], [[90, 0], [10, 0]], [[9, 0], [0, 0]]]
)
def test_answers_that_say_nothing_are_not_corrected(confusion):
    found = prevalence(confusion, [60, 40], 200)
    assert [label.corrected for label in found] == [NoCorrection.UNINFORMATIVE] * 2
    assert found[1].raw.value == 0.4


def test_a_label_that_never_occurs_leaves_the_others_corrected():
    *others, absent = prevalence([[90, 0, 0], [10, 100, 0], [0, 0, 0]], [45, 55, 0], 200)
    assert [label.corrected.value for label in others] == pytest.approx([0.5, 0.5])
    assert absent.corrected == NoCorrection.UNINFORMATIVE


def test_fewer_flags_than_the_false_alarms_alone_are_no_prevalence_of_zero():
    assert prevalence([[140, 10], [60, 90]], [990, 10], 200)[1].corrected == NoCorrection.OUT_OF_RANGE


@pytest.mark.parametrize("name", ["the same in a month of 200 posts", "users who repeat themselves"])
def test_the_corrected_interval_covers_a_shifted_prevalence_and_the_raw_one_does_not(name):
    corrected, raw = coverage(SCENARIOS[name], 300, resamples=400)
    assert ((corrected > 0.91) & (corrected < 0.985)).all()
    assert (raw < 0.3).all()
