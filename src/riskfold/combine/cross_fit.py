"""Out-of-fold use of anything that is fitted to labels: a decision rule, or a combiner."""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import pandas as pd


class Fittable(Protocol):
    """Something that reads prediction tables, after it has been fitted to some with their labels."""

    # False if `fit` changes nothing.
    learns: ClassVar[bool]

    def fit(self, table: pd.DataFrame, gold: pd.Series) -> Self: ...

    def apply(self, table: pd.DataFrame) -> Any: ...


Method = TypeVar("Method", bound=Fittable)


@dataclass(frozen=True)
class CrossFitted(Generic[Method]):
    """What a method gives out of fold, and what was fitted for each fold."""

    output: Any
    per_fold: list[Method]


def cross_fit(method: Method, heldout: pd.DataFrame, gold: pd.Series) -> CrossFitted[Method]:
    """Answers each fold of a held-out table by the method as fitted to the other folds.

    `gold` is indexed by row id. A fold's labels never reach what is fitted for it.
    """
    if not method.learns:
        return CrossFitted(method.apply(heldout), [])
    outputs, per_fold = [], []
    for fold, rows in heldout.groupby("fold"):
        others = heldout[heldout["fold"] != fold]
        fitted = method.fit(others, gold[gold.index.isin(others["row_id"])])
        outputs.append(fitted.apply(rows))
        per_fold.append(fitted)
    return CrossFitted(pd.concat(outputs), per_fold)


def inner_fit(method: Fittable, heldout: pd.DataFrame, gold: pd.Series) -> Any:
    """The output of `cross_fit` within the other folds. If there is only one, it is fitted to that one."""
    if heldout["fold"].nunique() == 1:
        return method.fit(heldout, gold).apply(heldout)
    return cross_fit(method, heldout, gold).output
