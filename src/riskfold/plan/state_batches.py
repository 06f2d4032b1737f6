"""Divides the reading of posts among jobs, so that only what no stored batch holds is read."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

import pandas as pd

from riskfold.core import storage
from riskfold.core.digests import StateBatch
from riskfold.core.predictions import Split
from riskfold.plan.plan import Plan
from riskfold.plan.system_plan import reading_settings
from riskfold.store.folder import RECORD
from riskfold.store.job import Job
from riskfold.systems.states import text_digest

Statements = frozenset[str]
# Most texts have the same few sets of statements, so they share one object for each.
_joined, _without = cache(Statements.union), cache(Statements.difference)


class _Needs:
    """What the systems of a study ask of one reader. Texts go by their digests."""

    def __init__(self, backbone: str, reader: str, posts_per_job: int) -> None:
        self.backbone, self.reader, self.posts_per_job = backbone, reader, posts_per_job
        self._texts: dict[str, str] = {}
        # What each system asks of each split.
        self._asked: list[tuple[str, Split, set[str], Statements]] = []
        self._unread: dict[str, Statements] = defaultdict(frozenset)

    def add(self, system: str, split: Split, texts: list[str], statements: Statements) -> None:
        by_key = {text_digest(text): text for text in texts}
        self._texts |= by_key
        self._asked.append((system, split, set(by_key), statements))
        for key in by_key:
            self._unread[key] = _joined(self._unread[key], statements)

    def take(self, keys: list[str], statements: Statements) -> list[str]:
        """Count these texts as read with these statements, and return those for which any was needed."""
        needed = [key for key in keys if not statements.isdisjoint(self._unread.get(key, ()))]
        for key in needed:
            self._unread[key] = _without(self._unread[key], statements)
        return needed

    def new_batches(self) -> Iterator[tuple[list[str], Statements]]:
        """Yield what is still unread. Splits stay apart, so that no fold waits for the unlabelled posts."""
        by_split: dict[Split, set[str]] = defaultdict(set)
        for _, split, asked, _ in self._asked:
            by_split[split] |= asked
        for of_split in by_split.values():
            groups = defaultdict(list)
            for key in sorted(of_split):
                if self._unread[key]:
                    groups[self._unread[key]].append(key)
            for statements, keys in groups.items():
                for start in range(0, len(keys), self.posts_per_job):
                    yield self.take(keys[start : start + self.posts_per_job], statements), statements

    def batch(
        self, made_for: str, keys: list[str], statements: Statements, freeze: Callable[[pd.DataFrame], str]
    ) -> StateBatch:
        texts = pd.DataFrame({"post": [self._texts[key] for key in keys]}, pd.Index(keys, name="row_id"))
        needed_for: dict[str, list[Split]] = {}
        for system, split, asked, of_system in self._asked:
            if not (of_system.isdisjoint(statements) or asked.isdisjoint(keys)):
                needed_for.setdefault(system, []).append(split)
        return StateBatch(
            backbone=self.backbone,
            reader=self.reader,
            texts=made_for,
            statements=sorted(statements),
            table=freeze(texts),
            needed_for=needed_for,
        )


def _needs_by_reader(plan: Plan, frame_of: Callable[[str], pd.DataFrame]) -> dict[str, _Needs]:
    by_reader: dict[str, _Needs] = {}
    for name, system in plan.lineup.reading_once.items():
        for backbone, reader in system.readers.items():
            needs = by_reader.setdefault(reader, _Needs(backbone, reader, system.posts_per_job))
            needs.posts_per_job = min(needs.posts_per_job, system.posts_per_job)
            for split in plan.splits_read(name):
                posts = list(frame_of(str(plan.data.stored(split)))["post"])
                for texts, statements in system.questions(posts):
                    needs.add(name, split, texts, frozenset(statements))
    return by_reader


def with_state_batches(
    plan: Plan, frame_of: Callable[[str], pd.DataFrame], freeze: Callable[[pd.DataFrame], str]
) -> Plan:
    """Return the plan with the batches that cover its posts: sound stored ones, and new ones for the rest.

    `frame_of` gives a table of posts by its digest, and `freeze` adds a table and gives its digest.
    """
    if not (by_reader := _needs_by_reader(plan, frame_of)):
        return plan
    batches = []
    for path in sorted(plan.folder.states.glob(f"*/{RECORD}")):
        record = storage.read_record(path)
        settings = record.get("settings", {})
        if not (needs := by_reader.get(settings.get("reader"))):
            continue
        job = Job(reading_settings(**settings), path)
        if job.digest == path.parent.name and job.is_done():
            statements = frozenset(settings["statements"])
            if keys := needs.take(record["texts"], statements):
                batches.append(needs.batch(settings["texts"], keys, statements, freeze))
    for needs in by_reader.values():
        for keys, statements in needs.new_batches():
            batches.append(needs.batch(storage.digest(keys), keys, statements, freeze))
    # In an order that does not depend on which of them are stored.
    batches.sort(key=lambda batch: (batch.reader, batch.texts, batch.statements))
    return Plan(study=plan.study, codebook=plan.codebook, data=plan.data, state_batches=batches)
