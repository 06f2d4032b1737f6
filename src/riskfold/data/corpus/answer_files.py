"""Reading another system's answers from a file, and pairing them with a study's posts."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.sources import AnswerFiles
from riskfold.data.cells.record import Leniency, pairing_key
from riskfold.data.cells.table_checks import summary_rows
from riskfold.data.columns import column_spellings
from riskfold.data.corpus.placing import placed_answers, require_posts, without_unplaced_gold
from riskfold.data.corpus.rows import Rows, read_rows
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.files.grid import Sheet, Spellings
from riskfold.data.tools.exports import read_table

# No system agrees with gold labels this often; a copy of them does, even after a few corrections.
LIKE_GOLD = 0.95


def _read_sheet(
    path: Path, codebook: Codebook, tasks: Sequence[str], entry: AnswerFiles
) -> tuple[Sheet, Spellings]:
    """Return the file's sheet without the totals at its foot, and the columns to look for in it."""
    spellings = column_spellings(codebook, ["row_id", "post", *tasks], entry.columns)
    sheet = read_table(path, spellings, codebook, needs_post=False)
    kept = len(sheet.rows) - len(summary_rows(sheet))
    return sheet.keeping([index < kept for index in range(len(sheet.rows))]), spellings


def read_answer_file(
    path: Path, codebook: Codebook, tasks: Sequence[str], entry: AnswerFiles, posts: Rows | None = None
) -> Rows:
    """Read a system's answers. Evidence is read against the file's own posts, or else against `posts`."""
    leniency = Leniency(allow_missing=True, blank=entry.blank, posts=posts.texts if posts else {})
    sheet, spellings = _read_sheet(path, codebook, tasks, entry)
    return read_rows(sheet, spellings, [*tasks, *entry.columns], codebook, leniency)


def refuse_gold(path: Path, paired: pd.DataFrame, posts: Rows, named: Collection[str]) -> None:
    """Refuse answers that are the gold labels, which such files often hold under the default name."""
    problems = []
    for task in paired.columns.difference(list(named)):
        both = pd.concat({"given": paired[task], "gold": posts.frame[task]}, axis=1).dropna().map(repr)
        if (both["given"] == both["gold"]).mean() >= LIKE_GOLD:
            problems.append(f"columns.{task}: name the column of the answers, even if it is this one")
    refuse_if_any(f"the column that was found in {path} looks like the gold labels", problems)


def read_own_labels(
    path: Path, codebook: Codebook, tasks: Sequence[str], entry: AnswerFiles, posts: Rows
) -> pd.DataFrame:
    """Read the gold labels and numbered users of the same rows that `read_answer_file` reads."""
    roles = ["row_id", "post", "user", *entry.own_labels]
    spellings = column_spellings(codebook, roles, entry.columns | entry.own_labels)
    sheet, _ = _read_sheet(path, codebook, tasks, entry)
    leniency = Leniency(posts=posts.texts, helpful=["user"])
    rows = read_rows(sheet, spellings, entry.own_labels, codebook, leniency)
    require_posts(path, rows, codebook, posts.texts)
    frame = without_unplaced_gold(rows).frame
    users = pd.factorize(frame["user"])[0] if "user" in frame else np.full(len(frame), -1)
    # A post with no user counts as one of its own.
    return frame[list(entry.own_labels)].assign(
        user=np.where(users < 0, len(frame) + np.arange(len(frame)), users)
    )


def pair_with_posts(path: Path, answers: Rows, posts: Rows) -> pd.DataFrame:
    """Return the answers under the posts' ids. They pair by id or else by text, never by position."""
    frame, texts = answers.frame, posts.frame["post"].map(pairing_key)
    if answers.has_ids and (posts.has_ids or "post" not in frame):
        if not posts.has_ids:
            raise Refusal(
                f"{path} has ids but no posts, and the study's posts have no ids. Add either column."
            )
        paired = frame.loc[texts.index.intersection(frame.index)]
        if "post" in frame:
            differing = paired.index[paired["post"].map(pairing_key) != texts[paired.index]]
            problems = [
                f"the id {row_id[:MAX_QUOTED_CHARS]!r} has another post there" for row_id in differing
            ]
            refuse_if_any(
                f"{path} does not hold the study's posts (without its post column, ids decide)", problems
            )
    elif "post" in frame:
        paired = _pair_by_text(path, frame, texts)
    else:
        raise Refusal(f"{path} has neither a row_id nor a post column, so its answers belong to no post.")
    if paired.empty:
        raise Refusal(f"{path} answers none of the study's posts: no id or text is shared.")
    if answers.has_ids and posts.has_ids:
        _refuse_other_ids(path, frame, texts.drop(paired.index), posts)
    paired = placed_answers(paired, posts.frame["post"])
    return paired.drop(columns="post", errors="ignore").rename_axis("row_id").sort_index()


def _refuse_other_ids(path: Path, frame: pd.DataFrame, unanswered: pd.Series, posts: Rows) -> None:
    """Refuse ids that are left over on both sides: they were probably shifted, or lost leading zeros."""
    # `numbers` also has the rows that were dropped or not sampled.
    strays = frame[~frame.index.isin([*posts.numbers, *posts.frame.index])]
    if "post" in frame:
        strays = strays[strays["post"].map(pairing_key).isin(unanswered)]
    if len(strays) and len(unanswered):
        stray, lacking = (left.index[0][:MAX_QUOTED_CHARS] for left in (strays, unanswered))
        raise Refusal(
            f"{path} has {len(strays)} id(s) that no post has, such as {stray!r}, "
            f"and lacks {len(unanswered)}, such as {lacking!r}. "
            "Give it the study's ids. If its further rows are other posts, remove them or add a post column."
        )


def _pair_by_text(path: Path, frame: pd.DataFrame, texts: pd.Series) -> pd.DataFrame:
    frame = frame.assign(post=frame["post"].map(pairing_key))
    frame = frame[frame["post"].isin(texts)]
    distinct = frame[~frame.map(repr).duplicated()]
    twins = distinct[distinct["post"].duplicated(keep=False)].groupby("post").groups.values()
    refuse_if_any(
        f"{path} gives one post different answers. Give both files a row_id column",
        [f"its posts {' and '.join(ids[:2])} have the same text" for ids in twins],
    )
    known = texts[texts.isin(distinct["post"])]
    return distinct.set_index("post").loc[known].set_axis(known.index)
