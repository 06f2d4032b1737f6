"""Choosing one annotator's answers, or taking a majority vote, where a post has several."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask, Task
from riskfold.core.errors import Refusal, suggest
from riskfold.core.evidence import characters
from riskfold.core.metrics import by_characters
from riskfold.core.reading import MAJORITY
from riskfold.data.cells.evidence import FileEvidence
from riskfold.data.cells.offsets import runs
from riskfold.data.cells.record import Record
from riskfold.data.faults import DataFinding, Fault, name_rows
from riskfold.data.files.grid import Sheet

REPEATED_ANSWER = (
    "its annotator has another answer to this post; keep one, or if the posts are two, map row_id to the "
    "column or columns that tell them apart, as in thread+turn"
)


def chosen_rows(sheet: Sheet, annotator: str | None, *, wants_labels: bool) -> Sheet:
    """Keep the rows that `reading.annotator` selects. Only for a majority vote may a post keep several."""
    if not sheet.annotations:
        return sheet
    posts = [annotation.post for annotation in sheet.annotations]
    is_first = (~pd.Index(posts).duplicated()).tolist()
    if not wants_labels:
        return sheet.keeping(is_first)
    names = sorted({annotation.annotator for annotation in sheet.annotations})
    if annotator not in (None, MAJORITY):
        if annotator not in names:
            advice = suggest(str(annotator), names)
            raise Refusal(f"reading.annotator: {sheet.path} has no annotator {annotator!r}; {advice}")
        theirs = {annotation.post for annotation in sheet.annotations if annotation.annotator == annotator}
        lacking = [first and post not in theirs for first, post in zip(is_first, posts, strict=True)]
        sheet = sheet.leaving_out(lacking, "post(s) that only other annotators have")
        sheet = sheet.keeping([annotation.annotator == annotator for annotation in sheet.annotations])
    elif annotator is None and len(set(sheet.annotations)) > len(set(posts)):
        later = [number for (number, _), first in zip(sheet.rows, is_first, strict=True) if not first]
        raise Refusal(
            f"{sheet.path} has several annotators for one post ({name_rows(later)}). Set "
            f"reading.annotator to {MAJORITY}, or {suggest('', names)}. `riskfold agree` compares them."
        )
    return sheet


def post_positions(sheet: Sheet) -> list[int]:
    """Return the position of each row's post among the file's posts, from 1."""
    first = sheet.posts_before + 1
    if not sheet.annotations:
        return list(range(first, first + len(sheet.rows)))
    positions: dict[str, int] = {}
    return [positions.setdefault(annotation.post, first + len(positions)) for annotation in sheet.annotations]


def placing_spans(codebook: Codebook) -> Codebook:
    """Return a copy of the codebook by which all evidence is read with its offsets."""
    spans = {name: task for name, task in codebook.tasks.items() if isinstance(task, SpansTask)}
    placing = {name: task.model_copy(update={"metric": "char_f1"}) for name, task in spans.items()}
    return codebook.model_copy(update={"tasks": codebook.tasks | placing})


def vote(
    records: Sequence[Record], annotators: Sequence[str], codebook: Codebook
) -> tuple[list[Record], list[DataFinding]]:
    """Return one record for each post followed by the faulty ones, and the findings of the vote."""
    by_post: dict[int, dict[str, Record]] = defaultdict(dict)
    for record, annotator in zip(records, annotators, strict=True):
        if record.faults:
            continue
        ballots = by_post[record.position]
        if any(other.values.get("post") != record.values.get("post") for other in ballots.values()):
            record.faults.append(Fault(record.number, None, "an earlier row has this id with another text"))
        elif repr(ballots.setdefault(annotator, record).values) != repr(record.values):
            record.faults.append(Fault(record.number, None, REPEATED_ANSWER))
    settled, ties = [], defaultdict(list)
    for first, *others in (ballots.values() for ballots in by_post.values()):
        values = dict(first.values)
        for name in filter(codebook.tasks.__contains__, first.values):
            if answers := [
                ballot.values[name] for ballot in (first, *others) if ballot.values[name] is not None
            ]:
                values[name] = majority(codebook.tasks[name], answers)
                if values[name] is None:
                    ties[name].append(first.number)
        settled.append(replace(first, values=values))
    findings = []
    if shared := sum(len(ballots) > 1 for ballots in by_post.values()):
        sentence = f"{shared} post(s) have several annotators, and the answer of their majority"
        findings.append(DataFinding(sentence, for_tables=True))
    for name, numbers in ties.items():
        sentence = f"{name}: {len(numbers)} post(s) are tied between labels, and count as not annotated"
        findings.append(DataFinding(sentence, place=name_rows(numbers), for_tables=True))
    # Without an id, a bad row is no repeat of its post's record.
    faulty = [replace(record, values={"row_id": None}) for record in records if record.faults]
    return [*settled, *faulty], findings


def majority(task: Task, answers: Sequence[Any]) -> Any:
    """Return the commonest label, or None in a tie; or the labels or characters that over half marked."""
    if isinstance(task, ChoiceTask):
        (label, count), *others = Counter(answers).most_common(2)
        return None if others and others[0][1] == count else label
    if isinstance(task, ChecklistTask):
        return [
            label for label in task.labels if 2 * sum(label in answer for answer in answers) > len(answers)
        ]
    phrases = Counter(phrase for answer in answers for phrase in dict.fromkeys(answer))
    agreed = [phrase for phrase, count in phrases.items() if 2 * count > len(answers)]
    if not all(isinstance(answer, FileEvidence) for answer in answers):
        return agreed
    if all(repr(answer) == repr(answers[0]) for answer in answers):
        return answers[0] if by_characters(task) else list(answers[0])
    post = answers[0].post
    votes = Counter(index for answer in answers for index in characters(answer))
    marked = runs(index for index, count in votes.items() if 2 * count > len(answers))
    spans = [(start, end) for start, end in marked if post[start:end].strip()]
    loose = [phrase for phrase in agreed if FileEvidence(post, [], [], [phrase]).unlocated]
    evidence = FileEvidence(post, [*(post[start:end].strip() for start, end in spans), *loose], spans, loose)
    return evidence if by_characters(task) else list(evidence)
