"""The principal components of states, and the way back from weights on those to weights on the states."""

from collections.abc import Sequence

import numpy as np

COMPONENTS = 192
# The components are those of at most so many rows, so that the cost of more rows is linear.
MOST_ROWS = 1000
# This share of the mean variance is added to each number's, so that a constant one is not blown up.
VARIANCE_FLOOR = 0.1

# Arrays of [rows, width] that stand side by side: one for each reader and statement.
Blocks = Sequence[np.ndarray]


def evenly_spaced(count: int, most: int = MOST_ROWS) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, most).astype(int))


class Components:
    """The leading components of standardised blocks, which all weigh the same. They see no label.

    The mean square norm of the features is about 1.
    """

    def __init__(self, blocks: Blocks) -> None:
        parts = [block[evenly_spaced(len(block))].astype(np.float32) for block in blocks]
        self.means = [part.mean(axis=0) for part in parts]
        variances = [part.var(axis=0) for part in parts]
        floored = [variance + VARIANCE_FLOOR * variance.mean() + 1e-8 for variance in variances]
        scale = np.concatenate([(len(blocks) * len(variance) * variance) ** -0.5 for variance in floored])
        rows = (np.concatenate(parts, axis=1) - np.concatenate(self.means)) * scale
        squares, directions = (part[..., -COMPONENTS:] for part in np.linalg.eigh(rows @ rows.T))
        # A component with no variance stays, as zeros, so that every label has as many.
        lengths = np.where(squares > 1e-5 * squares[-1] + 1e-8, squares, np.inf) ** 0.5
        ends = np.cumsum([block.shape[1] for block in blocks])[:-1]
        self._axes = np.split(scale[:, None] * (rows.T @ (directions / lengths)), ends)

    def features(self, centred: Blocks) -> np.ndarray:
        """Return [rows, components]."""
        return np.sum([block @ axes for block, axes in zip(centred, self._axes, strict=True)], axis=0)

    def on_blocks(self, weights: np.ndarray) -> list[np.ndarray]:
        """Turn weights of [components, logits] into each centred block's [width, logits]."""
        return [axes @ weights for axes in self._axes]

    def centred(self, blocks: Blocks) -> list[np.ndarray]:
        return [block - mean for block, mean in zip(blocks, self.means, strict=True)]
