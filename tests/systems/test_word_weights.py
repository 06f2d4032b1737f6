"""Each word's weight in a TF-IDF prediction, against scikit-learn."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from planted import CODEBOOK, LEVELS, labelled_table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import SVC
from word_reference import fitted_reference

from riskfold.core.codebook import Codebook
from riskfold.systems import top_words as top_words_module
from riskfold.systems.top_words import top_words
from riskfold.systems.words.post_words import PostWords
from riskfold.systems.words.tfidf import Tfidf
from riskfold.systems.words.tfidf_svm import TfidfSvm
from riskfold.systems.workspace import Workspace

TRAINING = labelled_table(60)
TRAINING["post"] += [", I can't!", " (why?)", " can it"] * 20
NEW = {
    "a": "Pebble, pebble... I can't see the HARBOUR-rain!",
    "b": "meadows and breadcrumbs (why?)",
    "c": "so harbour\nbread bread bread",
}


def scorer_of(kind, posts=TRAINING, script_tokens=False):
    study = SimpleNamespace(mixes={"labels": SimpleNamespace(tasks=["risk", "factors"])})
    system = kind("words", kind.entry_type()(mix="labels"), study, Codebook.parse(CODEBOOK, "codebook"))
    return system.open(Workspace(0, 2, None, None, None, lambda: posts, None, script_tokens=script_tokens))


@pytest.mark.parametrize(
    ("task", "levels"), [("risk", list(LEVELS)), ("risk", ["Low", "High"]), ("factors", list(LEVELS))]
)
def test_the_weights_are_scikit_learn_s_and_add_up_to_its_logit(task, levels):
    posts = TRAINING[TRAINING["risk"].isin(levels)]
    labels = posts["risk"] if task == "risk" else ["food" if "food" in own else "-" for own in posts[task]]
    reference = fitted_reference(posts["post"], labels)
    weights = scorer_of(Tfidf, posts).word_weights(task, NEW)
    for row_id, post in NEW.items():
        expected = reference.word_weights(post)
        ours = weights.loc[row_id][expected.columns]
        np.testing.assert_allclose(ours, expected.reindex(ours.index, fill_value=0), atol=1e-4)
        logits = reference.model.decision_function(reference.features([post])).ravel()
        np.testing.assert_allclose(ours.sum() + reference.model.intercept_, logits, atol=1e-4)
    assert " ".join(weights.loc["a"].index) == "pebble , . i can't see the harbour - rain !"
    if len(levels) == 2:
        assert (weights["Middle"] == 0).all() and (weights["High"] == -weights["Low"]).all()


@pytest.mark.parametrize("levels", [list(LEVELS), ["Low", "High"]])
def test_the_svm_s_weights_add_up_to_a_label_s_mean_margin_over_its_rivals(levels):
    posts = TRAINING[TRAINING["risk"].isin(levels)]
    vectoriser = TfidfVectorizer(stop_words="english", max_df=0.95)
    model = SVC(kernel="linear", decision_function_shape="ovo")
    model.fit(vectoriser.fit_transform(posts["post"]), posts["risk"].map(levels.index))
    margins = model.decision_function(vectoriser.transform(NEW.values())) - model.intercept_
    # The pairs are Low-Middle, Low-High and Middle-High. A single pair's margin favours the second label.
    expected = margins if len(levels) == 2 else -(margins[:, 1] + margins[:, 2]) / 2
    weights = scorer_of(TfidfSvm, posts).word_weights("risk", NEW)
    np.testing.assert_allclose(weights["High"].groupby("row_id").sum(), expected, atol=1e-6)
    assert weights.loc["c", "High"].idxmax() == "harbour"


PIECES = [*"abABΣς'’İ.我们😀_1 \t\n\x00\x1c\u00a0\u200d\u0301कि", " the ", " ab ", "a'b"]
POSTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), min_size=1, max_size=5)


@pytest.mark.parametrize("script_tokens", [False, True])
@pytest.mark.parametrize("kind", [Tfidf, TfidfSvm])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(posts=POSTS)
@example(posts=[" ", ""])
def test_in_any_script_the_words_share_out_every_feature_whole(kind, script_tokens, posts):
    words = PostWords(posts, kind.splitter(None, script_tokens))
    for vectoriser in kind.vectorisers(None, script_tokens):
        vocabulary, _ = vectoriser.fit(vectoriser.candidates([*posts[1:], "ab 我们", "ba"]))
        identity = np.eye(len(vocabulary.terms))
        summed = np.zeros((len(posts), len(identity)))
        np.add.at(summed, words.post_of_row, vocabulary.features_times_by_word(words, identity))
        np.testing.assert_allclose(summed, vocabulary.features_times(posts, identity), atol=1e-12)


def test_the_top_words_are_the_folds_mean_in_the_asked_direction_whatever_the_batches(monkeypatch):
    scorers = [scorer_of(Tfidf, TRAINING[:40]), scorer_of(Tfidf, TRAINING[20:])]
    directions = pd.DataFrame([[1, -1, 0], [0, 0, 0], [0, 0, 1]], list(NEW), list(LEVELS))
    found = top_words({"risk": scorers}, NEW, {"risk": directions})["risk"]
    assert [list(labels) for labels in found.values()] == [["Low", "Middle"], [], ["High"]]
    mean = sum(scorer.word_weights("risk", NEW).loc["a"] for scorer in scorers) / 2
    assert found["a"]["Low"][0] == ("pebble", round(mean["Low"].max(), 2))
    assert found["a"]["Middle"][0] == (mean["Middle"].idxmin(), round(mean["Middle"].min(), 2))
    monkeypatch.setattr(top_words_module, "BATCH_CHARACTERS", 10)
    assert top_words({"risk": scorers}, NEW, {"risk": directions})["risk"] == found
