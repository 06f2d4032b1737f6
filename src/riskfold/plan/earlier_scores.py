"""A backbone that does not learn gives a post the same answer in every run, so it need score it only once."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.plan.plan import Plan
from riskfold.plan.stored_plans import stored_plans
from riskfold.store.job import Job
from riskfold.store.result import Result
from riskfold.systems.workspace import ANSWERING


@dataclass(frozen=True)
class EarlierScores:
    """The kept result of the same job on other posts, some of which it has now too."""

    result: Result
    # By a post's id now: its id then.
    row_ids: dict[str, str]
    # The share of its posts that is used again.
    share: float

    def table(self, task: str) -> pd.DataFrame:
        """Return its prediction table for the shared posts, under their ids now."""
        table = storage.read_table(self.result.home / f"{task}.parquet", self.result.digest)
        ids = pd.DataFrame(self.row_ids.items(), columns=["row_id", "then"])
        return ids.merge(table.rename(columns={"row_id": "then"})).drop(columns="then")

    @property
    def answering_seconds(self) -> float:
        """The time that it spent on the shared posts."""
        record: dict[str, Any] = self.result.record
        return self.share * record.get(ANSWERING, record)["seconds"]


def earlier_scores(
    plan: Plan, job: Job, posts: Mapping[str, str], commit: str | None = None
) -> list[EarlierScores]:
    """Find kept scores for as many of a scoring job's posts as possible. They must be of this `commit`."""
    system = job.system
    assert system
    # A job that has had a result already was asked for again.
    if (
        system.traits.per_fold
        or system.traits.reads_once
        or not system.backbone
        or job.result.kept.home.exists()
    ):
        return []
    found, waiting = [], dict(posts)
    for result, texts in _kept_on_other_posts(plan, job):
        id_of = dict(zip(texts, texts.index, strict=True))
        shared = {row_id: id_of[post] for row_id, post in waiting.items() if post in id_of}
        if shared and commit in (None, result.record.get("model_commit")):
            found.append(EarlierScores(result, shared, min(1, len(shared) / len(texts))))
            waiting = unscored(waiting, found)
        if not waiting:
            break
    return found


def unscored(posts: Mapping[str, str], earlier: list[EarlierScores]) -> dict[str, str]:
    return {key: post for key, post in posts.items() if not any(key in scores.row_ids for scores in earlier)}


def _kept_on_other_posts(plan: Plan, job: Job) -> Iterator[tuple[Result, pd.Series]]:
    tried = set()
    for earlier in stored_plans(plan.folder):
        for split in ["heldout", *earlier.new_splits]:
            settings = job.settings | {"posts": earlier.data.texts(split)}
            result = replace(job, settings=settings, output=job.output.with_name(split)).result.kept
            if result.key not in tried and job.inspect(result, fresh=True).state == "done":
                # Its posts may have been cleaned away.
                with suppress(Refusal):
                    yield result, earlier.stored_posts(split)["post"]
            tried.add(result.key)
