"""The tables that a run freezes for its jobs, and the digests by which those know them."""

from pathlib import Path

import pandas as pd

from riskfold.core.evidence import split_spans
from riskfold.core.storage import digest
from riskfold.core.timelines import timelines_of
from riskfold.store.folder import ResultsFolder
from riskfold.store.migrations.migrate import was_upgraded


class FrozenTables:
    """Collects what `Prepared.store` will write."""

    def __init__(self, folder: ResultsFolder) -> None:
        self.folder, self.was_upgraded = folder, was_upgraded(folder)
        self.tables: list[tuple[Path, pd.DataFrame, str]] = []

    def add(self, frame: pd.DataFrame) -> str:
        """Add a table, and return the digest under which it is stored."""
        made_from = content_digest(frame)
        self.tables.append((self.folder.posts(made_from), frame, made_from))
        return made_from

    def frame(self, made_from: str) -> pd.DataFrame:
        return next(frame for _, frame, stored_as in self.tables if stored_as == made_from)


def content_digest(frame: pd.DataFrame) -> str:
    return digest(split_spans(frame).reset_index().to_dict("list"))


def sorted_texts_digest(posts: pd.DataFrame) -> str:
    return content_digest(posts[["post"]].sort_index())


def users_digest(users: pd.Series) -> str:
    """Return a digest of which posts belong together, whatever the order of the users' names."""
    by_id = users.sort_index()
    return content_digest(pd.DataFrame({"user": pd.factorize(by_id)[0]}, index=by_id.index))


def timelines_digest(posts: pd.DataFrame) -> str:
    return digest(timelines_of(posts))


def held_out_digest(folds: pd.Series, fold: int) -> str:
    """Return a digest of which posts a fold holds out."""
    return content_digest((folds == fold).rename("fold").sort_index().to_frame())
