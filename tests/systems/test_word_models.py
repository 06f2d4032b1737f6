"""The features of new posts, against scikit-learn's own."""

from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from riskfold.systems.words.models import transform

LETTERS = "abABΣσςİ.我 \t\n\x1c\u00a0\u2003"
KNOWN = ["ab ba abab BΣ İa", "aΣ. 我我 ab", "σa bb.a"]


@given(st.lists(st.text(LETTERS, max_size=30), min_size=1, max_size=5))
@example([" ", ""])
def test_cutting_up_each_word_once_changes_no_bit(posts):
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True).fit(KNOWN)
    assert (transform([vectoriser], posts).toarray() == vectoriser.transform(posts).toarray()).all()
