import pandas as pd
import pytest
from planted import CODEBOOK, LEVELS
from studies import tiny_config

from riskfold.analysis.scores import study_scores
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.predictions import probability_table
from riskfold.core.study import Study

POSTS = pd.DataFrame({"risk": ["Low", "High", "High", "Low"], "fold": [0, 0, 0, 1]}, index=list("abcd"))
LOW, HIGH = [1, 0, 0], [0, 0, 1]


def accuracy(*folds):
    table = pd.concat(probability_table(rows, LEVELS, fold, "heldout") for fold, rows in enumerate(folds))
    scores = study_scores({("tiny_risk", "risk"): table}, POSTS, Study(**tiny_config()), Codebook(**CODEBOOK))
    return list(scores["tiny_risk"]["risk"]["accuracy"])


def test_folds_are_pooled_and_scored_once_not_averaged():
    assert accuracy({"a": LOW, "b": HIGH, "c": HIGH}, {"d": HIGH}) == [0.75, 4]


@pytest.mark.parametrize("second_fold", [{}, {"d": LOW, "a": LOW}])
def test_a_lacking_fold_or_a_post_from_a_model_that_saw_it_is_refused(second_fold):
    with pytest.raises(Refusal, match="from its own fold"):
        accuracy({"a": LOW, "b": HIGH, "c": HIGH}, second_fold)
