"""The report of `riskfold compare`: one study's answers against another's, post by post."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap
from riskfold.analysis.commands.evaluate import paired_tests, stand_in_warnings
from riskfold.core.codebook import ChecklistTask, Codebook, LabelledTask, Task
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.metrics import by_characters
from riskfold.core.timelines import on_every_post
from riskfold.data.splits.unscored import is_seen
from riskfold.study.config import Study
from riskfold.study.high_risk import with_high_risk

SIDES = ("first", "second")


@dataclass(frozen=True)
class Side:
    """One of the two studies."""

    study: Study
    codebook: Codebook
    # The held-out posts or a test set, with their labels.
    posts: pd.DataFrame
    # Per task: the system or ensemble that stands for the study, and its answers.
    systems: dict[str, str]
    answers: dict[str, pd.Series]
    # Per task: the rule that made these answers, with the settings that bear on them.
    rules: dict[str, str]
    # The labelled posts that models and rules were fitted to, beside `posts`, by the name of their part.
    fitted_to: dict[str, pd.DataFrame]
    # What the study's own tables say of these posts and systems.
    notes: list[str]


def compare_studies(first: Side, second: Side) -> dict[str, Any]:
    """Return the JSON report. Metrics, weights and resamples are those of the first study."""
    warnings: list[str] = []
    tasks = _shared_tasks(first, second, warnings)
    first, second = _with_users_on_every_post(first), _with_users_on_every_post(second)
    ids = _paired_ids(first.posts["post"], second.posts["post"])
    if ids.empty:
        raise Refusal("The two studies score no post in common, so their answers cannot be paired.")
    if not len(ids) == len(first.posts) == len(second.posts):
        warnings.append(
            f"The studies' posts differ: the first has {len(first.posts)} and the second "
            f"{len(second.posts)}. Only the {len(ids)} that could be paired are compared."
        )
    is_copy = is_seen(first.posts)[ids.index].to_numpy() | is_seen(second.posts)[ids].to_numpy()
    if is_copy.all():
        raise Refusal("Each post that the two studies share has a copy in one's training.")
    if is_copy.any():
        warnings.append(f"{is_copy.sum()} post(s) have a copy in either study's training, and are left out.")
    ids = ids[~is_copy]
    ours, theirs = first.posts.loc[ids.index], second.posts.loc[ids].set_axis(ids.index)
    gold = {
        task: _shared_gold(
            task, first.codebook.tasks[task], *_labels(first.codebook, task, ours, theirs), warnings
        )
        for task in tasks
    }
    warnings += _rule_differences(first, second, tasks)
    warnings += _training_differences(first, second, tasks)
    if bool(first.study.validation) != bool(second.study.validation):
        warnings.append("One study has a validation part and one has folds, so their training differs.")
    elif "fold" in ours and not first.study.validation and not _same_groups(ours["fold"], theirs["fold"]):
        warnings.append("The studies' folds differ, so a post's two answers were learnt from other posts.")
    if not _same_groups(ours["user"], theirs["user"]):
        warnings.append(
            "The studies' users differ. Posts that share a user in either are resampled together."
        )
    users = _joined_users(ours["user"], theirs["user"])

    answers = pd.DataFrame(first.answers).loc[ids.index, tasks]
    rival = pd.DataFrame(second.answers).loc[ids, tasks].set_axis(ids.index)
    bootstrap = Bootstrap(users, first.study.intervals)
    asked = {name: with_high_risk(first.study, name, task) for name, task in first.codebook.tasks.items()}
    codebook = first.codebook.model_copy(update={"tasks": asked})
    warnings += stand_in_warnings(codebook)
    tests = paired_tests(bootstrap, codebook.for_answers(), pd.DataFrame(gold), answers, rival, SIDES)
    sides = {}
    for name, side in zip(SIDES, (first, second), strict=True):
        sides[name] = {
            "study": side.study.study,
            "systems": {task: side.systems[task] for task in tasks},
            "rules": {task: side.rules[task] for task in tasks},
        }
        warnings += [f"The {name} study: {note}" for note in side.notes]
    return sides | {"posts": len(ids), "users": users.nunique(), "comparison": tests, "warnings": warnings}


def _with_users_on_every_post(side: Side) -> Side:
    """Repeat users' labels and answers on all their posts. Two studies can differ in a user's last post."""
    tasks = side.codebook.user_tasks

    def repeated(posts: pd.DataFrame) -> pd.DataFrame:
        return posts.assign(**{task: on_every_post(posts[task], posts) for task in tasks if task in posts})

    answers = {
        task: on_every_post(given, side.posts) if task in tasks else given
        for task, given in side.answers.items()
    }
    fitted_to = {part: repeated(posts) for part, posts in side.fitted_to.items()}
    return replace(side, posts=repeated(side.posts), answers=answers, fitted_to=fitted_to)


def _labels(
    codebook: Codebook, task: str, ours: pd.DataFrame, theirs: pd.DataFrame
) -> tuple[pd.Series, pd.Series]:
    """Return both studies' labels of the same posts. For a task of users, one post stands for each."""
    if task not in codebook.user_tasks:
        return ours[task], theirs[task]
    if not _same_groups(ours["user"], theirs["user"]):
        raise Refusal(f"{task} is a task of users, and the two studies give their shared posts other users.")
    is_first = ~ours["user"].duplicated()
    return ours[task].where(is_first, None), theirs[task].where(is_first, None)


def _shared_tasks(first: Side, second: Side, warnings: list[str]) -> list[str]:
    """Return the tasks that both studies define alike and answer, and add to `warnings`."""
    tasks = []
    for task in first.systems | second.systems:
        if not (task in first.systems and task in second.systems):
            warnings.append(f"{task} is left out: only one side answers it.")
        elif _question(first.codebook.tasks[task]) != _question(second.codebook.tasks[task]):
            warnings.append(f"{task} is left out: the codebooks differ in its kind, labels or unit.")
        else:
            tasks.append(task)
    if not tasks:
        refuse_if_any("The two studies have no task in common", warnings)
    return tasks


def _question(task: Task) -> tuple[object, ...]:
    """Return what must be equal for one study's answers to be scored by the other's task."""
    return (
        task.kind,
        task.unit,
        set(task.labels) if isinstance(task, LabelledTask) else set(),
        by_characters(task),
    )


def _rule_differences(first: Side, second: Side, tasks: list[str]) -> Iterator[str]:
    for task in tasks:
        if first.rules[task] != second.rules[task]:
            yield (
                f"{task}: the decision rules differ, so the difference is not that of the models alone. "
                f"The first has {first.rules[task]}, and the second {second.rules[task]}."
            )
        ours, theirs = (side.codebook.tasks[task].metric for side in (first, second))
        if ours != theirs:
            yield f"{task}: both are scored by {ours}, but the second study tunes and ranks by {theirs}."


def _training_differences(first: Side, second: Side, tasks: list[str]) -> Iterator[str]:
    for part in filter(second.fitted_to.__contains__, first.fitted_to):
        ours, theirs = first.fitted_to[part], second.fitted_to[part]
        ids = _paired_ids(ours["post"], theirs["post"])
        if not len(ids) == len(ours) == len(theirs):
            yield (
                f"The studies' {part} posts differ: the first has {len(ours)} and the second {len(theirs)}, "
                f"of which {len(ids)} could be paired."
            )
        for task in tasks:
            asked = first.codebook.tasks[task]
            labels = _labels(first.codebook, task, ours.loc[ids.index], theirs.loc[ids].set_axis(ids.index))
            if differing := _count_differing(asked, *labels):
                shared = f"their shared {part} {asked.unit}s"
                yield f"{task}: the studies give {differing} of {shared} different labels."


def _count_differing(task: Task, ours: pd.Series, theirs: pd.Series) -> int:
    def key(answer: Any) -> str:
        return repr(sorted(answer) if isinstance(task, ChecklistTask) and answer else answer)

    return int((ours.map(key) != theirs.map(key)).sum())


def _paired_ids(ours: pd.Series, theirs: pd.Series) -> pd.Series:
    """Map each shared post's id in the first study to its id in the second, given the texts.

    Ids count only where they stand for the same text: in a file with none, they are just the rows' numbers.
    """
    ids = ours.index.intersection(theirs.index)
    ids = ids[ours[ids] == theirs[ids]]
    left, right = (texts.drop(ids).drop_duplicates(keep=False) for texts in (ours, theirs))
    by_text = left.map(pd.Series(right.index, right.to_numpy())).dropna()
    return pd.concat([ids.to_series(), by_text])


def _shared_gold(name: str, task: Task, ours: pd.Series, theirs: pd.Series, warnings: list[str]) -> pd.Series:
    """Return the gold labels of the posts that both studies annotated, and add to `warnings`."""
    both = ours.notna() & theirs.notna()
    if differing := _count_differing(task, ours[both], theirs[both]):
        raise Refusal(
            f"{name}: the two studies give {differing} of their {both.sum()} shared {task.unit}s different "
            "gold labels. Run both on the same labels."
        )
    if one_sided := int((ours.notna() != theirs.notna()).sum()):
        warnings.append(
            f"{name}: {one_sided} {task.unit}(s) are annotated in one study only, and are left out."
        )
    return ours.where(both, None)


def _same_groups(ours: pd.Series, theirs: pd.Series) -> bool:
    """Return whether two numberings put the same posts together."""
    return bool((pd.factorize(ours)[0] == pd.factorize(theirs)[0]).all())


def _joined_users(ours: pd.Series, theirs: pd.Series) -> pd.Series:
    """Give one number to the posts that have the same user in either study."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    linked = DisjointSet(ours)
    for user, first_of_group in zip(ours, ours.groupby(theirs).transform("first"), strict=True):
        linked.merge(user, first_of_group)
    return ours.map(linked.__getitem__)
