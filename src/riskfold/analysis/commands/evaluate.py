"""Scores of one user's file against another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.analysis.bootstrap import Bootstrap, Draws
from riskfold.analysis.comparisons import Pair, holm
from riskfold.analysis.scores import OVERALL, SystemScores, with_composites
from riskfold.core.codebook import ChecklistTask, Codebook, spelling_key
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.metrics import by_characters, metric_of_answers, scorable
from riskfold.core.timelines import PLACE, with_labels_on_last_posts
from riskfold.data.cells.evidence import same_but_for_spaces
from riskfold.data.cells.offsets import stored_text
from riskfold.data.cells.record import user_key
from riskfold.data.corpus.placing import (
    count_unlocated,
    placed_answers,
    require_posts,
    without_unplaced_gold,
)
from riskfold.data.corpus.read import read_answers, read_columns
from riskfold.data.corpus.rows import Rows
from riskfold.data.corpus.users import differing_labels
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.study.publishing import Intervals

MAX_GROUPS = 200
# Before the id of a post with no user. A name has no outer spaces, so none can equal that.
NAMELESS = " "
Columns = Mapping[str, str]


def evaluate_files(
    gold_path: Path,
    predicted_path: Path,
    codebook: Codebook,
    gold_columns: Columns,
    predicted_columns: Columns,
    against: tuple[Path, Columns] | None = None,
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the report of `riskfold evaluate`, as its JSON holds it."""
    gold = read_answers(gold_path, codebook, gold_columns, allow_missing=False)
    require_posts(gold_path, gold, codebook)
    gold = without_unplaced_gold(gold)
    about = read_columns(gold_path, codebook, gold_columns, list(dict.fromkeys(["user", *by])))
    warnings = [*gold.notes, *(f"{finding.sentence}." for finding in gold.findings)]
    users = _users(about)
    warnings += stand_in_warnings(codebook)
    codebook = codebook.for_answers()
    if of_users := list(filter(gold.frame.__contains__, codebook.user_tasks)):
        frame, is_nameless = gold.frame, users.str.startswith(NAMELESS)
        users = users.where(is_nameless, users.map(user_key))
        if "user" in about:
            frame = frame.assign(**{task: frame[task].where(~is_nameless, None) for task in of_users})
        else:
            warnings.append(f"{gold_path} has no user column, so each row counts as a user.")
        frame = _one_for_each_user(frame, users, codebook, gold_path)
        gold = replace(gold, frame=frame, has_users="user" in about)
    answers = _read_paired(gold, gold_path, predicted_path, predicted_columns, codebook, users, warnings)
    bootstrap = Bootstrap(users, Intervals())

    report = _summary(_scores(bootstrap, codebook, gold.frame, answers), codebook, users)
    if against:
        rival = _read_paired(gold, gold_path, *against, codebook, users, warnings)
        if answers.columns.intersection(rival.columns).empty:
            raise Refusal("--against: the two files of answers have no task in common.")
        report["comparison"] = paired_tests(
            bootstrap, codebook, gold.frame, answers, rival, ("predicted", "against")
        )
    if by:
        report["by"] = {name: _groups(about, name, codebook, gold.frame, answers) for name in by}
        if any(isinstance(codebook.tasks[task], ChecklistTask) for task in answers):
            warnings.append(
                "A label that a group lacks scores 0 there, which lowers a small group's macro F1."
            )
    return report | {"warnings": list(dict.fromkeys(warnings))}


def stand_in_warnings(codebook: Codebook) -> list[str]:
    return [
        f"{name}: {task.metric} needs probabilities, so {stand_in} is its main score here."
        for name, task in codebook.tasks.items()
        if (stand_in := metric_of_answers(task)) != task.metric
    ]


def _read_paired(
    gold: Rows,
    gold_path: Path,
    path: Path,
    columns: Columns,
    codebook: Codebook,
    users: pd.Series,
    warnings: list[str],
) -> pd.DataFrame:
    """Read the answers to the tasks that both files have, and add to `warnings`."""
    predicted = read_answers(path, codebook, columns, allow_missing=True, posts=gold.texts)
    answered = [task for task in codebook.tasks if task in predicted.frame]
    if codebook.are_of_users(answered):
        names = read_columns(path, codebook, columns, ["user"]).get("user")
        predicted = _as_gold_rows(predicted, names, gold, users, codebook, path)
    if not predicted.has_users:
        _check_pairing(gold, predicted, gold_path)
        _check_pairing(predicted, gold, path)
    lacking = _lacking_ids(gold, predicted, path) + _lacking_ids(predicted, gold, gold_path)
    refuse_if_any("The two files do not hold the same posts", lacking)
    predicted = replace(predicted, frame=_one_for_each_user(predicted.frame, users, codebook, path))
    warnings += predicted.notes
    if not ((gold.has_ids and predicted.has_ids) or predicted.has_users):
        warnings.append("A file has no id column, so its rows are numbered from 1 in their order.")
    tasks = [name for name in codebook.tasks if name in gold.frame and name in predicted.frame]
    for name in codebook.tasks:
        if name not in tasks:
            lacks = path if name in gold.frame else gold_path
            warnings.append(f"{name} is not scored: {lacks} has no column for it.")
            continue
        annotated, unit = gold.frame[name].dropna(), codebook.tasks[name].unit
        if skipped := (users.nunique() if unit == "user" else len(users)) - len(annotated):
            warnings.append(f"{name}: {skipped} {unit}(s) are not annotated, and are left out of its scores.")
        if missing := len(annotated) - len(scorable(annotated, predicted.frame[name])):
            warnings.append(f"{name}: {missing} {unit}(s) have no answer in {path}, and are left out.")
    if not tasks:
        refuse_if_any("The two files have no task in common", warnings)
    if any(by_characters(codebook.tasks[name]) for name in tasks):
        return _in_gold_posts(gold, predicted, path, warnings)[tasks]
    return predicted.frame[tasks]


def _as_gold_rows(
    predicted: Rows, names: pd.Series | None, gold: Rows, users: pd.Series, codebook: Codebook, path: Path
) -> Rows:
    """Give a file of users' answers the gold file's rows. It may have a row for each user, in any order."""
    frame = predicted.frame
    if names is not None and gold.has_users:
        names = names[names != ""].map(user_key)
        named = users[~users.str.startswith(NAMELESS)]
        if lacking := len(set(names) ^ set(named)):
            raise Refusal(f"The two files do not hold the same users: {lacking} are in only one of them.")
        of_users = _one_for_each_user(frame.loc[names.index], names, codebook, path)
        of_users = of_users[~names.duplicated(keep="last")].rename(index=names)
        frame = of_users.reindex(users).set_axis(users.index)
        return replace(predicted, frame=frame, has_ids=gold.has_ids, has_users=True, unused=[])
    if not predicted.has_ids:
        return predicted
    of_answered = users.index[users.isin(users.reindex(frame.index))]
    return replace(predicted, frame=frame.reindex([*of_answered, *frame.index.difference(of_answered)]))


def _one_for_each_user(frame: pd.DataFrame, users: pd.Series, codebook: Codebook, path: Path) -> pd.DataFrame:
    """Return the answers with those to a task of users in only one row for each user."""
    if not (tasks := list(filter(frame.__contains__, codebook.user_tasks))):
        return frame
    placed = frame.assign(user=users, **{PLACE: pd.Series(range(len(users)), users.index)})
    for task, ids in differing_labels(placed, tasks):
        raise Refusal(
            f"{path}: {task} is a task of users, but one user's answers differ, "
            f"at the id {ids[-1][:MAX_QUOTED_CHARS]!r}."
        )
    return with_labels_on_last_posts(placed, tasks)[frame.columns]


def _in_gold_posts(gold: Rows, predicted: Rows, path: Path, warnings: list[str]) -> pd.DataFrame:
    """Place the answers' evidence in the gold file's posts, and add to `warnings`."""
    posts = {row_id: stored_text(text) for row_id, text in gold.texts.items()}
    shared = posts.keys() & predicted.texts.keys()
    if differing := sum(not same_but_for_spaces(posts[key], predicted.texts[key]) for key in shared):
        warnings.append(
            f"{differing} post(s) have another text in {path}, so their phrases were looked up in the gold "
            "file's text, without their offsets."
        )
    answers = placed_answers(predicted.frame, posts)
    for name in answers:
        if unlocated := count_unlocated(answers[name]):
            warnings.append(
                f"{name}: {unlocated} phrase(s) of {path} are not in their post, and mark nothing."
            )
    return answers


def _users(about: pd.DataFrame) -> pd.Series:
    """Return each post's user. A post with none counts as a user by itself."""
    names = about["user"] if "user" in about else pd.Series("", about.index)
    return names.mask(names == "", NAMELESS + about.index.to_series())


def _scores(
    bootstrap: Bootstrap, codebook: Codebook, gold: pd.DataFrame, answers: pd.DataFrame
) -> SystemScores:
    scores = {task: bootstrap.scores(codebook.tasks[task], gold[task], answers[task]) for task in answers}
    return with_composites(codebook, scores)


def _summary(scores: SystemScores, codebook: Codebook, users: pd.Series) -> dict[str, Any]:
    values = {task: json_values(scores[task]) for task in scores}
    means = values.pop(OVERALL)
    return {
        "tasks": values,
        "composite": means.get("composite"),
        "subscores": {name: means.get(name) for name in codebook.subscores},
        "intervals": {task: json_intervals(scores[task]) for task in scores},
        "posts": len(users),
        "users": users.nunique(),
        "scored": {task: scores[task][codebook.tasks[task].metric].n for task in values},
    } | ({"user_tasks": codebook.user_tasks} if codebook.user_tasks else {})


def paired_tests(
    bootstrap: Bootstrap,
    codebook: Codebook,
    gold: pd.DataFrame,
    answers: pd.DataFrame,
    rival: pd.DataFrame,
    sides: tuple[str, str],
) -> list[dict[str, Any]]:
    """Return a test of each task's main metric and each composite, on the posts that both answer.

    `sides` are the keys under which a test has the score of `answers`, and that of `rival`.
    """
    tasks = [task for task in answers if task in rival]
    shared = pd.DataFrame(
        {task: gold[task][scorable(gold[task], answers[task], rival[task])] for task in tasks}
    )
    first, second = (_scores(bootstrap, codebook, shared, given[tasks]) for given in (answers, rival))
    tests = [(task, codebook.tasks[task].metric) for task in tasks]
    tests += [(OVERALL, name) for name in first[OVERALL] if len(codebook.composites[name]) > 1]
    pairs = [Pair(first[task][metric], second[task][metric]) for task, metric in tests]
    p_values = [pair.difference.p_value() for pair in pairs]
    results = zip(tests, pairs, p_values, holm(p_values), strict=True)
    return [
        {
            "task": task,
            "metric": metric,
            "posts": pair.first.n,
            sides[0]: json_number(pair.first.values[0]),
            sides[1]: json_number(pair.second.values[0]),
            "difference": json_number(pair.difference.values[0]),
            "interval": json_interval(pair.difference),
            "p": json_number(p_value),
            "holm_p": json_number(adjusted),
        }
        | ({"unit": "user"} if task in codebook.user_tasks else {})
        for (task, metric), pair, p_value, adjusted in results
    ]


def _groups(
    about: pd.DataFrame, name: str, codebook: Codebook, gold: pd.DataFrame, answers: pd.DataFrame
) -> dict[str, Any]:
    """Score each value of a column. Values that differ only in case or spacing are one group."""
    if name not in about:
        raise Refusal("--by user: the gold file has no user column. Name it with --gold-column user=NAME.")
    groups = about.groupby(about[name] if name == "user" else about[name].map(spelling_key))
    if groups.ngroups > MAX_GROUPS:
        raise Refusal(f"--by {name}: the column has {groups.ngroups} values, and the limit is {MAX_GROUPS}.")
    summaries = {}
    for _, rows in groups:
        users = _users(rows)
        scores = _scores(Bootstrap(users, Intervals()), codebook, gold.loc[rows.index], answers)
        summaries[rows[name].iloc[0]] = _summary(scores, codebook, users)
    return summaries


def json_number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def json_interval(draws: Draws) -> list[float] | None:
    estimate = draws.estimate()
    return None if math.isnan(estimate.low) else [estimate.low, estimate.high]


def json_values(scores: Mapping[str, Draws]) -> dict[str, float | None]:
    return {name: json_number(draws.values[0]) for name, draws in scores.items()}


def json_intervals(scores: Mapping[str, Draws]) -> dict[str, list[float] | None]:
    return {name: json_interval(draws) for name, draws in scores.items()}


def _check_pairing(rows: Rows, other: Rows, path: Path) -> None:
    """Refuse to pair a file with no ids by position, if anything speaks against that."""
    if rows.has_ids:
        return
    if likely := rows.unused_like("id", "rowid", "postid"):
        raise Refusal(
            f"{path} has no row_id column, but has {likely!r}. Name that as row_id=NAME, "
            "or remove it to pair the rows by their order."
        )
    if other.has_ids and not other.frame.index.equals(rows.frame.index):
        raise Refusal(f"{path} has no id column, while the other file has. Name it as row_id=NAME.")


def _lacking_ids(rows: Rows, other: Rows, other_path: Path) -> list[str]:
    lacking = rows.frame.index.difference(other.frame.index)
    return [f"{other_path} lacks the id {row_id[:MAX_QUOTED_CHARS]!r}" for row_id in lacking]
