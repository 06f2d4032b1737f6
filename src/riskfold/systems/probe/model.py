"""A linear model on the readers' states: how it is fitted, and how it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from riskfold.core.codebook import ChoiceTask
from riskfold.systems.probe.components import Components
from riskfold.systems.probe.questions import TaskStatements
from riskfold.systems.probe.regression import Problem, Tuning, fit, probabilities, tune
from riskfold.systems.states import States

# For each reader: gives the states of one list of texts beside a statement.
Readings = Sequence[Callable[[str], States]]
INTERCEPTS, SLOPES = "intercepts", "slopes"


def _weights_name(regression: int, reader: int, statement: int) -> str:
    return f"regression {regression}, reader {reader}, statement {statement}"


def _own_answers(statements: TaskStatements, answers: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    return np.stack(list(map(statements.own_answer, answers)))


@dataclass(frozen=True)
class LinearProbe:
    """The weights for one task. With no arrays, it gives the mean of the readers' own answers."""

    statements: TaskStatements
    arrays: Mapping[str, np.ndarray]

    @classmethod
    def fitted(
        cls, statements: TaskStatements, readings: Readings, targets: np.ndarray, users: np.ndarray
    ) -> tuple[Self, Tuning]:
        """Fit it to targets of [regressions, texts, logits]."""
        answers: list[dict[str, np.ndarray]] = [{} for _ in readings]
        # By regression and layer.
        components = []
        for texts in statements.by_regression:
            blocks = []
            for (reader, reading), text in product(enumerate(readings), texts):
                states = reading(text)
                answers[reader][text] = states.answers
                blocks.append(states.vectors)
            layers = range(blocks[0].shape[1])
            components.append([Components([block[:, layer] for block in blocks]) for layer in layers])
        features = [
            np.stack([part.features for part in of_layer]) for of_layer in zip(*components, strict=True)
        ]
        is_ordered = isinstance(statements.task, ChoiceTask) and statements.task.ordered
        problem = Problem(features, _own_answers(statements, answers), targets.astype(np.float32), is_ordered)
        tuning = tune(problem, users)
        found = fit(problem, tuning)

        arrays = {INTERCEPTS: found.intercepts.copy(), SLOPES: found.slopes}
        for number, texts in enumerate(statements.by_regression):
            of_layers = np.zeros((len(features), features[0].shape[-1], targets.shape[-1]), np.float32)
            of_layers[list(tuning.layers)] = np.split(found.weights[number], len(tuning.layers))
            pairs = zip(components[number], of_layers / len(tuning.layers) ** 0.5, strict=True)
            of_blocks, shifts = zip(*(part.on_blocks(weights) for part, weights in pairs), strict=True)
            arrays[INTERCEPTS][number] += sum(shifts)
            places = product(range(len(readings)), range(len(texts)))
            for place, weights in zip(places, zip(*of_blocks, strict=True), strict=True):
                arrays[_weights_name(number, *place)] = np.stack(weights)
        return cls(statements, arrays), tuning

    def probabilities(self, readings: Readings) -> np.ndarray:
        """Return [texts, labels], or for evidence [texts, 1]."""
        answers: list[dict[str, np.ndarray]] = [{} for _ in readings]
        of_states: list[Any] = [0] * len(self.statements.by_regression)
        for number, texts in enumerate(self.statements.by_regression):
            for (reader, reading), (place, text) in product(enumerate(readings), enumerate(texts)):
                states = reading(text)
                answers[reader][text] = states.answers.astype(float)
                if self.arrays:
                    weights = self.arrays[_weights_name(number, reader, place)]
                    of_states[number] += np.tensordot(states.vectors.astype(float), weights, 2)
        own = _own_answers(self.statements, answers)
        if self.arrays:
            total = np.stack(of_states) + self.arrays[INTERCEPTS] + np.tensordot(self.arrays[SLOPES], own, 1)
        else:
            total = own.mean(axis=0)
        return np.concatenate(list(probabilities(total)), axis=1)
