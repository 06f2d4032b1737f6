"""Logistic regression that starts from the readers' own answers. Its penalty and layers are tuned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, softmax

# The prior variances to choose among, for a logit's part that comes from the states. Each is 1 / penalty.
VARIANCES = (0.3, 1, 3, 10, 30, 100, 300)
# The prior variances of a label's intercept, and of the weight of a reader's own answer.
INTERCEPT_VARIANCE, SLOPE_VARIANCE = 4, 1
# On a scale, the prior correlation between the weights of two neighbouring levels.
NEIGHBOUR_CORRELATION = 0.5
INNER_FOLDS = 4
# The choice is made on at most so many rows. A prior variance suits any number of rows alike.
MOST_ROWS_TO_CHOOSE_ON = 2000


@dataclass(frozen=True)
class Problem:
    """The rows to learn from. A choice is one regression with a logit for each label.

    A checklist has a regression of one logit for each label, and all are fitted together.
    """

    # By layer: [regressions, rows, components].
    features: Sequence[np.ndarray]
    # [readers, regressions, rows, logits]
    own_answers: np.ndarray
    # [regressions, rows, logits] of 0 and 1.
    targets: np.ndarray
    # Whether the logits are those of a scale's levels, in their order.
    is_ordered: bool = False

    def rows(self, chosen: np.ndarray) -> Self:
        features = [of_layer[:, chosen] for of_layer in self.features]
        return replace(
            self,
            features=features,
            own_answers=self.own_answers[:, :, chosen],
            targets=self.targets[:, chosen],
        )

    def joined(self, layers: Sequence[int]) -> np.ndarray:
        """Return these layers' features side by side, with the mean square norm of one."""
        return np.concatenate([self.features[layer] for layer in layers], axis=-1) / len(layers) ** 0.5


@dataclass(frozen=True)
class Tuning:
    """What is chosen within the training rows."""

    layers: tuple[int, ...]
    variance: float


@dataclass(frozen=True)
class Coefficients:
    """A fitted regression."""

    # [regressions, features, logits]
    weights: np.ndarray
    # [regressions, 1, logits]
    intercepts: np.ndarray
    # [readers]
    slopes: np.ndarray

    def logits(self, features: np.ndarray, own_answers: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.intercepts + np.tensordot(self.slopes, own_answers, 1)


def probabilities(logits: np.ndarray) -> np.ndarray:
    return expit(logits) if logits.shape[-1] == 1 else softmax(logits, axis=-1)


def log_loss(logits: np.ndarray, targets: np.ndarray) -> float:
    if logits.shape[-1] == 1:
        return -log_expit((2 * targets - 1) * logits).sum(dtype=float)
    return -(targets * log_softmax(logits, axis=-1)).sum(dtype=float)


def fit(problem: Problem, tuning: Tuning, start: Coefficients | None = None) -> Coefficients:
    """Return the likeliest coefficients, under normal priors around the mean of the readers' own answers."""
    features, own_answers, targets = problem.joined(tuning.layers), problem.own_answers, problem.targets
    (regressions, rows, width), logits, readers = features.shape, targets.shape[-1], len(own_answers)
    shapes = [(regressions, width, logits), (regressions, 1, logits), (readers,)]
    ends = np.cumsum([np.prod(shape) for shape in shapes])

    def flat(*parts: np.ndarray | float) -> np.ndarray:
        return np.concatenate(
            [np.broadcast_to(part, shape).ravel() for part, shape in zip(parts, shapes, strict=True)],
            dtype=float,
        )

    def unflat(vector: np.ndarray) -> Coefficients:
        parts = np.split(vector.astype(features.dtype), ends[:-1])
        return Coefficients(*(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)))

    centre = flat(0, 0, 1 / readers)
    precision = 1 / flat(tuning.variance, INTERCEPT_VARIANCE, SLOPE_VARIANCE)
    steps_apart = abs(np.arange(logits)[:, None] - np.arange(logits))
    between_logits = np.linalg.inv((NEIGHBOUR_CORRELATION * problem.is_ordered) ** steps_apart)
    # The features are principal components, so this rough diagonal of the Hessian saves most iterations.
    squares = flat((features**2).sum(axis=1)[..., None], rows, (own_answers**2).sum(axis=(1, 2, 3)))
    scale = (0.1 * squares + precision) ** -0.5

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        moved = scaled * scale
        found = unflat(centre + moved).logits(features, own_answers)
        errors = probabilities(found) - targets
        gradient = flat(
            features.mT @ errors, errors.sum(axis=1, keepdims=True), np.tensordot(own_answers, errors, 3)
        )
        pull = precision * moved
        pull[: ends[0]] = (pull[: ends[0]].reshape(-1, logits) @ between_logits).ravel()
        return log_loss(found, targets) + pull @ moved / 2, (gradient + pull) * scale

    first = flat(start.weights, start.intercepts, start.slopes) if start else centre
    result = minimize(
        objective, (first - centre) / scale, jac=True, method="L-BFGS-B", options={"ftol": 1e-6}
    )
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
            total += log_loss(fitted.logits(heldout.joined(layers), heldout.own_answers), heldout.targets)
        return total


def tune(problem: Problem, users: np.ndarray) -> Tuning:
    """Raise the variance for as long as the held-out loss falls. Then try each layer alone."""
    validation = _CrossValidation(problem, users)
    best = Tuning(tuple(range(len(problem.features))), VARIANCES[0])
    if len(validation.splits) < 2:
        return best
    lowest = validation.loss(best)
    for variance in VARIANCES[1:]:
        if (loss := validation.loss(replace(best, variance=variance))) >= lowest:
            break
        best, lowest = replace(best, variance=variance), loss
    for layer in best.layers:
        if (loss := validation.loss(replace(best, layers=(layer,)))) < lowest:
            best, lowest = replace(best, layers=(layer,)), loss
    return best
