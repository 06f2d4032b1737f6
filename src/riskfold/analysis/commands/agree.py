"""The report of `riskfold agree`, as its JSON holds it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from riskfold.analysis.agreement import MAX_PAIRED, Agreement, agreement, annotator_pairs, users_of
from riskfold.analysis.bootstrap import Bootstrap
from riskfold.analysis.commands.evaluate import json_intervals, json_values
from riskfold.core.codebook import Codebook
from riskfold.data.corpus.ratings import ANNOTATOR, read_ratings
from riskfold.data.settings import AnnotatorFile
from riskfold.study.publishing import Intervals


def agreement_report(files: Sequence[AnnotatorFile], codebook: Codebook) -> dict[str, Any]:
    ratings = read_ratings(files, codebook)
    users, names = users_of(ratings.frame), ratings.annotators
    bootstrap = Bootstrap(users, Intervals())
    of_all = _agreements(bootstrap, codebook, ratings.frame)
    report = {"annotators": names, "posts": len(users), "users": users.nunique(), **_summary(of_all)}
    report["labels"] = {task: _labels(found) for task, found in of_all.items() if found.labels}
    report["pairs"] = []
    if len(names) > 2:
        for pair, rows in annotator_pairs(ratings.frame):
            if of_pair := _agreements(bootstrap, codebook, rows):
                report["pairs"].append({"annotators": [names[at] for at in pair], **_summary(of_pair)})

    warnings = [*ratings.notes, *ratings.remarks]
    warnings += [f"{task}: no post has two answers." for task in codebook.tasks if task not in of_all]
    sharing = set(ratings.frame[ANNOTATOR])
    warnings += [f"{name} shares no post." for number, name in enumerate(names) if number not in sharing]
    if len(sharing) > MAX_PAIRED:
        warnings.append(f"Kappa and pairs are left out where there are more than {MAX_PAIRED} annotators.")
    return report | {"warnings": warnings}


def _agreements(bootstrap: Bootstrap, codebook: Codebook, ratings: pd.DataFrame) -> dict[str, Agreement]:
    found = {name: agreement(bootstrap, name, task, ratings) for name, task in codebook.tasks.items()}
    return {name: of_task for name, of_task in found.items() if of_task}


def _summary(agreements: Mapping[str, Agreement]) -> dict[str, Any]:
    return {
        "tasks": {task: json_values(found.statistics) for task, found in agreements.items()},
        "intervals": {task: json_intervals(found.statistics) for task, found in agreements.items()},
        "scored": {task: found.posts for task, found in agreements.items()},
    }


def _labels(found: Agreement) -> dict[str, Any]:
    return {
        label: {
            "posts": found.support[label],
            **json_values(statistics),
            "intervals": json_intervals(statistics),
        }
        for label, statistics in found.labels.items()
    }
