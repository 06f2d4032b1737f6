"""This module tests whether new posts differ from the labelled ones by more than label shift.

Under such a label shift alone, the new posts are a mixture of the labelled posts of each label, in the
corrected shares. That predicts the share of new posts with any covariate. Each prediction gets a z-test, with
users as clusters: a test of overidentifying restrictions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

# The chance of finding a shift where there is none, for all covariates together (Bonferroni).
LEVEL = 0.05


@dataclass(frozen=True)
class Gaps:
    """Each covariate's observed minus predicted share of some posts, and its standard error."""

    values: np.ndarray
    errors: np.ndarray

    @property
    def _z(self) -> np.ndarray:
        return np.abs(self.values) / self.errors

    @property
    def is_shifted(self) -> bool:
        return bool(self._z.max() > -ndtri(LEVEL / 2 / len(self.values)))

    def may_share(self, whole: "Gaps") -> bool:
        """Return whether the whole corpus has a shift, from which these posts are not shown to be free.

        A small month would otherwise pass only because it has too few posts to show the shift.
        """
        clearest = whole._z.argmax()
        smaller_by = np.sign(whole.values[clearest]) * (whole.values - self.values)[clearest]
        return whole.is_shifted and bool(smaller_by < -ndtri(LEVEL) * self.errors[clearest])


class ShiftTest:
    """The labelled posts' covariates, for labels that exclude each other."""

    def __init__(self, confusion: np.ndarray, covariates: np.ndarray) -> None:
        """Take counts of posts, as [users, answers, gold labels] and [users, gold labels, covariates]."""
        self._posts, self._shares = confusion.sum(), covariates.sum(axis=(0, 1)) / confusion.sum()
        self._unmixing = np.linalg.pinv(confusion.sum(axis=0))
        # [answers, covariates]: the correction and the mixing in one step.
        self._predictions = self._unmixing.T @ covariates.sum(axis=0)
        self._residuals = covariates - np.einsum("uag,ac->ugc", confusion, self._predictions)

    def gaps(self, answers: np.ndarray, covariates: np.ndarray) -> Gaps:
        """Compare new posts with the prediction, given counts as [users, answers] and [users, covariates]."""
        posts = answers.sum()
        residuals = (covariates - answers @ self._predictions) / posts
        gaps = residuals.sum(axis=0)
        of_new = residuals - answers.sum(axis=1, keepdims=True) / posts * gaps
        label_weights = self._unmixing @ answers.sum(axis=0) / posts
        of_labelled = np.einsum("ugc,g->uc", self._residuals, label_weights)
        variances = (of_new**2).sum(axis=0) + (of_labelled**2).sum(axis=0)
        # A covariate that few posts have can show no variance by chance. So it has at least that of two
        # binomial shares with half a post added, times the design effect of a typical covariate.
        pooled = (covariates.sum(axis=0) + self._shares * self._posts + 0.5) / (posts + self._posts + 1)
        binomial = pooled * (1 - pooled) * (1 / posts + 1 / self._posts)
        least = binomial * max(1, np.median(variances / binomial))
        return Gaps(gaps, np.sqrt(np.maximum(variances, least)))
