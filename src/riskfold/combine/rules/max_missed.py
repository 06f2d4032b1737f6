"""The rule that flags as few posts as it can, while it misses at most a share of the high-risk ones."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from riskfold.combine.average import average_folds, best_label, training_set
from riskfold.combine.matching import Reference, matched_cutoff
from riskfold.combine.rules.base import Rule, RuleOptions, high_levels
from riskfold.combine.rules.cutoffs import Threshold, fitted_label
from riskfold.core.codebook import ChecklistTask, ChoiceTask, LabelledTask, Task
from riskfold.core.errors import unknown
from riskfold.core.schema import Names
from riskfold.core.thresholds import ALWAYS, cutoff_at_rate

# A cutoff lies this share below the last score that it must flag, so that rounding cannot tip equal ones.
MARGIN = 1e-9
# A fold's model has a scale of its own if the share that it flags is this many standard errors off.
STANDARD_ERRORS = 3.5


class MaxMissedOptions(RuleOptions):
    """The keys of the rule `max_missed`."""

    share: float = Field(gt=0, lt=1)
    """The highest acceptable false negative rate."""
    confidence: float | None = Field(0.95, ge=0.5, lt=1)
    """The confidence level of that limit. With `null`, the limit holds only on average."""
    labels: Names | None = None
    """The labels not to miss; by default a choice's high-risk labels together, or each checklist label
    separately.
    """

    def high_risk_labels(self, task: Task, lowest: str | None = None) -> list[str]:
        """Return `labels`, or else all of a checklist's labels, or a choice's high-risk ones."""
        if not isinstance(task, LabelledTask):
            return []
        if self.labels:
            return [label for label in task.labels if label in self.labels]
        return high_levels(task, lowest) if isinstance(task, ChoiceTask) else list(task.labels)

    def with_high_risk(self, labels: list[str]) -> Self:
        return self.model_copy(update={"labels": labels})

    def promise(self, posts: str) -> str:
        """Put the limit on misses of these posts into words, as the end of a sentence, with its caveat."""
        if self.confidence is None:
            return f"miss about {_percent(self.share)} of {posts} on average, which is not a guarantee."
        return (
            f"miss at most {_percent(self.share)} of {posts}, with {_percent(self.confidence)} confidence. "
            "This limit assumes that users are independent, and that no new user is far more active."
        )

    @property
    def method(self) -> str:
        """Return the sentence, with a space before it, that names the bound in a paper's methods."""
        if self.confidence is None:
            return ""
        return " It uses an exact binomial bound (Clopper and Pearson, 1934), adjusted for clustering."

    @property
    def fewest_users(self) -> int:
        """Return how many users of equal size it takes for no miss at all to prove the limit."""
        if self.confidence is None:
            return math.ceil(round(1 / self.share - 1, 9))
        return math.ceil(math.log(1 - self.confidence) / math.log(1 - self.share))


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def allowed_misses(users: pd.Series, options: MaxMissedOptions) -> int | None:
    """Return how many of these users' high-risk posts may lie under the cutoff, or None if too few.

    At worst a user's posts are all missed together, so a typical user's posts count as one. Both limits count
    one more user, whose posts are all missed. With users of equal size, both are exact.
    """
    from scipy.special import betaincinv  # slow to import

    sizes, count = users.value_counts().to_numpy(dtype=float), len(users)
    if not count:
        return None
    misses = np.arange(int(options.share * count) + 1)
    if options.confidence is None:
        # That of conformal prediction.
        weight = np.average(sizes, weights=sizes)
        rates = (misses + weight) / (count + weight)
    else:
        # The upper limit of Clopper and Pearson. A user is as typical as their part in the variance: with
        # the weight above, which is Kish's, the bound fails where prolific users are missed more often.
        weight = np.average(sizes, weights=sizes**2)
        # The further user is as large as the largest, to stand for the larger ones that a sample lacks.
        rates = betaincinv((misses + sizes.max()) / weight, (count - misses) / weight, options.confidence)
    allowed = misses[rates.round(12) <= options.share]
    return int(allowed.max()) if len(allowed) else None


def _limit(
    scores: pd.Series, is_high: np.ndarray, users: pd.Series | None, options: MaxMissedOptions
) -> dict[str, Any]:
    """Fit the highest threshold that keeps the limit, from the scores of the annotated posts."""
    assert users is not None, "this rule must be lent the users before it is fitted"
    their_users = users[scores.index[is_high]]
    allowed = allowed_misses(their_users, options)
    lowest_flagged = 0.0 if allowed is None else float(np.sort(scores[is_high])[allowed])
    return fitted_label(scores, lowest_flagged * (1 - MARGIN) if lowest_flagged else ALWAYS) | {
        "posts": len(their_users),
        "users": their_users.nunique(),
        "too_few": allowed is None,
    }


def _cutoff_of_fold(limit: Mapping[str, Any], scores: np.ndarray, users: pd.Series | None) -> float:
    """Return the other folds' threshold, or if this fold has another scale, one that flags as many.

    A weak model's probabilities can all lie under the threshold, and it would miss every post.
    """
    assert users is not None
    sizes, rate = users.value_counts().to_numpy(), Fraction(limit["rate"])
    error = math.sqrt(rate * (1 - rate) * np.average(sizes, weights=sizes) / max(len(scores), 1))
    if (
        limit["threshold"] == ALWAYS
        or not len(scores)
        or abs((scores > limit["threshold"]).mean() - rate) <= STANDARD_ERRORS * error
    ):
        return limit["threshold"]
    return cutoff_at_rate(scores, rate, "positive")


def _warnings(limits: Mapping[str, Mapping[str, Any]], options: MaxMissedOptions) -> Iterator[str]:
    """Warn of the limits, by name, that could be kept only by flagging every post."""
    short, ruled_out = [], []
    for name, limit in limits.items():
        if limit.get("too_few"):
            short.append(f"{name} ({limit['posts']} posts of {limit['users']} users)")
        elif "too_few" in limit and limit["threshold"] == ALWAYS:
            ruled_out.append(name)
    if short:
        yield (
            f"there are too few high-risk posts to guarantee the limit of max_missed, so every post was "
            f"flagged for: {', '.join(short)}. The limit needs at least {options.fewest_users} users with "
            "such posts. Raise share, lower confidence, name other labels, or label more posts."
        )
    if ruled_out:
        yield (
            f"max_missed flagged every post for: {', '.join(ruled_out)}. Too many high-risk posts have a "
            "predicted probability of 0. Raise share, or use a system or a stack with finer probabilities."
        )


class MaxMissedOnChecklists(Threshold):
    """The limit holds for each of `labels` by itself. Any other label gets the threshold with the best F1."""

    name, how_chosen = "max_missed", "keeps the limit on misses, or maximises F1 for a label with no limit"
    needs_probabilities, limits_misses, matches_fold_mean = True, True, False
    task: ChecklistTask
    options: MaxMissedOptions

    def problems(self) -> Iterator[str]:
        return unknown("labels", self.options.labels or [], self.task.labels, "label")

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        labels = super().learn(table, gold)["labels"]
        known, present = self._known(table, gold)
        for label in self.options.high_risk_labels(self.task):
            is_high = present[:, known.columns.get_loc(label)]
            labels[label] = _limit(known[label], is_high, self.users, self.options)
        return {"labels": labels}

    def cutoff(self, label: str, probabilities: np.ndarray) -> float:
        if self.crosses_models and label in self.options.high_risk_labels(self.task):
            return _cutoff_of_fold(self.fitted["labels"][label], probabilities, self.users)
        return super().cutoff(label, probabilities)

    def warnings(self) -> list[str]:
        return list(_warnings(self.fitted["labels"], self.options))

    @property
    def _promise(self) -> str:
        labels = self.options.high_risk_labels(self.task)
        named = f" ({', '.join(labels)})" if len(labels) < len(self.task.labels) else ""
        return self.options.promise(f"each label's posts{named}")

    def describe(self) -> str:
        return f"Thresholds were tuned by nested cross-validation to {self._promise}"

    def explain(self) -> str:
        return super().explain() + self.options.method

    def describe_on_new_posts(self) -> str:
        return f"Thresholds were tuned on the out-of-fold predictions to {self._promise}"


class MaxMissed(Rule):
    """Limits the false negative rate for high-risk labels.

    A post is flagged if the summed probability of the high-risk labels is above a cutoff. A flagged post
    gets the most probable of those labels, and any other post the most probable of the rest.
    """

    name, task_kinds, on_checklists = "max_missed", ("choice", "checklist"), MaxMissedOnChecklists
    learns, needs_probabilities, limits_misses = True, True, True
    # The bound holds for one fold's probabilities. A matched cutoff would add the error of its estimate.
    matches_fold_mean = False
    task: ChoiceTask
    options: MaxMissedOptions

    @property
    def _high(self) -> list[str]:
        return self.options.high_risk_labels(self.task)

    def problems(self) -> Iterator[str]:
        yield from unknown("labels", self.options.labels or [], self.task.labels, "label")
        if not self._high:
            yield "labels: the task has no `positive` label, so name the labels that must not be missed"
        elif len(self._high) == len(self.task.labels):
            yield "labels: leave at least one label for the posts that are not flagged"

    def learn(self, table: pd.DataFrame, gold: pd.Series) -> dict[str, Any]:
        probabilities, gold = training_set(self.task, table, gold)
        scores = probabilities[self._high].sum(axis=1)
        return _limit(scores, gold.isin(self._high).to_numpy(), self.users, self.options)

    def apply(self, table: pd.DataFrame) -> pd.Series:
        probabilities = average_folds(table, self.task.labels)
        high, low = probabilities.dropna()[self._high], probabilities.dropna().drop(columns=self._high)
        scores, cutoff = high.sum(axis=1), self.fitted["threshold"]
        if self.crosses_models:
            cutoff = _cutoff_of_fold(self.fitted, scores.to_numpy(), self.users)
        is_flagged = scores > cutoff
        answers = best_label(high, self.task).where(is_flagged, best_label(low, self.task))
        return answers.reindex(probabilities.index)

    def matched_values(self, reference: Reference) -> dict[str, Any] | None:
        if self.fitted["threshold"] == ALWAYS:
            return None
        scores = (stated.sum(axis=1) for stated in reference.probabilities(self._high))
        return {"threshold": matched_cutoff(self.fitted["threshold"], *scores)}

    def warnings(self) -> list[str]:
        return list(_warnings({"high risk": self.fitted}, self.options))

    @property
    def _promise(self) -> str:
        return self.options.promise(f"the high-risk posts ({', '.join(self._high)})")

    def describe(self) -> str:
        return f"The threshold for high risk was tuned by nested cross-validation to {self._promise}"

    def explain(self) -> str:
        flagged = "A post was flagged when the high-risk labels' total probability was above a threshold."
        return f"{flagged} {self.describe()}{self.options.method}"

    def describe_on_new_posts(self) -> str:
        return f"The threshold for high risk was tuned on the out-of-fold predictions to {self._promise}"
