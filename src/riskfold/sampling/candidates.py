"""The posts of a file that a round chooses among, in a random order that every round shares."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from operator import or_

import pandas as pd

from riskfold.core.digests import TRAINING
from riskfold.core.errors import Refusal
from riskfold.core.storage import digest
from riskfold.data.corpus.batches import first_filled, read_batches, user_columns
from riskfold.data.corpus.matching import identities, text_key_digest
from riskfold.data.corpus.rows import further_role
from riskfold.data.splits.copies import copy_groups
from riskfold.data.splits.kept_apart import may_belong_to
from riskfold.data.tools.reddit import is_placeholder
from riskfold.plan.plan import Plan
from riskfold.predict.final_system import with_study_columns
from riskfold.sampling.request import Request, distinct_id
from riskfold.study.config import Study

BATCH_POSTS = 20_000
# By default a model reads at most this many posts, or so many for each one that is drawn.
CANDIDATES, CANDIDATES_PER_POST = 5000, 10


@dataclass(frozen=True)
class Candidates:
    """The first posts of a file in its random order, without those that the study has labels for."""

    # By the id that the sample will give them: `post`, `user`, `text`, `place` and any further columns.
    posts: pd.DataFrame
    # Which of the watched texts the whole file has.
    watched: set[str]
    notes: list[str]


def place_of(seed: int, row_id: str, text: str) -> str:
    """Return a key that sorts posts at random, whatever else their file holds."""
    return digest([seed, row_id, text])


def labelled_posts(plan: Plan) -> pd.Series:
    """Return the texts of all posts that the study has labels for, by their ids."""
    splits = {plan.data.stored(split): split for split in (TRAINING, "heldout", *plan.data.tests)}
    return pd.concat([plan.stored_posts(split)["post"] for split in splits.values()])


def read_candidates(plan: Plan, request: Request, watched: Collection[str]) -> Candidates:
    """Read the file in batches, and keep only its first posts. `watched` are digests of texts to look for."""
    codebook = with_study_columns(plan.codebook, plan.study).read_as(request.reading, "reading")
    users, further = user_columns(codebook, request.columns), plan.study.further_columns
    known = labelled_posts(plan)
    wanted = request.candidates or max(CANDIDATES, CANDIDATES_PER_POST * request.count)
    first, seen, count, unusable, apart = None, set[str](), 0, 0, 0
    for rows in read_batches(
        request.file, codebook, request.columns, BATCH_POSTS, [*users, *further], drop_bad_rows=True
    ):
        posts = rows.frame[["post", *map(further_role, further)]].assign(user=first_filled(rows, users))
        posts = posts[~posts["post"].map(is_placeholder)]
        unusable += len(rows.dropped) + len(rows.frame) - len(posts)
        is_apart = _is_kept_apart(posts, plan.study)
        posts, apart = posts[~is_apart].copy(), apart + int(is_apart.sum())
        posts["text"] = list(map(text_key_digest, posts["post"]))
        posts["place"] = [place_of(request.seed, *identity) for identity in posts["text"].items()]
        first = pd.concat([first, posts]).sort_values("place").head(wanted + len(known))
        seen.update(filter(watched.__contains__, posts["text"]))
        count += len(posts)
    assert first is not None
    if "user" in request.columns and not first["user"].any():
        raise Refusal(f"--column: {request.file} has no column {request.columns['user']!r} with users in it.")
    posts = _unlabelled(first, known)
    notes = [f"{unusable} row(s) are empty, removed or unreadable, and were skipped."] * bool(unusable)
    if apart:
        notes.append(
            f"{apart} post(s) fall in a validation or test part, or lack its date, and were skipped."
        )
    if skipped := len(first) - len(posts):
        notes.append(f"{skipped} post(s) are labelled already or are copies, and were skipped.")
    if posts.empty:
        raise Refusal(" ".join([f"{request.file} has no post left to annotate.", *notes]))
    posts = posts.head(wanted)
    if count - skipped > wanted:
        notes.append(
            f"The model read {len(posts)} random posts of the file's {count}. --candidates sets how many."
        )
    blank = [column for column in ("user", *map(further_role, further)) if not posts[column].any()]
    return Candidates(posts.drop(columns=blank), seen, notes)


def _is_kept_apart(posts: pd.DataFrame, study: Study) -> pd.Series:
    parts = (may_belong_to(posts, key, part) for key, part in study.evaluation_sets.items() if part.column)
    return reduce(or_, parts, pd.Series(False, posts.index))


def _unlabelled(posts: pd.DataFrame, known: pd.Series) -> pd.DataFrame:
    """Drop the labelled posts and their copies, and all but the first of any other copies."""
    labelled = set(identities(known).itertuples(index=False, name=None))
    own_ids = [
        distinct_id(row_id, text) if row_id in known.index and (row_id, text) not in labelled else row_id
        for row_id, text in posts["text"].items()
    ]
    posts = posts.set_axis(pd.Index(own_ids, name="row_id"))
    groups = copy_groups(pd.concat([known, posts["post"]], ignore_index=True))
    copies = groups.index[groups.duplicated()] - len(known)
    # A stock phrase has no copies, and is known by its id.
    return posts[~pd.RangeIndex(len(posts)).isin(copies) & ~posts.index.isin(known.index)]
