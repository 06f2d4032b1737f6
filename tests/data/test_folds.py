import pandas as pd
import pytest
from planted import planted_posts

from riskfold.core.errors import Refusal
from riskfold.data.settings import Folds
from riskfold.data.splits.folds import make_folds, read_folds

POSTS = planted_posts(300).set_index("row_id").rename(columns={"anon_user_id": "user"})


def test_folds_keep_users_whole_balance_labels_and_ignore_row_order():
    folds = make_folds(POSTS, Folds(), "risk")
    assert folds.groupby(POSTS["user"]).nunique().max() == 1
    counts = pd.crosstab(folds, POSTS["risk"])
    assert len(counts) == 5
    assert (counts.max() - counts.min()).max() <= 3
    assert folds.equals(make_folds(POSTS[::-1], Folds(), "risk"))
    assert not folds.equals(make_folds(POSTS, Folds(seed=1), "risk"))


def test_fewer_users_than_folds_is_refused():
    with pytest.raises(Refusal, match="5 folds need as many users, and the data has 2"):
        make_folds(POSTS[:6], Folds(), "risk")


@pytest.fixture
def own_table(tmp_path, cup):
    def read(folds):
        pd.DataFrame({"row_id": POSTS.index[: len(folds)], "Fold": folds})[::-1].to_csv(
            tmp_path / "folds.csv"
        )
        return read_folds(tmp_path / "folds.csv", POSTS[:6], Folds(), cup, "row_id").tolist()

    return read


def test_a_users_own_table_is_taken_as_it_is(own_table):
    assert own_table([1.0, 1, 1, 0, 0, 0, 2]) == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ([0, 0, 1, 1, 1, 1], "one user but different folds"),
        ([1, 1, 1, 2, 2, 2], "numbered from 0"),
        ([0, 0, 0, 1, 1], "'P00005' has no fold"),
        ([0, 0, 0, 1, 1, "x"], "not a whole number"),
    ],
)
def test_a_table_that_leaks_or_does_not_fit_is_refused(own_table, folds, message):
    with pytest.raises(Refusal, match=message):
        own_table(folds)
