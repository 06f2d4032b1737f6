"""The phrases that enough voters produced, in the form in which they are quoted."""

from collections.abc import Iterable

import pandas as pd

from riskfold.core.codebook import SpansTask
from riskfold.core.phrases import phrase_key

# At the start of a cell, these would be read as a formula or a list.
NOT_TEXT = "=+-@["


def agreed_phrases(table: pd.DataFrame, within: list[str], voter: str, min_votes: int) -> pd.DataFrame:
    """One row for each phrase with enough votes, in the order of its post."""
    phrases = table[table["status"] == "phrase"].sort_values([*within, "start", "end"])
    phrases = phrases.assign(key=phrases["text"].map(phrase_key))
    votes = phrases.groupby([*within, "key"])[voter].transform("nunique")
    return phrases[votes >= min_votes].drop_duplicates([*within, "key"]).drop(columns="key")


def quote(table: pd.DataFrame, task: SpansTask, min_votes: int) -> pd.Series:
    """The phrases that at least `min_votes` folds produced."""
    return phrase_texts(located(table, task, min_votes))


def phrase_texts(phrases: pd.Series) -> pd.Series:
    """What `located` gives, without the starts."""
    return phrases.map(lambda of_post: [text for _, text in of_post], na_action="ignore")


def located(table: pd.DataFrame, task: SpansTask, min_votes: int) -> pd.Series:
    """As `quote`, with each phrase after its start in the post."""
    answered = set(table.loc[table["status"] != "missing", "row_id"])
    phrases: dict[str, list[tuple[int, str]]] = {row_id: [] for row_id in answered}
    agreed = agreed_phrases(table, ["row_id"], "fold", min_votes)
    for row_id, start, text in zip(agreed["row_id"], agreed["start"], agreed["text"], strict=True):
        phrases[row_id].append((int(start), text))
    answers = {row_id: _fit_for_cell(found, task) for row_id, found in phrases.items()}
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
