"""The principal components of states, and the way back from weights on those to weights on the states."""

from collections.abc import Sequence

import numpy as np

COMPONENTS = 192
# The components are those of at most so many rows, so that the cost of more rows is linear.
MOST_ROWS = 1000
# This share of the mean variance is added to each number's, so that a constant one is not blown up.
VARIANCE_FLOOR = 0.1


class Components:
    """The leading components of several standardised blocks of [rows, width], which all weigh the same.

    Their mean square norm is about 1. It sees no label.
    """

    def __init__(self, blocks: Sequence[np.ndarray]) -> None:
        count = len(blocks[0])
        sample = np.unique(np.linspace(0, count - 1, MOST_ROWS).astype(int))
        parts = [block[sample].astype(np.float32) for block in blocks]
        variances = [part.var(axis=0) for part in parts]
        floored = [variance + VARIANCE_FLOOR * variance.mean() + 1e-8 for variance in variances]
        scale = np.concatenate([(len(blocks) * len(variance) * variance) ** -0.5 for variance in floored])
        rows = np.concatenate(parts, axis=1)
        self._mean = rows.mean(axis=0)
        rows = (rows - self._mean) * scale
        squares, directions = (part[..., -COMPONENTS:] for part in np.linalg.eigh(rows @ rows.T))
        # A component with no variance stays, as zeros, so that every label has as many.
        lengths = np.where(squares > 1e-5 * squares[-1] + 1e-8, squares, np.inf) ** 0.5
        self._axes = scale[:, None] * (rows.T @ (directions / lengths))
        self._ends = np.cumsum([block.shape[1] for block in blocks])[:-1]
        pairs = zip(blocks, np.split(self._axes, self._ends), strict=True)
        # [rows, components]
        self.features = (
            sum(block.astype(np.float32) @ axes for block, axes in pairs) - self._mean @ self._axes
        )

    def on_blocks(self, weights: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Turn weights of [components, logits] into each block's [width, logits], and an intercept."""
        whole = self._axes @ weights
        return np.split(whole, self._ends), -self._mean @ whole
