import numpy as np
import pandas as pd
import pytest
from planted import CODEBOOK, LEVELS
from studies import tiny_config

from riskfold.analysis.bootstrap import Draws
from riskfold.analysis.heldout import HeldOut
from riskfold.analysis.scores import study_scores, with_composites
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.metrics import UNIT
from riskfold.core.predictions import probability_table
from riskfold.study.config import Study

POSTS = pd.DataFrame(
    {"risk": ["Low", "High", "High", "Low"], "fold": [0, 0, 0, 1]}, index=list("abcd")
).assign(user=range(4))
LOW, HIGH = [1, 0, 0], [0, 0, 1]


def accuracy(*folds):
    table = pd.concat(probability_table(rows, LEVELS, fold, "heldout") for fold, rows in enumerate(folds))
    scores = study_scores(
        HeldOut({("tiny_risk", "risk"): table}, POSTS, Study(**tiny_config()), Codebook(**CODEBOOK))
    )
    draws = scores["tiny_risk"]["risk"]["accuracy"]
    return [draws.values[0], draws.n]


def test_folds_are_pooled_and_scored_once_not_averaged():
    assert accuracy({"a": LOW, "b": HIGH, "c": HIGH}, {"d": HIGH}) == [0.75, 4]


@pytest.mark.parametrize("second_fold", [{}, {"d": LOW, "a": LOW}])
def test_a_lacking_fold_or_a_post_from_a_model_that_saw_it_is_refused(second_fold):
    with pytest.raises(Refusal, match="from its own fold"):
        accuracy({"a": LOW, "b": HIGH, "c": HIGH}, second_fold)


def test_composites_weigh_as_the_cup_does(cup):
    def means(**values):
        parts = {
            task: {cup.tasks[task].metric: Draws(np.array([value]), 5, 5, 5, UNIT)}
            for task, value in values.items()
        }
        return {name: draws.values[0] for name, draws in with_composites(cup, parts)["overall"].items()}

    assert means(risk=0.9, evidence=0.2) == {"task1": pytest.approx(0.6)}
    assert means(risk=0.9, evidence=0.2, factors=0.5)["composite"] == pytest.approx(0.57)
