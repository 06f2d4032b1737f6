"""Posts keep their folds as others come and go."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riskfold.core.errors import Refusal
from riskfold.data.settings import Folds
from riskfold.data.splits.growing import extend_folds
from riskfold.plan.status import fold_warnings
from riskfold.store.store import Store


def folds_of(lab, posts, **changes):
    """Start a run on these posts, and return each text's fold."""
    lab.write("first.csv", posts)
    prepared = lab.prepare(**changes)
    lab.said = " ".join(fold_warnings(prepared, Store(prepared.plan.folder)))
    prepared.store()
    return prepared.labelled.frame.set_index("post")["fold"]


@pytest.mark.parametrize("dropped", [[], ["row_id"], ["row_id", "anon_user_id"]])
def test_added_removed_and_returning_posts_move_no_other(lab, dropped):
    posts = lab.posts.drop(columns=dropped)
    known = folds_of(lab, posts[:400])
    assert lab.said == ""
    # The third has as many rows as the first, so that row numbers alone would not tell them apart.
    for rows in (posts[:500], posts[100:], posts[100:500], posts.sample(frac=1, random_state=0), posts[:400]):
        folds = folds_of(lab, rows)
        known = known.combine_first(folds)
        assert folds.to_dict() == known[folds.index].to_dict()
        assert folds.equals(folds_of(lab, rows))


def test_the_run_says_what_happened_and_the_folds_stay_even_and_stratified(lab):
    folds_of(lab, lab.posts[:400])
    folds = folds_of(lab, lab.posts[:500])
    assert "400 labelled post(s) keep their folds, and 100 new one(s) join them." in lab.said
    posts = lab.posts[:500].assign(fold=folds.to_numpy())
    assert (posts.groupby("anon_user_id")["fold"].nunique() == 1).all()
    assert np.ptp(pd.crosstab(posts["risk"], posts["fold"]).to_numpy(), axis=1).max() <= 3


def test_a_second_file_keeps_the_folds_of_a_first_with_no_ids(lab):
    posts = lab.posts.drop(columns="row_id")
    before = folds_of(lab, posts[:90])
    lab.write("second.csv", posts[90:150])
    assert folds_of(lab, posts[:90], labelled=["second.csv", "first.csv"])[before.index].equals(before)


def test_a_post_keeps_its_fold_when_its_text_is_edited_as_others_are_added(lab):
    posts = lab.posts.drop(columns="anon_user_id")
    before = folds_of(lab, posts[:90])
    posts.loc[:29, "post"] += " (edited)"
    assert folds_of(lab, posts[:120])[:90].tolist() == before.tolist()


def test_another_seed_draws_anew_and_the_former_comes_back(lab):
    folds_of(lab, lab.posts[:90])
    grown = folds_of(lab, lab.posts[:150])
    anew = folds_of(lab, lab.posts[:150], folds={"count": 3, "seed": 1})
    assert "drawn anew" in lab.said and (anew != grown).sum() > 50
    assert folds_of(lab, lab.posts[:180])[grown.index].equals(grown)


def test_a_trial_on_a_sample_does_not_decide_the_studys_folds(lab):
    folds_of(lab, lab.posts[:150], data={"sample": 40})
    after_trial = folds_of(lab, lab.posts[:150])
    shutil.rmtree(lab.root / "results")
    assert folds_of(lab, lab.posts[:150]).equals(after_trial)


def test_two_users_who_turn_out_to_be_one_share_a_fold(lab):
    posts = lab.posts[:90].copy()
    before = folds_of(lab, posts)
    other = posts["anon_user_id"][before.to_numpy() != before.iloc[0]].iloc[0]
    posts["anon_user_id"] = posts["anon_user_id"].replace(other, posts["anon_user_id"][0])
    assert (folds_of(lab, posts) != before).sum() == 3 and "3 move to the fold" in lab.said


def test_folds_that_would_become_very_uneven_are_refused_and_not_drawn_anew(lab):
    before = folds_of(lab, lab.posts[:90])
    with pytest.raises(Refusal, match=r"change folds\.seed"):
        folds_of(lab, lab.posts[:90][before.to_numpy() != 0])


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1), st.integers(2, 6))
def test_new_posts_join_their_user_and_no_old_post_moves(seed, count):
    random = np.random.default_rng(seed)
    posts = pd.DataFrame(
        {"user": random.integers(60, size=120), "level": random.choice(["a", "b", None], 120)}
    )
    posts = posts.set_axis([f"p{row}" for row in posts.index]).assign(post="yes")
    earlier = posts["user"][: random.integers(120)] % count
    folds = extend_folds(posts, earlier, Folds(count=count, seed=seed), "level")
    assert folds[earlier.index].tolist() == earlier.tolist()
    assert (folds.groupby(posts["user"]).nunique() == 1).all() and set(folds) == set(range(count))
    assert folds.equals(extend_folds(posts[::-1], earlier, Folds(count=count, seed=seed), "level"))
