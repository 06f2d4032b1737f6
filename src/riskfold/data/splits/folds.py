"""Assigning labelled posts to cross-validation folds."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import Codebook, spelling_key
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.limits import MAX_FOLDS, over_limit
from riskfold.core.reading import Reading
from riskfold.core.storage import digest
from riskfold.core.timelines import PLACE
from riskfold.data.corpus.rows import read_rows
from riskfold.data.files.fields import with_fields
from riskfold.data.files.sheets import only_sheet, read_sheets
from riskfold.data.settings import Folds
from riskfold.data.splits.copies import copy_groups

# Users who share copies are joined up to this share of an even fold, so that the folds can stay even.
LARGEST_GROUP = 0.5
# Folds are very uneven if the largest has more than this many times the posts of the smallest.
MAX_FOLD_RATIO = 4


def fold_groups(posts: pd.DataFrame, count: int) -> pd.Series:
    """Return a group number for each post. A group holds whole users, and copies if folds stay even."""
    users, copies = posts["user"], copy_groups(posts["post"])
    sizes, limit = users.value_counts().to_dict(), LARGEST_GROUP * len(posts) / count
    # Each user's group, known by its lowest user, and each group's users.
    group_of, members = {user: user for user in sizes}, {user: [user] for user in sizes}
    sharing = Counter(users.loc[copies.index].groupby(copies).agg(lambda names: tuple(sorted(set(names)))))
    # Users who share the most posts are joined first.
    for writers in sorted(sharing, key=lambda writers: (-sharing[writers], writers)):
        first, *others = sorted({group_of[user] for user in writers})
        if (size := sum(sizes[group] for group in (first, *others))) <= limit:
            sizes[first] = size
            for user in [user for group in others for user in members.pop(group)]:
                group_of[user] = first
                members[first].append(user)
    return users.map(group_of)


def is_very_uneven(folds: pd.Series) -> bool:
    sizes = folds.value_counts()
    return bool(sizes.max() > MAX_FOLD_RATIO * sizes.min())


def make_folds(
    posts: pd.DataFrame, settings: Folds, stratify: str | None, source: str = "the data"
) -> pd.Series:
    """Draw folds that keep each user whole and balance the labels of the task `stratify`."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import, and rarely needed

    posts = posts.sort_index()
    groups = fold_groups(posts, settings.count)
    if (users := posts["user"].nunique()) < settings.count:
        raise Refusal(
            f"folds.count: {settings.count} folds need as many users, and {source} has {users}. "
            "Use fewer folds, or check the user column."
        )
    # Posts that were not annotated are spread over the folds like one more label.
    strata = posts[stratify].fillna("") if stratify else pd.Series("", index=posts.index)
    if strata.value_counts().max() < settings.count:
        raise Refusal(f"folds.count: no label of {stratify} has a post for each of {settings.count} folds.")
    folds = pd.Series(-1, index=posts.index, name="fold")
    splitter = StratifiedGroupKFold(settings.count, shuffle=True, random_state=settings.seed)
    with warnings.catch_warnings():
        # The audit names the labels that a fold lacks.
        warnings.filterwarnings("ignore", message="The least populated class")
        for fold, (_, heldout) in enumerate(splitter.split(posts, strata, groups)):
            folds.iloc[heldout] = fold
    if folds.nunique() < settings.count:
        raise Refusal("folds: a fold came out empty. Use fewer folds, or another folds.seed.")
    if is_very_uneven(folds):
        raise Refusal(
            f"folds: they would be very uneven, with {', '.join(map(str, folds.value_counts()))} posts. "
            f"One user has {posts['user'].value_counts().max()} of the {len(posts)} posts. Check the user "
            "column, use fewer folds or fewer of that user's posts, or give your own folds as folds.table."
        )
    return folds


def read_folds(
    path: Path, posts: pd.DataFrame, settings: Folds, codebook: Codebook, id_column: str
) -> pd.Series:
    """Read a user's own table of `row_id` and `fold`. It may list more posts than the study uses."""
    spellings = {"row_id": ["row_id", id_column], "fold": ["fold"]}
    sheet = only_sheet(read_sheets(path, spellings, Reading()))
    if not sheet.named(["row_id"]):
        sheet = with_fields(sheet, [id_column])
    given = read_rows(sheet, spellings, spellings, codebook).frame["fold"].map(spelling_key)
    if PLACE in posts:
        # One post will do for a user, as the posts that a cell lists have no row in the user's files.
        given = given.combine_first(
            given.reindex(posts.index).groupby(posts["user"]).transform("first").dropna()
        )
    heading = f"folds.table: {path} does not fit the labelled posts"
    problems = [f"the post {row_id!r} has no fold" for row_id in posts.index.difference(given.index)]
    problems += [
        f"the fold of {row_id!r} is not a whole number"
        for row_id, fold in given.items()
        if not re.fullmatch(r"[0-9]{1,6}", fold)
    ]
    refuse_if_any(heading, problems)

    folds = given.loc[posts.index].astype(int)
    numbers = sorted(folds.unique().tolist())
    if len(numbers) > MAX_FOLDS:
        raise Refusal(f"folds.table: {over_limit(len(numbers), 'folds', MAX_FOLDS)}.")
    if len(numbers) < 2 or numbers != list(range(len(numbers))):
        problems.append(f"at least two folds must be numbered from 0 without gaps; found {numbers}")
    elif "count" in settings.model_fields_set and settings.count != len(numbers):
        problems.append(f"it has {len(numbers)} folds, but folds.count is {settings.count}")
    for _, group in folds.groupby(posts["user"]):
        if group.nunique() > 1:
            first, second = group.drop_duplicates().index[:2]
            problems.append(f"the posts {first!r} and {second!r} have one user but different folds")
    refuse_if_any(heading, problems)
    return folds


def drawn_order(groups: pd.Series, seed: int) -> pd.Series:
    """Renumber the groups from 0, in an order that no label, name or library version changes."""
    first_ids = groups.index.to_series().groupby(groups).min()
    ranks = first_ids.map(lambda row_id: digest([seed, row_id])).rank(method="first").astype(int) - 1
    return groups.map(ranks)


def validation_folds(posts: pd.DataFrame, settings: Folds) -> pd.Series:
    """Assign the validation part's users to folds, over which decision rules are cross-fitted."""
    return (drawn_order(posts["user"], settings.seed) % settings.count).rename("fold")


def share_of_users(posts: pd.DataFrame, share: float) -> pd.DataFrame:
    """Return all posts of this share of the users. A smaller share is a subset of a larger one."""
    order = drawn_order(posts["user"], 0)
    return posts[order < max(1, round(share * order.nunique()))]


def require_annotated(posts: pd.DataFrame, tasks: Iterable[str]) -> None:
    """Refuse a task for which some fold has no labels in the other folds to learn from."""
    problems = [
        f"{task}: {len(folds)} post(s) are annotated, in {folds.nunique()} fold(s)"
        for task in tasks
        if (folds := posts.loc[posts[task].notna(), "fold"]).nunique() < 2
    ]
    refuse_if_any(
        "A task needs annotated posts in two folds or more; annotate more, or leave it out", problems
    )


def require_annotated_parts(training: pd.DataFrame, validation: pd.DataFrame, tasks: Iterable[str]) -> None:
    """Refuse a task that lacks training labels, or validation labels in two folds to cross-fit on."""
    problems = []
    for task in tasks:
        if training[task].isna().all():
            problems.append(f"{task}: no training post is annotated")
        if validation.loc[validation[task].notna(), "fold"].nunique() < 2:
            problems.append(f"{task}: too few users of the validation part have an annotated post")
    refuse_if_any("A task needs annotated posts in both parts; annotate more, or leave it out", problems)
