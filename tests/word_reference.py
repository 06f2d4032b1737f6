"""Each word's weight in a TF-IDF model, from scikit-learn alone and one n-gram at a time."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import pandas as pd
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

TOKEN, WORD = r"\w+|[^\w\s]", r"\w+(?:['’]\w+)*|\S"


def word_ngrams(post):
    """Yield each n-gram, with the places where its tokens start."""
    tokens = list(re.finditer(TOKEN, post))
    for length in (1, 2):
        for start in range(len(tokens) - length + 1):
            run = tokens[start : start + length]
            yield " ".join(token[0] for token in run), [token.start() for token in run]


def character_ngrams(post):
    """Yield each n-gram, with the places of its characters."""
    for chunk in re.finditer(r"\S+", post):
        padded, places = f" {chunk[0]} ", [None, *range(*chunk.span()), None]
        for length in range(2, 6):
            for start in range(len(padded) - length + 1):
                covered = places[start : start + length]
                yield padded[start : start + length], [place for place in covered if place is not None]


@dataclass
class Reference:
    vectorisers: list
    model: LogisticRegression

    def features(self, posts):
        return hstack([vectoriser.transform(posts) for vectoriser in self.vectorisers], format="csr")

    def word_weights(self, post):
        """[words, classes]. Of two classes, only the second has a column."""
        post, weights, offset = post.lower(), defaultdict(float), 0
        features = self.features([post]).toarray()[0]
        word_at = {place: word[0] for word in re.finditer(WORD, post) for place in range(*word.span())}
        for vectoriser, ngrams in zip(self.vectorisers, (word_ngrams, character_ngrams), strict=True):
            counts = Counter(term for term, _ in ngrams(post))
            for term, places in ngrams(post):
                if term in vectoriser.vocabulary_:
                    column = offset + vectoriser.vocabulary_[term]
                    share = features[column] * self.model.coef_[:, column] / counts[term] / len(places)
                    for place in places:
                        weights[word_at[place]] += share
            offset += len(vectoriser.vocabulary_)
        classes = self.model.classes_[-len(self.model.coef_) :]
        return pd.DataFrame(list(weights.values()), list(weights), classes)


def fitted_reference(posts, labels):
    vectorisers = [
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=TOKEN, sublinear_tf=True).fit(posts),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True).fit(posts),
    ]
    reference = Reference(vectorisers, LogisticRegression(C=10, class_weight="balanced", max_iter=1000))
    reference.model.fit(reference.features(posts), labels)
    return reference


def strongest(weights, sign=1):
    """The five words that weigh most in one direction, of those that do not round to 0."""
    return (sign * (sign * weights)[sign * weights > 0.005].nlargest(5)).to_dict()
