"""The phrases that enough voters produced, in the form in which they are quoted."""

from collections.abc import Iterable

import pandas as pd

from riskfold.core.codebook import SpansTask
from riskfold.core.evidence import Evidence
from riskfold.core.metrics import by_characters
from riskfold.core.phrases import phrase_key

# At the start of a cell, these would be read as a formula or a list.
NOT_TEXT = "=+-@["


def agreed_phrases(
    table: pd.DataFrame, within: list[str], voter: str, min_votes: int, *, by_place: bool = False
) -> pd.DataFrame:
    """Return one row for each phrase with enough votes, in the order of its post.

    With `by_place`, the same words at two places are two phrases, each with its own votes.
    """
    phrases = table[table["status"] == "phrase"].sort_values([*within, "start", "end"])
    phrases = phrases.assign(key=phrases["text"].map(phrase_key))
    same = [*within, "start", "end"] if by_place else [*within, "key"]
    votes = phrases.groupby(same)[voter].transform("nunique")
    return phrases[votes >= min_votes].drop_duplicates(same).drop(columns="key")


def quote(table: pd.DataFrame, task: SpansTask, min_votes: int) -> pd.Series:
    """Return each post's `Evidence`: the phrases that at least `min_votes` folds produced."""
    return phrase_texts(located(table, task, min_votes))


def phrase_texts(phrases: pd.Series) -> pd.Series:
    """Turn each post's (start, text) pairs into its `Evidence`."""
    return phrases.map(_as_evidence, na_action="ignore")


def _as_evidence(phrases: list[tuple[int, str]]) -> Evidence:
    return Evidence([text for _, text in phrases], [(start, start + len(text)) for start, text in phrases])


def located(table: pd.DataFrame, task: SpansTask, min_votes: int) -> pd.Series:
    """Return the phrases that at least `min_votes` folds produced, as each post's (start, text) pairs."""
    answered = set(table.loc[table["status"] != "missing", "row_id"])
    phrases: dict[str, list[tuple[int, str]]] = {row_id: [] for row_id in answered}
    agreed = agreed_phrases(table, ["row_id"], "fold", min_votes, by_place=by_characters(task))
    for row_id, start, text in zip(agreed["row_id"], agreed["start"], agreed["text"], strict=True):
        phrases[row_id].append((int(start), text))
    # Where every character counts, none is cut: a submission then holds the phrases as a list.
    if not by_characters(task):
        phrases = {row_id: _fit_for_cell(found, task) for row_id, found in phrases.items()}
    return pd.Series(phrases, dtype=object).reindex(table["row_id"].unique())


def _fit_for_cell(phrases: Iterable[tuple[int, str]], task: SpansTask) -> list[tuple[int, str]]:
    """Cut each phrase to its longest part that reads back from a submission as one phrase."""
    distinct: dict[str, tuple[int, str]] = {}
    for start, phrase in phrases:
        part = max((part.strip() for part in phrase.split(task.separator)), key=len)
        while part.startswith(tuple(NOT_TEXT)):
            part = part[1:].lstrip()
        distinct.setdefault(phrase_key(part), (start + phrase.index(part), part))
    return [part for key, part in distinct.items() if key not in ("", phrase_key(task.none_word))]
