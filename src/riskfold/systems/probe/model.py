"""A linear model on the readers' states: how it is fitted, and how it answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from riskfold.core.codebook import ChoiceTask
from riskfold.systems.probe.components import MOST_ROWS, Components, evenly_spaced
from riskfold.systems.probe.questions import TaskStatements
from riskfold.systems.probe.regression import Problem, Tuning, fit, probabilities, tune
from riskfold.systems.states import States

# For each reader: gives the states of one list of texts beside a statement.
Readings = Sequence[Callable[[str], States]]
INTERCEPTS, SLOPES, SHARPNESS = "intercepts", "slopes", "sharpness"


def _weights_name(regression: int, block: int) -> str:
    return f"regression {regression}, block {block}"


def _blocks(statements: TaskStatements, readings: Readings) -> Iterator[list[np.ndarray]]:
    """Yield each regression's vectors, for every reader and statement. Only one's are in memory at a time."""
    for texts in statements.by_regression:
        yield [reading(text).vectors for reading, text in product(readings, texts)]


def _own_answers(statements: TaskStatements, readings: Readings) -> np.ndarray:
    answers = ({text: reading(text).answers for text in statements.asked} for reading in readings)
    return np.stack(list(map(statements.own_answer, answers)))


class _Layer:
    """One layer's components: those of each regression, and of a checklist's labels together."""

    def __init__(self, regressions: int) -> None:
        self._regressions = regressions
        self._own: list[Components] = []
        self._samples: list[list[np.ndarray]] = []
        self._shared: Components | None = None

    def add(self, blocks: list[np.ndarray]) -> None:
        """Take the next regression's blocks."""
        self._own.append(own := Components(blocks))
        if self._regressions > 1:
            rows = evenly_spaced(len(blocks[0]), MOST_ROWS // self._regressions + 1)
            # Each label shows other posts.
            self._samples.append(
                own.centred([block[(rows + len(self._own)) % len(block)] for block in blocks])
            )
            if len(self._own) == self._regressions:
                self._shared = Components(list(map(np.concatenate, zip(*self._samples, strict=True))))

    def features(self, regression: int, blocks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return those with weights of the regression's own, and those with shared weights."""
        centred = self._own[regression].centred(blocks)
        own = self._own[regression].features(centred)
        return own, self._shared.features(centred) if self._shared else own[:, :0]

    def on_blocks(
        self, regression: int, own: np.ndarray, shared: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Turn the weights of both features into each block's, and an intercept."""
        weights = self._own[regression].on_blocks(own)
        if self._shared:
            weights = list(map(np.add, weights, self._shared.on_blocks(shared)))
        return weights, -np.sum(list(map(np.dot, self._own[regression].means, weights)), axis=0)


def _features(statements: TaskStatements, readings: Readings) -> tuple[list[_Layer], np.ndarray, np.ndarray]:
    """Return the layers, and their own and shared features as [layers, regressions, texts, components]."""
    layers: list[_Layer] = []
    for blocks in _blocks(statements, readings):
        layers = layers or [_Layer(len(statements.by_regression)) for _ in range(blocks[0].shape[1])]
        for depth, layer in enumerate(layers):
            layer.add([block[:, depth] for block in blocks])
    found = [
        [layer.features(number, [block[:, depth] for block in blocks]) for depth, layer in enumerate(layers)]
        for number, blocks in enumerate(_blocks(statements, readings))
    ]
    own, shared = (
        np.array([[pair[part] for pair in row] for row in found]).swapaxes(0, 1) for part in (0, 1)
    )
    return layers, own, shared


@dataclass(frozen=True)
class LinearProbe:
    """The weights for one task. With no arrays, it gives the mean of the readers' own answers."""

    statements: TaskStatements
    arrays: Mapping[str, np.ndarray]

    @classmethod
    def fitted(
        cls,
        statements: TaskStatements,
        readings: Readings,
        targets: np.ndarray,
        users: np.ndarray,
        sizes: np.ndarray | None = None,
    ) -> tuple[Self, Tuning]:
        """Fit it to targets of [regressions, texts, logits], or of users who have so many texts each."""
        layers, own, shared = _features(statements, readings)
        is_ordered = isinstance(statements.task, ChoiceTask) and statements.task.ordered
        problem = Problem(
            own, shared, _own_answers(statements, readings), targets.astype(np.float32), is_ordered, sizes
        )
        tuning = tune(problem, users)
        found = fit(problem, tuning)
        own_weights, shared_weights = (
            tuning.by_layer(part, len(layers)) for part in (found.own, found.shared)
        )
        arrays = {INTERCEPTS: found.intercepts + found.common_intercept, SLOPES: found.slopes}
        if sizes is not None:
            arrays[SHARPNESS] = found.sharpness.ravel()
        for number in range(len(targets)):
            of_layers = [
                layer.on_blocks(number, own_weights[depth, number], shared_weights[depth, 0])
                for depth, layer in enumerate(layers)
            ]
            arrays[INTERCEPTS][number] += sum(intercept for _, intercept in of_layers)
            for block, weights in enumerate(zip(*(weights for weights, _ in of_layers), strict=True)):
                arrays[_weights_name(number, block)] = np.stack(weights)
        return cls(statements, arrays), tuning

    def probabilities(self, readings: Readings) -> np.ndarray:
        """Return [texts, labels], or for evidence [texts, 1]."""
        return np.concatenate(list(probabilities(self.logits(readings))), axis=1)

    def logits(self, readings: Readings) -> np.ndarray:
        """Return [regressions, texts, logits]."""
        own = _own_answers(self.statements, readings).astype(float)
        if not self.arrays:
            return own.mean(axis=0)
        logits = np.tensordot(self.arrays[SLOPES], own, 1) + self.arrays[INTERCEPTS]
        for number, blocks in enumerate(_blocks(self.statements, readings)):
            for block, vectors in enumerate(blocks):
                logits[number] += np.tensordot(
                    vectors.astype(float), self.arrays[_weights_name(number, block)], 2
                )
        return logits
