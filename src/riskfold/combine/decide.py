"""From prediction tables to answers. Out-of-fold scores and the submission use the same code."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Self

import pandas as pd

from riskfold.combine.average import average_folds
from riskfold.combine.consensus import agreed_phrases
from riskfold.combine.cutoffs import LabelRule
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask, Task
from riskfold.core.metrics import presence
from riskfold.core.phrases import phrase_key
from riskfold.core.study import Decisions

# At the start of a cell, these would be read as a formula or a list.
NOT_TEXT = "=+-@["


@dataclass(frozen=True)
class ChecklistRule:
    labels: dict[str, LabelRule]

    @classmethod
    def fit(cls, probabilities: pd.DataFrame, gold: pd.Series, settings: Decisions) -> Self:
        known = probabilities.dropna()
        present = presence(gold.loc[known.index].tolist(), list(known))
        columns = zip(known, present.T, strict=True)
        return cls({label: LabelRule.fit(known[label].to_numpy(), has, settings) for label, has in columns})

    def apply(self, probabilities: pd.DataFrame) -> pd.Series:
        known = probabilities.dropna()
        columns = [rule.apply(known[label].to_numpy()) for label, rule in self.labels.items()]
        answers = [list(compress(self.labels, row)) for row in zip(*columns, strict=True)]
        return pd.Series(answers, known.index, dtype=object).reindex(probabilities.index)

    def describe(self, probabilities: pd.DataFrame) -> pd.DataFrame:
        """Per label: what was fitted, and what it gives on these posts."""
        rows = []
        for label, rule in self.labels.items():
            scores = probabilities[label].dropna().to_numpy()
            rows.append(
                (label, rule.threshold, float(rule.rate), rule.cutoff(scores), rule.apply(scores).sum())
            )
        return pd.DataFrame(rows, columns=["label", "threshold", "rate", "cutoff", "positives"])


def choose(table: pd.DataFrame, task: ChoiceTask) -> pd.Series:
    """The likeliest label; of equally likely ones, the first."""
    probabilities = average_folds(table, task.labels)
    return probabilities.dropna().idxmax(axis=1).reindex(probabilities.index)


def quote(table: pd.DataFrame, task: SpansTask, min_votes: int) -> pd.Series:
    """The phrases that at least `min_votes` folds produced."""
    answered = set(table.loc[table["status"] != "missing", "row_id"])
    phrases: dict[str, list[str]] = {row_id: [] for row_id in answered}
    agreed = agreed_phrases(table, ["row_id"], "fold", min_votes)
    for row_id, text in zip(agreed["row_id"], agreed["text"], strict=True):
        phrases[row_id].append(text)
    answers = {row_id: _fit_for_cell(texts, task) for row_id, texts in phrases.items()}
    return pd.Series(answers, dtype=object).reindex(table["row_id"].unique())


def _fit_for_cell(phrases: Iterable[str], task: SpansTask) -> list[str]:
    """Each phrase, or its longest part that reads back from a submission as one phrase."""
    distinct: dict[str, str] = {}
    for phrase in phrases:
        part = max((part.strip() for part in phrase.split(task.separator)), key=len)
        while part.startswith(tuple(NOT_TEXT)):
            part = part[1:].lstrip()
        distinct.setdefault(phrase_key(part), part)
    return [part for key, part in distinct.items() if key not in ("", phrase_key(task.none_word))]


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
