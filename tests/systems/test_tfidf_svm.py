"""The SVM baseline, against scikit-learn's own pipeline."""

import random

import in_process
import pandas as pd
import pytest
from planted import FACTORS, LEVELS
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from riskfold.core.errors import Refusal
from riskfold.run.jobs.tables import read_heldout


def run_on(root, change):
    config = in_process.write_study(
        root,
        systems={"svm": {"kind": "tfidf_svm", "mix": "labels"}},
        final={"risk": "svm", "factors": "svm"},
        intervals={"resamples": 100},
        **{"ensembles": {}, "comparisons": [], "unlabelled": None, "test": None},
    )
    change(pd.read_csv(root / "labelled.csv")).to_csv(root / "labelled.csv", index=False)
    return read_heldout(in_process.run(root, config, pages=False))


def test_it_answers_as_the_pipeline_does_out_of_fold(tmp_path):
    def blur(posts):
        # Without half of the planted words, the answers depend on every setting.
        rng = random.Random(0)
        noise = [f"word{number}" for number in range(30)]
        posts["post"] = [
            " ".join([*(word for word in post.split() if rng.random() < 0.5), *rng.sample(noise, 4), "kite"])
            for post in posts["post"]
        ]
        posts.loc[:9, "risk"] = "not annotated"
        return posts.assign(factors=posts["factors"].str.replace("'food'", "'weather'"))

    heldout = run_on(tmp_path, blur)

    def expected(classes):
        pipeline = make_pipeline(TfidfVectorizer(stop_words="english", max_df=0.95), SVC(kernel="linear"))
        posts = heldout.posts.loc[classes.index]
        answers = cross_val_predict(pipeline, posts["post"], classes, cv=PredefinedSplit(posts["fold"]))
        return pd.Series(answers, classes.index)

    levels = heldout.posts["risk"].dropna().map(list(LEVELS).index)
    given = heldout.answers("svm", "risk")[levels.index].map(list(LEVELS).index)
    assert given.tolist() == expected(levels).tolist()
    assert 0.4 < (given == levels).mean() < 0.9
    factors, first = heldout.answers("svm", "factors")[heldout.posts.index], next(iter(FACTORS))
    has_first = heldout.posts["factors"].map(lambda labels: first in labels)
    assert [first in labels for labels in factors] == expected(has_first).tolist()
    assert not any("food" in labels for labels in factors)


def test_posts_with_no_usable_word_are_refused(tmp_path):
    with pytest.raises(Refusal, match="no word for tfidf_svm"):
        run_on(tmp_path, lambda posts: posts.assign(post=["the a"] * len(posts), evidence="none"))
