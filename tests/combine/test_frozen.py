import json

import pandas as pd
import pytest

from riskfold.combine.settings import Decisions
from riskfold.core.codebook import ChecklistTask
from riskfold.core.predictions import probability_table

UNLABELLED = pd.DataFrame({"common": [0.1, 0.2, 0.4, 0.6], "rare": [0.1, 0.1, 0.2, 0.3]})
# Per post and fold. Two folds are for the first post, and one, strongly, for the second.
FOLDS = {"a": [0.75, 0.75, 0.0], "b": [1.0, 0.6, 0.6], "c": [0.0, 0.2, 0.4]}
TABLE = pd.concat(
    probability_table(
        {post: [votes[fold]] * 2 for post, votes in FOLDS.items()}, UNLABELLED, fold, "unlabelled"
    )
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
    task = ChecklistTask(kind="checklist", labels=list(UNLABELLED), prompt="{post}")
    rates = {"common": "1/2", "rare": "1/100"}
    fitted = (
        Decisions(rule=rule)
        .rule_for("task", task)
        .with_fitted({"labels": {label: {"threshold": 0.7, "rate": rate} for label, rate in rates.items()}})
    )
    posts = dict(zip("wxyz", UNLABELLED.to_numpy(), strict=True))
    frozen = fitted.freeze(probability_table(posts, task.labels, 0, "unlabelled")) if unlabelled else fitted
    frozen = frozen.with_fitted(json.loads(json.dumps(frozen.fitted, allow_nan=False)))
    assert frozen.name_alone() == name
    assert list(frozen.apply_alone(TABLE)) == expected
    assert [frozen.apply_alone(TABLE[TABLE["row_id"] == post])[post] for post in FOLDS] == expected
    assert frozen.label_rows(TABLE) == fitted.label_rows(TABLE)
