from fractions import Fraction

import pandas as pd
import pytest

from riskfold.combine.cutoffs import LabelRule
from riskfold.combine.decide import ChecklistRule
from riskfold.combine.frozen import FrozenRule
from riskfold.combine.settings import Decisions
from riskfold.core.predictions import probability_table

UNLABELLED = pd.DataFrame({"common": [0.1, 0.2, 0.4, 0.6], "rare": [0.1, 0.1, 0.2, 0.3]})
# Per post and fold. Two folds are for the first post, and one, strongly, for the second.
FOLDS = {"a": [0.75, 0.75, 0.0], "b": [1.0, 0.6, 0.6], "c": [0.0, 0.2, 0.4]}
TABLE = pd.concat(
    probability_table({post: [own[fold]] * 2 for post, own in FOLDS.items()}, UNLABELLED, fold, "unlabelled")
    for fold in range(3)
)


@pytest.mark.parametrize(
    ("rule", "unlabelled", "name", "expected"),
    [
        ("rate_matched", 4, "frozen_cutoffs; fold_votes for rare", [["common", "rare"], ["common"], []]),
        ("rate_matched", 0, "fold_votes", [["common", "rare"], [], []]),
        ("threshold", 0, "threshold", [[], ["common", "rare"], []]),
    ],
)
def test_a_posts_answer_is_the_same_alone_and_among_others(rule, unlabelled, name, expected):
    settings, rates = Decisions(rule=rule), {"common": Fraction(1, 2), "rare": Fraction(1, 100)}
    fitted = ChecklistRule({label: LabelRule(settings, 0.7, rate) for label, rate in rates.items()})
    frozen = FrozenRule.model_validate_json(
        FrozenRule.of(fitted, settings, UNLABELLED[:unlabelled]).model_dump_json()
    )
    assert frozen.name(over_a_file=False) == name
    assert list(frozen.apply(TABLE)) == expected
    assert [frozen.apply(TABLE[TABLE["row_id"] == post])[post] for post in FOLDS] == expected
    assert frozen.over_a_file == fitted
