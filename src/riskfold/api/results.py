"""`riskfold.load_results`: a finished study as DataFrames."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.histories import by_post
from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.errors import Refusal, suggest
from riskfold.core.predictions import Split, split_of_test
from riskfold.core.tally import label_matrix
from riskfold.data.corpus.rows import further_columns, further_role
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import read_pooled
from riskfold.plan.stored_plans import finished_plan, release_notes
from riskfold.predict.bundle import is_bundle
from riskfold.run.jobs.final import decide
from riskfold.run.jobs.tables import read_heldout

PROBABILITY_COLUMNS = ["system", "task", "row_id", "label", "probability"]
HISTORY_COLUMNS = ["system", "task", "user", "row_id", "posts_read", "label", "probability", "weight"]


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A study's scores and answers, out of fold or on one test set. `posts` holds the posts' text."""

    # system, task, metric, value, low, high, n
    scores: pd.DataFrame
    # system, task, row_id, label, probability
    probabilities: pd.DataFrame
    # By row id: post, user, fold, further columns, gold under each task's name, and each system's answers.
    posts: pd.DataFrame
    # What the study's tables say of its data.
    notes: list[str]
    # For the tasks of users: system, task, user, row_id, posts_read, label, probability, weight.
    histories: pd.DataFrame


def load_results(folder: str | Path, test: str | None = None) -> Results:
    """Read a finished study's results folder: the held-out posts, or with `test` that test set."""
    if is_bundle(folder := Path(folder).expanduser()):
        raise Refusal(f"{folder} is a bundle, which holds no posts or answers. Give a results folder.")
    plan = finished_plan(folder)
    if test is None:
        heldout = read_heldout(plan)
        scores = storage.read_table(plan.folder.metrics, plan.metrics_job().digest)
        answers = {key: heldout.answers(*key) for key in heldout.tables}
        return _results(plan, "heldout", scores, answers, plan.notes)
    if test not in plan.study.test_sets:
        raise Refusal(f"{folder} has no test set {test!r}; {suggest(test, plan.study.test_sets)}")
    split = split_of_test(test)
    answers = {
        (name, task): decide(plan, name, split, task).over_the_file
        for name, task in plan.lineup.tested_pairs(test)
    }
    notes = [*plan.notes, *plan.data.tests[split].leaks, *plan.data.tests[split].remarks]
    return _results(plan, split, _test_scores(plan, test), answers, notes)


def _test_scores(plan: Plan, test: str) -> pd.DataFrame:
    """Read one test set's scores, without the name of that set after each system's."""
    scores, ending = storage.read_table(plan.folder.test_metrics, plan.report_job().digest), f" ({test})"
    scores = scores[scores["system"].str.endswith(ending)].reset_index(drop=True)
    return scores.assign(system=scores["system"].str.removesuffix(ending))


def _results(
    plan: Plan,
    split: Split,
    scores: pd.DataFrame,
    answers: Mapping[tuple[str, str], pd.Series],
    notes: list[str],
) -> Results:
    stored = plan.posts(split)
    columns = {
        name: stored[name] for name in ("post", "user", "fold", *plan.codebook.tasks) if name in stored
    }
    for name, cells in further_columns(stored).items():
        columns[further_role(name) if name in columns else name] = cells
    long, histories = [], []
    for (name, task), given in answers.items():
        given = given.dropna()
        columns[f"{name} {task}"] = pd.Series(map(given.to_dict().get, stored.index), stored.index, object)
        if not isinstance(asked := plan.codebook.tasks[task], LabelledTask):
            continue
        stated = average_folds(table := read_pooled(plan, name, split, task), asked.labels)
        if asked.unit == "user":
            of_posts = by_post(table).assign(
                system=name, task=task, user=lambda rows: rows["user"].map(stored["user"])
            )
            histories.append(
                of_posts.groupby(HISTORY_COLUMNS[:-2], sort=False)[HISTORY_COLUMNS[-2:]].mean().reset_index()
            )
        long.append(
            stated.melt(var_name="label", value_name="probability", ignore_index=False)
            .reset_index()
            .assign(system=name, task=task)
        )
        if plan.lineup.has_probabilities(name, task):
            columns[f"{name} {task} confidence"] = _confidence(asked, stated.loc[given.index], given)
    probabilities = pd.concat(long, ignore_index=True) if long else pd.DataFrame(columns=PROBABILITY_COLUMNS)
    notes = [*notes, *release_notes(plan)]
    return Results(
        scores,
        probabilities[PROBABILITY_COLUMNS],
        pd.DataFrame(columns, stored.index),
        notes,
        pd.concat(histories, ignore_index=True) if histories else pd.DataFrame(columns=HISTORY_COLUMNS),
    )


def _confidence(task: LabelledTask, stated: pd.DataFrame, answers: pd.Series) -> pd.Series:
    """Return the given answer's probability. Of a checklist, it is the mean over each yes or no."""
    given = label_matrix(task, answers)
    if isinstance(task, ChoiceTask):
        return stated.where(given).max(axis=1)
    return pd.Series(np.where(given, stated, 1 - stated).mean(axis=1), stated.index)
