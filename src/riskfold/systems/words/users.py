"""TF-IDF for a task of users: each post gets logits of its own, and those are pooled."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.tally import label_matrix, one_hot
from riskfold.core.timelines import annotated_timelines
from riskfold.systems.pooling import PooledLinear, Users, fit_best, fit_pooled

# Only the terms that tell most of the labels get a weight.
MOST_TERMS = 20_000


def fit_to_users(
    features: Any, posts: pd.DataFrame, name: str, task: LabelledTask, inverse_penalty: float
) -> PooledLinear:
    """Fit a task's model to the features of these posts."""
    timelines = annotated_timelines(posts, name)
    rows = posts.index.get_indexer([row_id for timeline in timelines for row_id in timeline])
    targets = label_matrix(task, posts.loc[[timeline[-1] for timeline in timelines], name]).astype(float)
    sizes = np.array(list(map(len, timelines)))
    users = Users(features[rows], sizes, targets, isinstance(task, ChoiceTask), is_balanced=True)
    return fit_best(users, _fit, [inverse_penalty])


def _fit(users: Users, inverse_penalty: float, sharpness: float) -> PooledLinear:
    """Scale each term by how well it tells the labels. Or one post in fifty would drown among the others."""
    from scipy.sparse import diags_array

    scale = np.sqrt(_chi_squared(users))
    kept = np.sort(np.argsort(-scale, kind="stable")[:MOST_TERMS])
    scaled = users.features[:, kept] @ diags_array(scale[kept])
    # A post's mean square norm is then 1, so that the penalty keeps its meaning.
    norm = np.sqrt(scaled.power(2).sum() / scaled.shape[0]) or 1
    model = fit_pooled(replace(users, features=scaled / norm), inverse_penalty, sharpness)
    weights = np.zeros((len(scale), users.targets.shape[1]))
    weights[kept] = model.weights * scale[kept, None] / norm
    return model._replace(weights=weights)


def _chi_squared(users: Users) -> np.ndarray:
    """Return for each term how far its writers' labels are from chance. Rare terms are shrunk."""
    writers = one_hot(np.repeat(np.arange(len(users.sizes)), users.sizes), len(users.sizes))
    has_written = (writers.T @ users.features > 0).astype(float)
    of_terms, of_users = (np.asarray(has_written.sum(axis=axis)).ravel() for axis in (0, 1))
    chi_squared = np.zeros(len(of_terms))
    # A checklist's label can also show in the words that its users do not write.
    for has_label in users.targets.T if users.is_choice else [*users.targets.T, *(1 - users.targets.T)]:
        expected = of_terms * (of_users @ has_label) / max(of_users.sum(), 1)
        chi_squared += (has_written.T @ has_label - expected) ** 2 / (expected + 1)
    return chi_squared
