"""The phrases that at least k of n voters produced."""

from collections.abc import Sequence

import pandas as pd

from riskfold.core.phrases import phrase_key
from riskfold.core.predictions import KEY, SPAN_SCHEMA


def agreed_phrases(table: pd.DataFrame, within: list[str], voter: str, min_votes: int) -> pd.DataFrame:
    """One row for each phrase with enough votes, in the order of its post."""
    phrases = table[table["status"] == "phrase"].sort_values([*within, "start", "end"])
    phrases = phrases.assign(key=phrases["text"].map(phrase_key))
    votes = phrases.groupby([*within, "key"])[voter].transform("nunique")
    return phrases[votes >= min_votes].drop_duplicates([*within, "key"]).drop(columns="key")


def system_consensus(tables: Sequence[pd.DataFrame], min_votes: int | None) -> pd.DataFrame:
    """Fold by fold, so that the result is a prediction table like any other. By default, a majority."""
    ballots = pd.concat([table.assign(member=index) for index, table in enumerate(tables)], ignore_index=True)
    # A member that did not answer has not voted for "no evidence". To keep such a post only where the others
    # agree on a phrase would bias the score.
    unanswered = ballots.loc[ballots["status"] == "missing", "row_id"]
    complete = ballots[~ballots["row_id"].isin(unanswered)]
    agreed = agreed_phrases(complete, KEY, "member", min_votes or len(tables) // 2 + 1)
    table = ballots[KEY].drop_duplicates().merge(agreed, on=KEY, how="left")
    table["status"] = table["status"].fillna("none").mask(table["row_id"].isin(unanswered), "missing")
    return table[SPAN_SCHEMA.names]
