"""The rule that chooses how much evidence to quote, and makes it agree with the level that it explains."""

from typing import Any

import numpy as np
import pandas as pd

from riskfold.combine.matching import Reference, matched_cutoff
from riskfold.combine.overlap import merge_overlapping
from riskfold.combine.quoting import located, phrase_texts
from riskfold.combine.rules.base import RuleOptions, SpansRule
from riskfold.core.evidence import Evidence
from riskfold.core.metrics import score_each_post
from riskfold.core.predictions import is_among

# Nearest to a half first: of equally good thresholds, the first wins.
THRESHOLDS = sorted((step / 10 for step in range(1, 11)), key=lambda threshold: abs(threshold - 0.5))
# A level always has evidence if this share of its posts have some, and never if this share have none.
USUAL_SHARE = 0.9
# Fewer posts say too little of their level.
FEWEST_POSTS = 5


class ScoredOptions(RuleOptions):
    """The keys of the rule `scored`."""

    follow_level: bool = True
    """Use the predicted label of the task under `explains` to decide whether a post has evidence."""
    relative: bool = False
    """Make the threshold a fraction of the top phrase's probability."""


class Scored(SpansRule):
    """Quotes the most probable phrase, and others above a tuned threshold.

    Whether a post has evidence follows from its level, if the labelled posts of that level nearly all agree.
    Otherwise the probability of that must be above a second fitted threshold.
    """

    name, learns = "scored", True
    options: ScoredOptions

    @property
    def explains(self) -> str | None:
        return self.task.explains if self.options.follow_level else None

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        gold = gold.dropna()
        merged = merge_overlapping(table[is_among(table["row_id"], gold.index)], "fold")
        merged = merged[merged["status"] != "missing"]
        if merged.empty:
            return {"levels": {}, "phrase": THRESHOLDS[0], "evidence": THRESHOLDS[0]}
        of_posts = _evidence_probabilities(merged)
        # The true levels, since the answered ones may come from a rule that has seen other labels.
        levels = self.levels.gold.reindex(gold.index) if self.levels else pd.Series(index=gold.index)
        of_levels = gold.map(bool).groupby(levels)
        shares = of_levels.mean()[of_levels.size() >= FEWEST_POSTS]
        by_level = {
            level: bool(share > 0.5)
            for level, share in shares.items()
            if max(share, 1 - share) >= USUAL_SHARE
        }
        gold = gold[of_posts.index]
        if_silent = score_each_post(self.task, gold, [Evidence([], [])] * len(gold))
        scores = {}
        for phrase in _distinct(self._strengths(merged)):
            answers = phrase_texts(self._located(merged, gold.index, phrase))[gold.index]
            if_quoted = score_each_post(self.task, list(gold), answers)
            for evidence in THRESHOLDS:
                is_quoted = _has_evidence(of_posts, levels, by_level, evidence)
                scores[phrase, evidence] = round(np.where(is_quoted, if_quoted, if_silent).mean(), 12)
        phrase, evidence = max(scores, key=scores.__getitem__)
        return {"levels": by_level, "phrase": phrase, "evidence": evidence}

    def locate(self, table: pd.DataFrame) -> pd.Series:
        merged = merge_overlapping(table, "fold")
        of_posts = _evidence_probabilities(merged)
        levels = self.levels.answered if self.levels else pd.Series()
        is_quoted = _has_evidence(of_posts, levels, self.fitted["levels"], self.fitted["evidence"])
        return self._located(merged, of_posts.index[is_quoted], self.fitted["phrase"])

    def matched_values(self, reference: Reference) -> dict[str, Any]:
        """Match the share of posts that have evidence, and the number of further phrases per post."""
        tables = [merge_overlapping(table, "fold") for table in (reference.single, reference.answering)]
        of_posts = [_evidence_probabilities(table).dropna().to_numpy() for table in tables]
        further = [self._strengths(table)[~_is_likeliest(table)].dropna().to_numpy() for table in tables]
        # Filled up with zeros to the same number for each post, so that equal shares are equal counts.
        places = 1 + max(
            len(strengths) // max(len(posts), 1) for strengths, posts in zip(further, of_posts, strict=True)
        )
        filled = (
            np.pad(strengths, (0, places * len(posts) - len(strengths)))
            for strengths, posts in zip(further, of_posts, strict=True)
        )
        return {
            "evidence": matched_cutoff(self.fitted["evidence"], *of_posts),
            "phrase": matched_cutoff(self.fitted["phrase"], *filled),
        }

    def _strengths(self, merged: pd.DataFrame) -> pd.Series:
        """Return the values that the threshold of further phrases is compared with."""
        if self.options.relative:
            return merged["probability"] / merged.groupby("row_id")["probability"].transform("max")
        return merged["probability"]

    def _located(self, merged: pd.DataFrame, posts: pd.Index, threshold: float) -> pd.Series:
        """Return these posts' likeliest phrases, and their further ones above the threshold."""
        is_quoted = is_among(merged["row_id"], posts) & (
            _is_likeliest(merged) | (self._strengths(merged) > threshold)
        )
        status = merged["status"].replace("phrase", "candidate").mask(is_quoted, "phrase")
        # As one fold whose phrases all count, so that they are cut to fit a cell like any others.
        return located(merged.assign(status=status, fold=0), self.task, 1)

    def describe(self) -> str:
        return "The thresholds for extracting phrases were tuned by nested cross-validation."

    def explain(self) -> str:
        by_level = (
            f" If at least {USUAL_SHARE:.0%} of the annotated posts at one level of {self.explains} had a "
            "phrase, then every post predicted at that level got a phrase. If as many had none, it got none."
        )
        return (
            "One threshold decided whether a post had any phrase to extract. If so, we extracted its most "
            "probable phrase, and any further phrase above a second threshold. Both thresholds were tuned by "
            f"nested cross-validation.{by_level if self.explains else ''}"
        )

    def describe_on_new_posts(self) -> str:
        return "The thresholds for extracting phrases were tuned on the out-of-fold predictions."


def _evidence_probabilities(merged: pd.DataFrame) -> pd.Series:
    return merged.groupby("row_id")["evidence_probability"].first()


def _is_likeliest(merged: pd.DataFrame) -> pd.Series:
    return merged.groupby("row_id")["probability"].rank(method="first", ascending=False) == 1


def _has_evidence(
    probabilities: pd.Series, levels: pd.Series, by_level: dict[str, bool], threshold: float
) -> np.ndarray:
    """Decide for each post of `probabilities`: by its level's usual answer, or else by the threshold."""
    usual = levels.reindex(probabilities.index).map(by_level.get)
    return usual.where(usual.notna(), probabilities > threshold).to_numpy(dtype=bool)


def _distinct(probabilities: pd.Series) -> list[float]:
    """Return the thresholds, without those that would keep the same phrases as an earlier one."""
    by_count: dict[int, float] = {}
    for threshold in THRESHOLDS:
        by_count.setdefault(int((probabilities > threshold).sum()), threshold)
    return list(by_count.values())
