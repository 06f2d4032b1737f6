"""What each post adds to the counts from which a corpus's summary is made."""

from collections.abc import Iterable
from typing import Literal

import pandas as pd
import pyarrow as pa

from riskfold.analysis.prevalence.covariates import PROBABILITY_CUTOFFS
from riskfold.combine.average import by_fold
from riskfold.combine.matching import one_fold
from riskfold.core.codebook import LabelledTask
from riskfold.core.tally import label_matrix
from riskfold.predict.answering import Scores
from riskfold.predict.final_system import FinalSystem

# The columns of a shard's counts. Each task adds its `answered_column`, a `label_column` for each label,
# and its `covariate_columns`.
GROUPS, POSTS, UNDATED = ["month", "user_code"], "all posts", ""
# In the table: every month together.
ALL = "all"
# The dataset's answers, or those of each fold's model alone. Only the latter's error rates are known.
AnsweredBy = Literal["all folds", "one fold"]


def label_column(task: str, label: str, by: AnsweredBy) -> str:
    return f"{answered_column(task, by)} {label}"


def answered_column(task: str, by: AnsweredBy) -> str:
    return f"{task} answered by {by}"


def _probability_column(task: str, label: str, cutoff: float) -> str:
    return f"{task} probability over {cutoff} {label}"


def covariate_columns(task: str, labels: list[str], columns: Iterable[str]) -> list[str]:
    """Select the columns by which these labels are tested for a shift."""
    of_texts = [column for column in columns if column.startswith(f"{task} text covariate ")]
    return of_texts + [
        _probability_column(task, label, cutoff) for label in labels for cutoff in PROBABILITY_CUTOFFS
    ]


def has_labels(answers: pd.Series, task: LabelledTask) -> pd.DataFrame:
    """Return a truth table of [posts that have an answer, labels]."""
    given = answers.dropna()
    return pd.DataFrame(label_matrix(task, given), given.index, list(task.labels))


def task_covariates(
    name: str, task: LabelledTask, table: pd.DataFrame, of_texts: pd.DataFrame
) -> pd.DataFrame:
    """Return [posts, covariates]. Those of the prediction table are shares of a post's folds."""
    probabilities = by_fold(table, task.labels)
    over = {
        _probability_column(name, label, cutoff): probabilities[label] > cutoff
        for label in task.labels
        for cutoff in PROBABILITY_CUTOFFS
    }
    return of_texts.add_prefix(f"{name} ").join(pd.DataFrame(over).groupby(level="row_id").mean())


def post_counts(
    final: FinalSystem, posts: pd.DataFrame, scores: Scores, answers: pa.Table, of_texts: pd.DataFrame
) -> pd.DataFrame:
    """Return [posts, counts], from the dataset's `answers` and the posts' `TextCovariates`."""
    columns, covariates = {POSTS: pd.Series(1.0, posts.index)}, []
    for name, task in final.labelled_tasks.items():
        together = pd.Series(answers[task.submission_column or name].to_pylist(), posts.index, dtype=object)
        table = scores.tables[name]
        of_models = [rows for _, rows in table.groupby("fold")]
        if name in final.cascades:
            # Only the fold that chose who answers a post errs as a fold did on the held-out posts.
            of_models = [table := one_fold(table, posts["text"].to_dict())]
        singly = list(map(final.rules[name].apply_alone, of_models))
        answerers: dict[AnsweredBy, list[pd.Series]] = {"all folds": [together], "one fold": singly}
        for by, given in answerers.items():
            has = pd.concat([has_labels(of_model, task) for of_model in given])
            columns[answered_column(name, by)] = has.groupby(level=0).size() / len(given)
            for label, shares in (has.groupby(level=0).sum() / len(given)).items():
                columns[label_column(name, label, by)] = shares
        # A post with no answer is not among those whose covariates the answers predict.
        answered = columns[answered_column(name, "one fold")].reindex(posts.index, fill_value=0)
        of_task = task_covariates(name, task, table, of_texts)
        covariates.append(of_task.mul(answered, axis=0).astype("float32"))
    counts = pd.concat([pd.DataFrame(columns, posts.index), *covariates], axis=1).fillna(0)
    return posts[GROUPS].fillna({"month": UNDATED}).join(counts)
