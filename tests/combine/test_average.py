"""The wide forms of a prediction table, against plain pandas."""

import numpy as np
import pandas as pd
import pytest

from riskfold.combine.average import average_folds, by_fold
from riskfold.core.predictions import KEY, is_among

LABELS = ["low", "high", "mid"]


def ragged_table(seed):
    """Return shuffled rows of three folds, of which some are missing and some have no answer."""
    rng = np.random.default_rng(seed)
    keys = [[f"p{number}" for number in range(25)], [2, 0, 1], ["test"], LABELS]
    table = pd.MultiIndex.from_product(keys, names=[*KEY, "label"]).to_frame(index=False)
    table["probability"] = np.where(rng.random(len(table)) < 0.05, np.nan, rng.random(len(table)))
    return table.sample(frac=0.7, random_state=seed)


@pytest.mark.parametrize("seed", range(3))
def test_both_wide_forms_equal_those_of_pandas_to_the_last_digit(seed):
    table = ragged_table(seed)
    means = table.groupby(["row_id", "label"])["probability"].mean(skipna=False).unstack()
    pd.testing.assert_frame_equal(average_folds(table, LABELS), means[LABELS], check_exact=True)
    pivoted = table.pivot(index=KEY, columns="label", values="probability")
    pd.testing.assert_frame_equal(by_fold(table, LABELS), pivoted[LABELS], check_exact=True)


def test_a_repeated_row_is_not_averaged_away():
    table = ragged_table(0)
    with pytest.raises(ValueError, match="two rows"):
        by_fold(pd.concat([table, table[:1]]), LABELS)


@pytest.mark.parametrize("count", [0, 5, 40])
def test_is_among_equals_isin(count):
    row_ids = ragged_table(0)["row_id"]
    for others in (row_ids[:count], pd.Index([*row_ids[:count], "other"])):
        assert is_among(row_ids, others).tolist() == row_ids.isin(others).tolist()
