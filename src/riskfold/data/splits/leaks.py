"""Finding posts and users that stand on both sides of a split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from riskfold.core.phrases import text_key
from riskfold.core.timelines import PLACE
from riskfold.data.cells.record import user_key
from riskfold.data.corpus.rows import Rows
from riskfold.data.faults import DataFinding
from riskfold.data.splits.copies import copies_across_folds, copies_of, copy_groups


def repeated_posts(posts: pd.DataFrame, texts: pd.Series, tasks: Iterable[str]) -> Iterator[DataFinding]:
    """Yield findings on copies, and on equal texts with different labels. `texts` are `text_key`s."""
    groups = copy_groups(posts["post"])
    if len(groups):
        of_others = posts["user"].loc[groups.index].groupby(groups).transform("nunique") > 1
        sentence = (
            f"{len(groups)} post(s) have a copy or a near-copy, {of_others.sum()} of them under another user"
        )
        if "fold" in posts:
            sentence += f" and {len(copies_across_folds(posts))} in another fold"
        yield DataFinding(sentence, list(groups.index))

    texts = texts[texts.duplicated(keep=False)]
    copies = posts.loc[texts.index]

    def differing(values: pd.Series) -> pd.Series:
        return texts[values.groupby(texts).transform("nunique") > 1]

    for task in tasks:
        if len(conflicts := differing(copies[task].map(_answer_key, na_action="ignore"))):
            sentence = f"{task}: {conflicts.nunique()} repeated text(s) have different labels"
            yield DataFinding(sentence, list(conflicts.index))


def _answer_key(answer: Any) -> str:
    return repr(sorted(set(map(text_key, answer)))) if isinstance(answer, list) else answer


def _user_keys(rows: Rows) -> dict[str, str]:
    """Return the spelling key of each used row's user, by row id."""
    keys = {name: user_key(name) for name in set(rows.user_names.values())}
    return {row_id: keys[rows.user_names[row_id]] for row_id in rows.frame.index if row_id in rows.user_names}


def missing_user_notes(rows: Rows) -> list[str]:
    """Return the warning for every table, if the folds cannot keep each writer's posts together."""
    risk = "so one writer's posts can be in both training and evaluation, which inflates the scores."
    if not rows.has_users:
        return [f"The labelled posts have no user column, {risk}"]
    # Where cells list the posts, each row is a user even with no name.
    if PLACE in rows.frame and not rows.user_names:
        return []
    if nameless := sum(row_id not in rows.user_names for row_id in rows.frame.index):
        return [f"{nameless} of {len(rows.frame)} labelled posts have no user, {risk}"]
    return []


def user_spellings(rows: Rows) -> Iterator[DataFinding]:
    first_rows: dict[str, dict[str, str]] = defaultdict(dict)
    for row_id, key in _user_keys(rows).items():
        first_rows[key].setdefault(rows.user_names[row_id], row_id)
    if twins := [list(spellings.values()) for spellings in first_rows.values() if len(spellings) > 1]:
        yield DataFinding(
            f"{len(twins)} user name(s) have several spellings, such as in another letter case, "
            "and each name counts as one user",
            [row_id for row_ids in twins for row_id in row_ids],
        )


def shared_rows(rows: Rows, other: Rows) -> list[str]:
    """Return the ids of those `rows` whose user, text or near-copy `other` has too."""
    users, texts = set(_user_keys(other).values()), set(map(text_key, other.frame["post"]))
    user_of, copies = _user_keys(rows), set(copies_of([other.frame], rows.frame))
    return [
        row_id
        for row_id, post in rows.frame["post"].items()
        if user_of.get(row_id) in users or text_key(post) in texts or row_id in copies
    ]


def shared_users(rows: Rows, name: str, other: Rows, part: str = "labelled") -> Iterator[DataFinding]:
    """Yield a finding if users are in both `rows`, the `part` file, and `other`, the `name` file."""
    ours, theirs = _user_keys(rows), set(_user_keys(other).values())
    if shared := {row_id: user for row_id, user in ours.items() if user in theirs}:
        sentence = f"{len(set(shared.values()))} user(s) are in both the {part} and the {name} file"
        yield DataFinding(sentence, list(shared))


def shared_with(rows: Rows, name: str, other: Rows) -> Iterator[DataFinding]:
    """Yield findings on the users and posts that the labelled `rows` share with the `name` file."""
    yield from shared_users(rows, name, other)
    if len(copies := copies_of([other.frame], rows.frame)):
        yield DataFinding(f"{len(copies)} labelled post(s) have a copy in the {name} file", list(copies))
