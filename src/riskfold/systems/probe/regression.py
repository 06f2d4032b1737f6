"""Logistic regression that starts from the readers' own answers. Its penalty and layers are tuned."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, softmax

from riskfold.systems.pooling import Pooled, posts_of, whitening

# The prior variances to choose among, for a logit's part that comes from the states. Each is 1 / penalty.
VARIANCES = (0.3, 1, 3, 10, 30, 100, 300)
# The prior variances of a label's intercept, of one that all labels share, and of an own answer's weight.
INTERCEPT_VARIANCE, COMMON_INTERCEPT_VARIANCE, SLOPE_VARIANCE = 2, 10, 1
# On a scale, the prior correlation between the weights of two neighbouring levels.
NEIGHBOUR_CORRELATION = 0.5
# For auto-pool: the prior mean and variance of each label's sharpness, and the variances to choose among. One
# post among many needs large weights to show, and the loss may rise before it falls, so all are tried.
SHARPNESS, SHARPNESS_VARIANCE, POOLED_VARIANCES = 1, 0.25, (3, 30, 300)
INNER_FOLDS = 4
# The choice is made on at most so many rows. A prior variance suits any number of rows alike.
MOST_ROWS_TO_CHOOSE_ON = 2000


@dataclass(frozen=True)
class Problem:
    """The rows to learn from. A choice is one regression with a logit for each label.

    A checklist has a regression of one logit for each label, and all are fitted together.
    """

    # Both [layers, regressions, rows, components]. All regressions put the same weights on the second.
    own: np.ndarray
    shared: np.ndarray
    # [readers, regressions, rows, logits]
    own_answers: np.ndarray
    # [regressions, rows, logits] of 0 and 1.
    targets: np.ndarray
    # Whether the logits are those of a scale's levels, in their order.
    is_ordered: bool = False
    # For auto-pool: how many rows each user has. `targets` then has one row for each user.
    sizes: np.ndarray | None = None

    def rows(self, chosen: np.ndarray) -> Self:
        """Return the problem of these rows of the targets."""
        posts = chosen if self.sizes is None else posts_of(self.sizes, chosen)
        return replace(
            self,
            own=self.own[:, :, posts],
            shared=self.shared[:, :, posts],
            own_answers=self.own_answers[:, :, posts],
            targets=self.targets[:, chosen],
            sizes=None if self.sizes is None else self.sizes[chosen],
        )


@dataclass(frozen=True)
class Tuning:
    """What is chosen within the training rows."""

    layers: tuple[int, ...]
    variance: float
    # In the inner folds, if there are any.
    loss: float | None = None
    # For a task of users, unless it is pooled by auto-pool.
    attention: float | None = None

    def joined(self, features: np.ndarray) -> np.ndarray:
        """Put its layers' features side by side, with the mean square norm of one layer's."""
        return np.concatenate(features[list(self.layers)], axis=-1) / len(self.layers) ** 0.5

    def by_layer(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Turn weights on joined features into those on each of `count` layers, with zeros for the others."""
        parts = dict(zip(self.layers, np.split(weights, len(self.layers), axis=1), strict=True))
        zeros = np.zeros_like(parts[self.layers[0]])
        return np.stack([parts.get(layer, zeros) for layer in range(count)]) / len(self.layers) ** 0.5


class Coefficients(NamedTuple):
    """A fitted regression."""

    # [regressions, features, logits] and [1, features, logits]
    own: np.ndarray
    shared: np.ndarray
    # [regressions, 1, logits] and [1]
    intercepts: np.ndarray
    common_intercept: np.ndarray
    # [readers]
    slopes: np.ndarray
    # [regressions, 1, logits], or empty without auto-pool
    sharpness: np.ndarray

    def logits(self, own: np.ndarray, shared: np.ndarray, own_answers: np.ndarray) -> np.ndarray:
        """Take the joined features."""
        of_states = own @ self.own + shared @ self.shared
        return of_states + self.intercepts + self.common_intercept + np.tensordot(self.slopes, own_answers, 1)


def probabilities(logits: np.ndarray) -> np.ndarray:
    return expit(logits) if logits.shape[-1] == 1 else softmax(logits, axis=-1)


def log_loss(logits: np.ndarray, targets: np.ndarray) -> float:
    if logits.shape[-1] == 1:
        return -log_expit((2 * targets - 1) * logits).sum(dtype=float)
    return -(targets * log_softmax(logits, axis=-1)).sum(dtype=float)


def fit(problem: Problem, tuning: Tuning, start: Coefficients | None = None) -> Coefficients:
    """Return the likeliest coefficients, under normal priors around the mean of the readers' own answers."""
    own, shared = tuning.joined(problem.own), tuning.joined(problem.shared)
    own_answers, targets, sizes = problem.own_answers, problem.targets, problem.sizes
    (regressions, _, logits), readers = targets.shape, len(own_answers)
    shapes = [
        *((regressions, own.shape[-1], logits), (1, shared.shape[-1], logits)),
        *((regressions, 1, logits), (1,), (readers,)),
        (regressions, 1, 0 if sizes is None else logits),
    ]
    ends = np.cumsum([np.prod(shape) for shape in shapes])

    def flat(*parts: np.ndarray | float) -> np.ndarray:
        pairs = zip(parts, shapes, strict=True)
        return np.concatenate([np.broadcast_to(part, shape).ravel() for part, shape in pairs], dtype=float)

    def unflat(vector: np.ndarray) -> Coefficients:
        return Coefficients(*map(np.reshape, np.split(vector.astype(own.dtype), ends[:-1]), shapes))

    def summed(
        own: np.ndarray,
        shared: np.ndarray,
        own_answers: np.ndarray,
        by_row: np.ndarray,
        of_sharpness: np.ndarray | float,
    ) -> np.ndarray:
        """Sum over the rows, for each coefficient, what it multiplies times `by_row`."""
        of_weights = own.mT @ by_row, (shared.mT @ by_row).sum(axis=0)
        of_intercepts = by_row.sum(axis=1, keepdims=True), by_row.sum()
        return flat(*of_weights, *of_intercepts, np.tensordot(own_answers, by_row, 3), of_sharpness)

    centre = flat(0, 0, 0, 0, 1 / readers, SHARPNESS)
    of_weights = [
        tuning.variance
        * (whitening((part**2).mean(axis=axes))[..., None] ** 2 if sizes is not None and part.size else 1)
        for part, axes in ((own, 1), (shared, (0, 1)))
    ]
    precision = 1 / flat(
        *of_weights,
        INTERCEPT_VARIANCE,
        COMMON_INTERCEPT_VARIANCE,
        SLOPE_VARIANCE,
        SHARPNESS_VARIANCE,
    )
    steps_apart = abs(np.arange(logits)[:, None] - np.arange(logits))
    between_logits = np.linalg.inv((NEIGHBOUR_CORRELATION * problem.is_ordered) ** steps_apart)
    # The features are principal components, so this rough diagonal of the Hessian saves most iterations.
    curvature = np.full(own_answers.shape[1:], 0.1, own.dtype)
    if sizes is not None:
        curvature /= np.repeat(sizes, sizes)[:, None]
    scale = (summed(own**2, shared**2, own_answers**2, curvature, 0.1 * targets.shape[1]) + precision) ** -0.5

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        moved = scaled * scale
        coefficients = unflat(centre + moved)
        found = coefficients.logits(own, shared, own_answers)
        if sizes is None:
            gradient = summed(own, shared, own_answers, probabilities(found) - targets, 0)
        else:
            pooled = Pooled(found, sizes, coefficients.sharpness)
            found = pooled.logits
            gradient = summed(own, shared, own_answers, *pooled.gradients(probabilities(found) - targets))
        pull = precision * moved
        pull[: ends[0]] = (pull[: ends[0]].reshape(-1, logits) @ between_logits).ravel()
        return log_loss(found, targets) + pull @ moved / 2, (gradient + pull) * scale

    first = (flat(*start) - centre) / scale if start else np.zeros_like(centre)
    result = minimize(objective, first, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return unflat(centre + result.x * scale)


def drawn_order(users: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's user as a number from 0, in a random order. The inner folds take them in turn."""
    names, numbers = np.unique(users, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(names))[numbers]


class _CrossValidation:
    """The held-out loss of a tuning, in inner folds that keep each user's rows together."""

    def __init__(self, problem: Problem, users: np.ndarray) -> None:
        kept = np.argsort(users, kind="stable")[:MOST_ROWS_TO_CHOOSE_ON]
        folds = users[kept] % INNER_FOLDS
        self.splits = [
            (problem.rows(kept[folds != fold]), problem.rows(kept[folds == fold]))
            for fold in np.unique(folds)
        ]
        self._starts: dict[tuple[tuple[int, ...], int], Coefficients] = {}

    def loss(self, tuning: Tuning) -> float:
        total, layers = 0.0, tuning.layers
        for fold, (training, heldout) in enumerate(self.splits):
            fitted = self._starts[layers, fold] = fit(training, tuning, self._starts.get((layers, fold)))
            logits = fitted.logits(
                tuning.joined(heldout.own), tuning.joined(heldout.shared), heldout.own_answers
            )
            if heldout.sizes is not None:
                logits = Pooled(logits, heldout.sizes, fitted.sharpness).logits
            total += log_loss(logits, heldout.targets)
        return total


def tune(problem: Problem, users: np.ndarray) -> Tuning:
    """Raise the variance for as long as the held-out loss falls. Then try each layer alone."""
    validation, is_pooled = _CrossValidation(problem, users), problem.sizes is not None
    variances = POOLED_VARIANCES if is_pooled else VARIANCES
    best = Tuning(tuple(range(len(problem.own))), variances[0])
    if len(validation.splits) < 2:
        return best
    lowest = validation.loss(best)
    for variance in variances[1:]:
        if (loss := validation.loss(replace(best, variance=variance))) < lowest:
            best, lowest = replace(best, variance=variance), loss
        elif not is_pooled:
            break
    for layer in best.layers:
        if (loss := validation.loss(replace(best, layers=(layer,)))) < lowest:
            best, lowest = replace(best, layers=(layer,)), loss
    return replace(best, loss=float(lowest))
