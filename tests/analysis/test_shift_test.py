import numpy as np
import pandas as pd
import pytest

from riskfold.analysis.prevalence.covariates import TextCovariates
from riskfold.analysis.prevalence.shift import ShiftTest

# [gold label, covariates], from rare to common.
CHANCES = np.random.default_rng(0).beta(0.5, 2, (2, 100))


def users(random, count, share, posts_each):
    """Each user repeats one post: [users, gold labels], [users, answers] and [users, covariates]."""
    gold = (random.random(count) < share).astype(int)
    covariates = random.random((count, CHANCES.shape[1])) < CHANCES[gold]
    answers = np.where(random.random(count) < 0.2, 1 - gold, gold)
    return np.eye(2)[gold], np.eye(2)[answers] * posts_each, covariates * posts_each


@pytest.mark.parametrize(("new_users", "posts_each"), [(30, 1), (1000, 1), (1000, 8)])
def test_label_shift_alone_is_seldom_taken_for_another_shift(new_users, posts_each):
    random, found = np.random.default_rng(0), []
    for _ in range(200):
        gold, answers, covariates = users(random, 400, 0.4, posts_each)
        test = ShiftTest(answers[:, :, None] * gold[:, None], gold[:, :, None] * covariates[:, None])
        found.append(test.gaps(*users(random, new_users, 0.1, posts_each)[1:]).is_shifted)
    assert np.mean(found) <= 0.1


def test_a_script_without_spaces_has_common_words_too():
    labelled = pd.Series(["今天下雨", "明天下雨", "今天很好"])
    first, second = TextCovariates(labelled).of(pd.Series(["天天下雨", "天天很好"])).to_numpy()
    assert (first != second).sum() == 4
