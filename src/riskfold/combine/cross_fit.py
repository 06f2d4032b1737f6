"""Cross-fitting: each fold is answered by a rule, combiner or calibrator that was fitted to the others."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import pandas as pd

from riskfold.core.predictions import is_among


class Fittable(ABC):
    """A step that is fitted to prediction tables and their labels, and then applied to other tables.

    Fitting returns a copy, whose attribute `fitted` holds all that `learn` found.
    """

    # False if `fit` changes nothing.
    learns: ClassVar[bool] = False

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        """Return what it learns from held-out predictions and their labels, as plain JSON values.

        `gold` is indexed by row id, and is None where a post is not annotated.
        """
        return {}

    @abstractmethod
    def apply(self, table: pd.DataFrame) -> Any: ...

    def fit(self, table: pd.DataFrame, gold: pd.Series) -> Self:
        return self.with_fitted(self.learn(table, gold))

    def with_fitted(self, fitted: Mapping[str, Any]) -> Self:
        return self._copy_with(fitted=dict(fitted))

    def _copy_with(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed


Method = TypeVar("Method", bound=Fittable)


@dataclass(frozen=True)
class CrossFitted(Generic[Method]):
    """A method's out-of-fold output, and the fitted method of each fold."""

    output: Any
    per_fold: list[Method]


def fit_per_fold(
    method: Method, heldout: pd.DataFrame, gold: pd.Series
) -> Iterator[tuple[Method, pd.DataFrame, pd.DataFrame, pd.Series]]:
    """Yield for each fold: the method fitted without it, its rows, and the other folds' rows and labels."""
    for fold, fold_rows in heldout.groupby("fold"):
        training = heldout[heldout["fold"] != fold]
        training_gold = gold[is_among(gold.index, training["row_id"])]
        yield method.fit(training, training_gold), fold_rows, training, training_gold


def cross_fit(method: Method, heldout: pd.DataFrame, gold: pd.Series) -> CrossFitted[Method]:
    """Answer each fold of a held-out table by the method as fitted to the other folds."""
    if not method.learns:
        return CrossFitted(method.apply(heldout), [])
    outputs, per_fold = [], []
    for fitted, fold_rows, _, _ in fit_per_fold(method, heldout, gold):
        outputs.append(fitted.apply(fold_rows))
        per_fold.append(fitted)
    return CrossFitted(pd.concat(outputs), per_fold)


def inner_fit(method: Fittable, heldout: pd.DataFrame, gold: pd.Series) -> Any:
    """Return the output of `cross_fit` within the training folds. A single fold is fitted to itself."""
    if heldout["fold"].nunique() == 1:
        return method.fit(heldout, gold).apply(heldout)
    return cross_fit(method, heldout, gold).output
