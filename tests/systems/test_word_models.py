"""TF-IDF features, against scikit-learn's own."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from riskfold.systems.words.tfidf import Tfidf, TfidfEntry
from riskfold.systems.words.tfidf_svm import TfidfSvm

PIECES = [*"abABΣσςİ.我😀_1 \t\n\x00\x1c\u00a0\u2003", " the ", " ab "]
POSTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), min_size=1, max_size=6)
WORDS, CHARACTERS = Tfidf.vectorisers(None, False)
[SVM_WORDS] = TfidfSvm.vectorisers(None, False)
REFERENCES = {
    WORDS: {"ngram_range": (1, 2), "token_pattern": r"\w+|[^\w\s]", "sublinear_tf": True},
    CHARACTERS: {"analyzer": "char_wb", "ngram_range": (2, 5), "sublinear_tf": True},
    SVM_WORDS: {"stop_words": "english", "max_df": 0.95},
}


@pytest.mark.parametrize("vectoriser", REFERENCES, ids=["words", "characters", "svm"])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(training=POSTS, new=POSTS)
@example(training=["ab ab ba", "bb ab"], new=[" ", ""])
def test_terms_and_features_are_scikit_learns(vectoriser, training, new):
    reference, found = TfidfVectorizer(**REFERENCES[vectoriser]), vectoriser.candidates(training)
    if not len(found.terms):
        with pytest.raises(ValueError, match=r"empty vocabulary|no terms remain|max_df"):
            reference.fit(training)
        return
    expected, (vocabulary, features) = reference.fit_transform(training), vectoriser.fit(found)
    assert vocabulary.terms.to_pylist() == list(reference.get_feature_names_out())
    np.testing.assert_allclose(features.toarray(), expected.toarray())
    of_new_posts = vocabulary.features_times(new, np.eye(len(found.terms)))
    np.testing.assert_allclose(of_new_posts, reference.transform(new).toarray())


@settings(derandomize=True, deadline=None, max_examples=30)
@given(POSTS)
def test_the_posts_beside_a_post_change_no_bit_of_its_outputs(posts):
    assume("".join(posts).strip())
    for vectoriser in (WORDS, CHARACTERS):
        vocabulary, _ = vectoriser.fit(vectoriser.candidates(posts))
        weights = np.random.default_rng(0).normal(size=(len(vocabulary.terms), 3))
        alone = [vocabulary.features_times([post], weights)[0] for post in posts]
        assert (vocabulary.features_times(posts, weights) == alone).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_merging_the_terms_of_single_posts_gives_scikit_learns_weights(classes):
    rng = np.random.default_rng(classes)
    # The last post has no term of its own, and the last term no post.
    posts = [" ".join(f"w{word}" for word in rng.zipf(1.3, 12)) for _ in range(60)] + ["w1"]
    features = WORDS.fit(WORDS.candidates([*posts, "unseen"]))[1][:-1]
    labels = rng.integers(classes, size=len(posts))
    [ours] = Tfidf.classifiers(SimpleNamespace(entry=TfidfEntry(mix="any")), features, [labels])
    reference = LogisticRegression(C=10, class_weight="balanced").fit(features, labels)
    np.testing.assert_allclose(ours.weights, reference.coef_, atol=1e-8)
    np.testing.assert_allclose(ours.biases, reference.intercept_, atol=1e-8)
