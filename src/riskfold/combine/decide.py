"""From prediction tables to answers. Out-of-fold scores and the submission use the same code."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Self

import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.consensus import agreed_phrases
from riskfold.combine.cutoffs import LabelRule
from riskfold.combine.settings import Decisions
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask, Task
from riskfold.core.metrics import presence, scorable
from riskfold.core.phrases import phrase_key

# At the start of a cell, these would be read as a formula or a list.
NOT_TEXT = "=+-@["


@dataclass(frozen=True)
class ChecklistRule:
    labels: dict[str, LabelRule]

    @classmethod
    def fit(cls, probabilities: pd.DataFrame, gold: pd.Series, settings: Decisions) -> Self:
        known = probabilities.loc[scorable(gold, probabilities)]
        present = presence(gold.loc[known.index].tolist(), list(known))
        columns = zip(known, present.T, strict=True)
        return cls({label: LabelRule.fit(known[label].to_numpy(), has, settings) for label, has in columns})

    def apply(self, probabilities: pd.DataFrame) -> pd.Series:
        known = probabilities.dropna()
        given = {label: rule.apply(known[label].to_numpy()) for label, rule in self.labels.items()}
        return labels_given(pd.DataFrame(given, known.index)).reindex(probabilities.index)

    def describe(self, probabilities: pd.DataFrame) -> pd.DataFrame:
        """Per label: what was fitted, and what it gives on these posts."""
        rows = []
        for label, rule in self.labels.items():
            scores = probabilities[label].dropna().to_numpy()
            rows.append(
                (label, rule.threshold, float(rule.rate), rule.cutoff(scores), rule.apply(scores).sum())
            )
        return pd.DataFrame(rows, columns=["label", "threshold", "rate", "cutoff", "positives"])


def labels_given(given: pd.DataFrame) -> pd.Series:
    """Each post's list of labels, from a column of truth values for each label."""
    labels = list(given)
    return pd.Series([list(compress(labels, row)) for row in given.to_numpy()], given.index, dtype=object)


def choose(table: pd.DataFrame, task: ChoiceTask) -> pd.Series:
    """The likeliest label; of equally likely ones, the first."""
    probabilities = average_folds(table, task.labels)
    return probabilities.dropna().idxmax(axis=1).reindex(probabilities.index)


def quote(table: pd.DataFrame, task: SpansTask, min_votes: int) -> pd.Series:
    """The phrases that at least `min_votes` folds produced."""
    return located(table, task, min_votes).map(lambda own: [text for _, text in own], na_action="ignore")


def located(table: pd.DataFrame, task: SpansTask, min_votes: int) -> pd.Series:
    """As `quote`, with each phrase after its start in the post."""
    answered = set(table.loc[table["status"] != "missing", "row_id"])
    phrases: dict[str, list[tuple[int, str]]] = {row_id: [] for row_id in answered}
    agreed = agreed_phrases(table, ["row_id"], "fold", min_votes)
    for row_id, start, text in zip(agreed["row_id"], agreed["start"], agreed["text"], strict=True):
        phrases[row_id].append((int(start), text))
    answers = {row_id: _fit_for_cell(own, task) for row_id, own in phrases.items()}
    return pd.Series(answers, dtype=object).reindex(table["row_id"].unique())


def _fit_for_cell(phrases: Iterable[tuple[int, str]], task: SpansTask) -> list[tuple[int, str]]:
    """Each phrase, or its longest part that reads back from a submission as one phrase."""
    distinct: dict[str, tuple[int, str]] = {}
    for start, phrase in phrases:
        part = max((part.strip() for part in phrase.split(task.separator)), key=len)
        while part.startswith(tuple(NOT_TEXT)):
            part = part[1:].lstrip()
        distinct.setdefault(phrase_key(part), (start + phrase.index(part), part))
    return [part for key, part in distinct.items() if key not in ("", phrase_key(task.none_word))]


def new_answers(
    table: pd.DataFrame, task: Task, settings: Decisions, rule: ChecklistRule | None
) -> pd.Series:
    """The answers of all folds together to a file of posts. A checklist needs its fitted rule."""
    match task:
        case ChoiceTask():
            return choose(table, task)
        case SpansTask():
            return quote(table, task, settings.min_votes)
        case ChecklistTask():
            assert rule
            return rule.apply(average_folds(table, task.labels))


def heldout_answers(table: pd.DataFrame, task: Task, gold: pd.Series, settings: Decisions) -> pd.Series:
    """Each post's answer from the model that held it out, by a rule fitted without its fold's labels."""
    match task:
        case ChoiceTask():
            return choose(table, task)
        case SpansTask():
            return quote(table, task, min_votes=1)
        case ChecklistTask():
            probabilities = average_folds(table, task.labels)
            folds = table.groupby("row_id")["fold"].first().loc[probabilities.index]
            return pd.concat(
                ChecklistRule.fit(probabilities[folds != fold], gold, settings).apply(own)
                for fold, own in probabilities.groupby(folds)
            )
