"""Choosing the posts that teach most: uncertainty sampling, spread over labels, wording and users."""

from collections.abc import Sequence

import numpy as np

from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.systems.words.tokens import words_and_character_pairs

# A label with four times fewer labelled posts counts twice as much.
RARITY_POWER = 0.5
# Added to each label's count, so that one with no post yet does not take the whole round.
PRIOR_COUNT = 5
# A post that is surely of high risk counts this much more.
HIGH_RISK_BONUS = 0.5
# A post's value is multiplied by (1 - similarity) to this power, for the picked post that is most like it.
NOVELTY_POWER = 0.5
# And by this, for each picked post of its user.
SAME_USER = 0.95


def teaching_value(
    task: LabelledTask, probabilities: np.ndarray, counts: np.ndarray, high_risk: Sequence[str]
) -> np.ndarray:
    """Rate each post from 0 to 1, by [posts, labels] of probabilities and each label's labelled posts."""
    counts = counts + PRIOR_COUNT if counts.any() else np.nansum(probabilities, axis=0) + PRIOR_COUNT
    weights = (counts.mean() / counts) ** RARITY_POWER
    is_high = np.isin(list(task.labels), high_risk)
    if isinstance(task, ChoiceTask):
        second, first = np.sort(probabilities, axis=1)[:, -2:].T
        value = (1 - (first - second)) * (probabilities @ weights)
    else:
        value = (1 - abs(2 * probabilities - 1)) @ weights
    # A system with hard answers is never unsure. Its rare labels then decide.
    value = value + 1e-3 * (probabilities @ weights)
    value = np.nan_to_num(value * (1 + HIGH_RISK_BONUS * (probabilities @ is_high).clip(max=1)))
    return value / (value.max() or 1)


def pick(value: np.ndarray, posts: Sequence[str], users: np.ndarray, count: int) -> list[int]:
    """Return the positions of `count` posts. Each pick lowers the value of its user's and of similar ones."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    # A post with no word is like only its equals.
    vectorizer = TfidfVectorizer(
        analyzer=lambda post: words_and_character_pairs(post) or [post], sublinear_tf=True
    )
    vectors = vectorizer.fit_transform([post.casefold() for post in posts])
    by_word = vectors.T.tocsr()
    # Above 0, so that the posts stay varied where the model values none.
    value, similarity, picked = value + 1e-6, np.zeros(len(posts)), list[int]()
    for _ in range(count):
        worth = value * (1 - similarity) ** NOVELTY_POWER
        worth[picked] = -1
        picked.append(best := int(worth.argmax()))
        value[users == users[best]] *= SAME_USER
        similarity = np.maximum(similarity, (vectors[[best]] @ by_word).toarray()[0]).clip(max=1)
    return picked
