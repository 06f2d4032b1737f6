"""The folds that a results folder holds, twice. Once a label is corrected, they cannot be drawn again."""

import pandas as pd

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job


def fold_job(folder: ResultsFolder, fold: int, rows: str) -> Job:
    """Return the job of a fold's file. `rows` is the digest of which posts it holds out."""
    return Job({"rows": rows}, folder.fold(fold))


def stored_folds(folder: ResultsFolder, made_from: str, groups: pd.Series) -> pd.Series | None:
    """Read each post's fold from the first sound copy. `groups` says which posts belong together."""
    for path in (folder.fold_table, folder.drawn_folds(made_from)):
        try:
            folds = storage.read_table(path, made_from).set_index("row_id")["fold"]
        except Refusal:
            continue
        # The copies of 0.1 have no checksum.
        if sorted(folds.index) == sorted(groups.index) and (folds.groupby(groups).nunique() == 1).all():
            return folds
    return None


def require_same_draw(folder: ResultsFolder, made_from: str, rows: list[str]) -> None:
    """Refuse to replace a damaged draw, unless the new `rows` are those of the folds' own files."""
    path = folder.drawn_folds(made_from)
    same = (fold_job(folder, fold, of_fold).is_done() for fold, of_fold in enumerate(rows))
    if path.exists() and not any(same):
        raise Refusal(
            f"{path} is damaged, and these folds cannot be drawn again. Put a copy of it back. "
            "Or delete it, which draws new folds and trains everything again."
        )
