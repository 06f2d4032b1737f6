"""Auto-pool (McFee et al., arXiv:1804.10070) makes a user's logit of their posts' logits.

It is their mean, weighted by the softmax of the logits times a sharpness. At a sharpness of 0 that is the
plain mean, and at a high one the maximum. Posts lie on the last axis but one, each user's together.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from riskfold.core.predictions import History
from riskfold.core.timelines import Timelines

# For a paper's methods.
POOLING = "the logits of each user's posts were combined by auto-pool (McFee et al., 2018)"
# A linear model's sharpness is one of these. Fitted with its weights, it would pick out posts to overfit on.
SHARPNESSES = (3.0, 0.0)
INNER_FOLDS = 3
BIAS_VARIANCE = 10
# This share of the mean variance is added to each component's, so that noise is not blown up.
WHITENING_FLOOR = 0.01
# float64 holds exp() up to about 709.
LARGEST_EXPONENT = 600


def posts_of(sizes: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Return the positions of these users' posts, given how many posts each user has."""
    firsts, counts = (np.cumsum(sizes) - sizes)[users], sizes[users]
    return np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


class Pooled:
    """The pooled logits of users with so many posts, and the way back for their gradient."""

    def __init__(self, logits: np.ndarray, sizes: np.ndarray, sharpness: Any) -> None:
        self._sizes, self._sharpness, firsts = sizes, sharpness, np.cumsum(sizes) - sizes
        sharpened = logits * sharpness
        weights = np.exp(sharpened - self._for_posts(np.maximum.reduceat(sharpened, firsts, axis=-2)))
        self._weights = weights / self._for_posts(np.add.reduceat(weights, firsts, axis=-2))
        self.logits = np.add.reduceat(self._weights * logits, firsts, axis=-2)
        self._leads = logits - self._for_posts(self.logits)

    def _for_posts(self, of_users: np.ndarray) -> np.ndarray:
        return np.repeat(of_users, self._sizes, axis=-2)

    def gradients(self, of_users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn a loss's gradient for the pooled logits into those for the posts' logits and the sharpness."""
        weighted = self._for_posts(of_users) * self._weights
        of_sharpness = (weighted * self._leads**2).sum(axis=-2, keepdims=True)
        return weighted * (1 + self._sharpness * self._leads), of_sharpness


def whitening(variances: np.ndarray) -> np.ndarray:
    """Return factors that give principal components, on the last axis, about the same variance.

    What only one post in fifty has lies in a component of little variance, which a penalty would silence.
    """
    mean = variances.mean(axis=-1, keepdims=True)
    return np.sqrt(mean / (variances + WHITENING_FLOOR * mean + 1e-12))


def activation(logits: np.ndarray, is_choice: bool) -> np.ndarray:
    from scipy.special import expit, softmax  # slow to import

    return softmax(logits, axis=-1) if is_choice else expit(logits)


def histories(
    logits: np.ndarray, row_ids: Sequence[str], timelines: Timelines, sharpness: np.ndarray, is_choice: bool
) -> Iterator[History]:
    """Pool each user's posts one after another. `logits` is [posts, labels], in the order of `row_ids`."""
    for timeline, rows in zip(timelines, positions(row_ids, timelines), strict=True):
        weights = softmax_weights(logits[rows], sharpness)
        pooled = running_mean(logits[rows], weights)
        yield History(timeline, activation(pooled, is_choice), support(logits[rows], weights, is_choice))


def positions(row_ids: Sequence[str], timelines: Timelines) -> list[np.ndarray]:
    position = {row_id: number for number, row_id in enumerate(row_ids)}
    return [np.array([position[row_id] for row_id in timeline]) for timeline in timelines]


def softmax_weights(logits: np.ndarray, sharpness: Any) -> np.ndarray:
    """Return a softmax's numerators. A shift by the maximum would let a later post reach the last digits."""
    return np.exp((logits.astype(float) * sharpness).clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))


def running_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean up to each post, of arrays whose first axis is the posts."""
    return ((values.T * weights.T).cumsum(axis=-1) / weights.T.cumsum(axis=-1)).T


def support(logits: np.ndarray, weights: np.ndarray, is_choice: bool) -> np.ndarray:
    """Return each post's share of the support for each label: its weight times its own probability of it."""
    given = weights / weights.sum(axis=0) * activation(logits.astype(float), is_choice).clip(min=1e-300)
    return given / given.sum(axis=0)


@dataclass(frozen=True)
class Users:
    """Labelled users, as the features of their posts."""

    # [posts, features], dense or sparse.
    features: Any
    sizes: np.ndarray
    # [users, labels] of 0 and 1.
    targets: np.ndarray
    is_choice: bool
    # Whether rare labels weigh as much in the loss as common ones.
    is_balanced: bool = False

    def subset(self, users: np.ndarray) -> Self:
        features = self.features[posts_of(self.sizes, users)]
        return type(self)(features, self.sizes[users], self.targets[users], self.is_choice, self.is_balanced)

    def loss(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log loss of pooled logits, and its gradient."""
        from scipy.special import log_expit, log_softmax

        targets, share = self.targets, self.targets.mean(axis=0).clip(1e-9, 1 - 1e-9)
        if self.is_choice:
            losses = -(targets * log_softmax(logits, axis=1)).sum(axis=1, keepdims=True)
            balance = (targets @ (1 / share))[:, None] / len(share)
        else:
            losses = -log_expit((2 * targets - 1) * logits)
            balance = np.where(targets, 0.5 / share, 0.5 / (1 - share))
        weights = balance if self.is_balanced else 1
        return float((weights * losses).sum()), weights * (activation(logits, self.is_choice) - targets)


class PooledLinear(NamedTuple):
    """A linear model of posts, whose logits are pooled."""

    # [features, labels] and [labels]
    weights: np.ndarray
    biases: np.ndarray
    sharpness: float

    def pooled(self, users: Users) -> Pooled:
        return Pooled(users.features @ self.weights + self.biases, users.sizes, self.sharpness)


def fit_pooled(users: Users, inverse_penalty: float, sharpness: float) -> PooledLinear:
    """Fit a logistic regression through the pooling. `inverse_penalty` is scikit-learn's C."""
    from scipy.optimize import minimize

    # The last row holds the biases. In these units the penalty is the same for all.
    scale = np.sqrt([inverse_penalty] * users.features.shape[1] + [BIAS_VARIANCE])[:, None]

    def model(scaled: np.ndarray) -> PooledLinear:
        values = (scaled.reshape(len(scale), -1) * scale).astype(users.features.dtype)
        return PooledLinear(values[:-1], values[-1], sharpness)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        pooled = model(scaled).pooled(users)
        loss, of_users = users.loss(pooled.logits.astype(float))
        of_posts = pooled.gradients(of_users)[0].astype(users.features.dtype)
        gradient = np.vstack([users.features.T @ of_posts, of_posts.sum(axis=0)]) * scale
        return loss + scaled @ scaled / 2, gradient.ravel() + scaled

    first = np.zeros(len(scale) * users.targets.shape[1])
    options = {"ftol": 1e-5, "maxiter": 300}
    return model(minimize(objective, first, jac=True, method="L-BFGS-B", options=options).x)


def fit_best(
    users: Users, fit: Callable[[Users, float, float], PooledLinear], inverse_penalties: Sequence[float]
) -> PooledLinear:
    """Fit with the penalty and the sharpness that have the lowest loss in inner folds."""
    settings = list(product(inverse_penalties, SHARPNESSES))
    if len(users.sizes) < 2 * INNER_FOLDS:
        return fit(users, *settings[0])
    # So that each fold has its share of each label.
    by_label = np.argsort(users.targets.argmax(axis=1), kind="stable")
    losses = np.zeros(len(settings))
    for fold in range(INNER_FOLDS):
        heldout = by_label[fold::INNER_FOLDS]
        training, scored = users.subset(np.setdiff1d(by_label, heldout)), users.subset(heldout)
        losses += [scored.loss(fit(training, *tried).pooled(scored).logits)[0] for tried in settings]
    return fit(users, *settings[losses.argmin()])
