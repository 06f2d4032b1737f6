"""The labels with which a study first had results, and how many have been changed since.

Correcting the labels that the systems dispute raises their scores, so a study must say that it was done.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import Codebook, LabelledTask, Task
from riskfold.core.errors import Refusal
from riskfold.core.timelines import on_every_post, timelines_of
from riskfold.data.corpus.matching import text_key_digests
from riskfold.plan.plan import Plan
from riskfold.plan.stored_plans import stored_plans
from riskfold.plan.study_posts import StudyPosts
from riskfold.store.folder import ResultsFolder

# Counts the posts that have one task, text and answer. Ids would not do: they may be the rows' numbers.
# The text is a digest, and the answer is JSON: a list of labels, a digest of phrases, or null.
Labels = Counter[tuple[str, str, str]]
KEY = ["task", "text", "answer"]
NOT_ANNOTATED = json.dumps(None)


@dataclass(frozen=True)
class FirstLabels:
    """Each post's first labels, and per task the number of posts that now have others."""

    folder: ResultsFolder
    labels: Labels
    changed: dict[str, int]
    # Until a study has results, each run's labels replace those of the run before.
    has_results: bool
    user_tasks: Sequence[str] = ()

    @property
    def remarks(self) -> list[str]:
        """What every table must say."""
        if not self.changed:
            return []
        counts = ", ".join(
            f"{task} in {count} {'user' if task in self.user_tasks else 'post'}(s)"
            for task, count in self.changed.items()
        )
        return [
            f"Labels were changed after this study first had results: {counts}. "
            "If the systems' answers guided the changes, the scores are optimistic."
        ]

    def store(self) -> None:
        rows = [(*key, count) for key, count in sorted(self.labels.items())]
        made_from = storage.digest([rows, self.has_results])
        if not storage.is_current(self.folder.first_labels, made_from):
            frame = pd.DataFrame(rows, columns=[*KEY, "posts"])
            storage.write_table(self.folder.first_labels, frame, made_from, has_results=self.has_results)


def first_labels(folder: ResultsFolder, codebook: Codebook, posts: StudyPosts) -> FirstLabels:
    """Compare the labels of all parts of a study with those that its results folder knows."""
    parts = [posts.labelled, posts.validation, *(test.rows for test in posts.tests.values())]
    current = _count([part.frame for part in parts if part], codebook)
    record = storage.read_record(folder.first_labels)
    has_results = bool(record.get("has_results")) or _has_results(folder)
    first = Labels()
    if has_results and record:
        stored = storage.read_table(folder.first_labels, record["digest"])
        first.update(dict(zip(stored[KEY].itertuples(index=False, name=None), stored["posts"], strict=True)))
    elif has_results:
        for labels, its_codebook in _of_earlier_runs(folder):
            first += _compare(first, labels, its_codebook)[1]
    changed, added = _compare(first, current, codebook)
    in_order = {task: changed[task] for task in codebook.tasks if changed[task]}
    return FirstLabels(folder, first + added, in_order, has_results, codebook.user_tasks)


def _has_results(folder: ResultsFolder) -> bool:
    # A partial run pools no table, and the page of errors needs no metrics.
    pooled = folder.root.glob(str(folder.pooled("*", "heldout", "*").relative_to(folder.root)))
    return folder.metrics.exists() or (folder.stale / folder.metrics.name).exists() or any(pooled)


def _count(parts: Iterable[pd.DataFrame], codebook: Codebook) -> Labels:
    labels = Labels()
    for posts in parts:
        texts = text_key_digests(posts["post"])
        for name, task in codebook.tasks.items():
            if name in posts:
                answers, of_task = posts[name], texts
                if task.unit == "user":
                    # A user goes by their first post here, which stays as later ones are added.
                    firsts = [timeline[0] for timeline in timelines_of(posts)]
                    answers = on_every_post(answers, posts)[firsts]
                    of_task = list(pd.Series(texts, posts.index)[firsts])
                answers = answers.map(lambda answer, task=task: _as_json(task, answer), "ignore")
                answers = answers.astype(object).where(answers.notna(), NOT_ANNOTATED)
                labels.update((name, text, answer) for text, answer in zip(of_task, answers, strict=True))
    return labels


def _as_json(task: Task, answer: Any) -> str:
    items = [answer] if isinstance(answer, str) else sorted(set(answer))
    return json.dumps(items if isinstance(task, LabelledTask) else storage.digest(items))


def _compare(first: Labels, current: Labels, codebook: Codebook) -> tuple[Counter[str], Labels]:
    """Count each task's posts whose first answer was changed or withdrawn, and find the new labels."""
    lost: Counter[tuple[str, str]] = Counter()
    for (task, text, answer), count in (first - current).items():
        if task in codebook.tasks and _is_still_an_answer(codebook.tasks[task], answer):
            lost[task, text] += count
    changed: Counter[str] = Counter()
    added = Labels()
    # Of the copies of one text, one that was never annotated must not pass for a withdrawn label.
    for key, count in sorted((current - first).items(), key=lambda item: item[0][2] == NOT_ANNOTATED):
        task, text, answer = key
        replacing = min(count, lost[task, text])
        lost[task, text] -= replacing
        changed[task] += replacing
        if answer != NOT_ANNOTATED:
            added[key] = count - replacing
    return changed, added


def _is_still_an_answer(task: Task, answer: str) -> bool:
    """Return False if the codebook has renamed or merged one of its labels, which corrects no post."""
    return not isinstance(task, LabelledTask) or set(json.loads(answer)) <= set(task.labels)


def _of_earlier_runs(folder: ResultsFolder) -> Iterator[tuple[Labels, Codebook]]:
    """Yield the labels of a folder's stored plans, from its first results on."""
    had_results, seen = False, set()
    for plan in reversed(list(stored_plans(folder))):
        data = plan.data
        tables = (data.labelled, data.training, *(test.posts for test in data.tests.values()))
        # Its posts may be gone, or its settings no longer allowed.
        with suppress(Refusal):
            had_results = had_results or _was_scored(plan)
            if had_results and tables not in seen:
                seen.add(tables)
                yield _count(map(plan.stored, filter(None, tables)), plan.codebook), plan.codebook


def _was_scored(plan: Plan) -> bool:
    """Return whether any system has answered all its folds."""
    return any(
        all(
            job.result.kept.home.exists() or job.result.is_done()
            for job in plan.prediction_jobs(name, "heldout")
        )
        for name in plan.lineup.systems
    )
