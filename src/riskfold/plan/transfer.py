"""The unlabelled posts on which teachers teach their students."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.data.corpus.read import read_posts
from riskfold.data.corpus.rows import Rows
from riskfold.data.splits.leaks import shared_rows
from riskfold.data.tools.reddit import is_placeholder
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


def read_transfer(
    study: Study, codebook: Codebook, lineup: Lineup, others: Iterable[Rows]
) -> tuple[pd.DataFrame, list[str]]:
    """Read the transfer posts, with notes for the tables. `others` are the study's other posts.

    A post is left out if one of `others` has its text or its user. A student would learn its teacher's answer
    by heart, and then be scored as if it were the teacher.
    """
    path, drops = Path(str(study.transfer)).expanduser(), study.data.bad_rows == "drop"
    rows = read_posts(path, codebook, [], study.data.columns, drop_bad_rows=drops)
    removed = set(rows.frame.index[rows.frame["post"].map(is_placeholder)])
    shared = {row_id for other in others for row_id in shared_rows(rows, other)} - removed
    posts = rows.frame[["post", "user"]].drop(index=list(shared | removed)).sort_index()
    if posts.empty:
        raise Refusal(
            f"transfer: each post of {path} has the text or the user of one of the study's other posts. "
            "Give posts by other writers."
        )
    pairs = ", ".join(f"{name} from {lineup.systems[name].entry.teacher}" for name in lineup.students)
    note = (
        f"Each student model was also trained on its teacher's predictions for {len(posts)} unlabelled posts "
        f"({pairs}). No teacher was trained on the labels on which its student was scored."
    )
    if shared:
        note += (
            f" {len(shared)} more unlabelled post(s) were left out, as they share a text or user with ours."
        )
    if removed:
        note += f" {len(removed)} that only say [removed] or the like were left out."
    if not rows.has_users:
        note += (
            " That file has no user column, so each post counts as a user, also for min_users, and the "
            "student may have read other posts by the users that it is scored on."
        )
    if rows.dropped:
        note += f" {len(rows.dropped)} bad row(s) of that file were dropped."
    return posts, [note]
