"""Corrections: verdicts on labelled posts, which replace their labels as the study is read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from riskfold.core.codebook import NOT_ANNOTATED, ChoiceTask, Codebook, LabelledTask, spelling_key
from riskfold.core.errors import Refusal, refuse_if_any, suggest
from riskfold.core.formulas import unguard
from riskfold.core.timelines import last_post_ids, timelines_of
from riskfold.data.cells.answers import CellReader
from riskfold.data.cells.record import Leniency
from riskfold.data.corpus.later_labels import open_labels, read_labels
from riskfold.data.corpus.mapping import ABSENT, PRESENT, USUAL_TICKS
from riskfold.data.corpus.matching import NO_MATCH, identities, match_posts
from riskfold.data.corpus.parts import same_value
from riskfold.data.faults import MAX_QUOTED_CHARS, BadCell
from riskfold.data.files.grid import Sheet
from riskfold.data.settings import Data, LabelledFile
from riskfold.data.tools.samples import unescape

# The column of `private/labels.csv` that people fill in.
VERDICT = "verdict"
PRESENCE = USUAL_TICKS | {ABSENT: ABSENT, PRESENT: PRESENT}


class Verdict(NamedTuple):
    """What one post's answer to one task should be."""

    row_id: str
    post: str | None
    task: str
    # With `label`, it says only whether that label of a checklist is present.
    answer: Any
    label: str | None = None

    def applied_to(self, earlier: Any, task: LabelledTask | Any) -> Any:
        if self.label is None:
            return self.answer
        if earlier is None:
            # Nobody has judged its other labels.
            return None
        if (self.label in earlier) == self.answer:
            return earlier
        return [label for label in task.labels if (label in earlier) != (label == self.label)]


def correct(
    parts: Sequence[pd.DataFrame],
    files: Sequence[LabelledFile],
    settings: Data,
    codebook: Codebook,
    tasks: Sequence[str],
) -> tuple[list[pd.DataFrame], list[str]]:
    """Return a study's tables of posts with their corrected labels, and what every table must say of that.

    A later file wins over an earlier one. An id that several parts have means the post of the first.
    """
    if not files:
        return list(parts), []
    posts = pd.concat([part["post"] for part in parts])
    known, places = (
        identities(posts),
        [(at, row_id) for at, part in enumerate(parts) for row_id in part.index],
    )
    texts = posts[~posts.index.duplicated()].to_dict()
    last_ids = [last_post_ids(timelines_of(part)) for part in parts]
    answers: dict[tuple[int, str], dict[str, Any]] = defaultdict(dict)
    for index, source in enumerate(files):
        verdicts = _read_verdicts(source, f"corrections.{index}", settings, codebook, tasks, texts)
        if not verdicts:
            raise Refusal(f"corrections: {source.path()} has no verdict on any of the study's tasks.")
        positions = _positions(verdicts, known)
        refuse_if_any(
            f"corrections: {source.path()} has posts that the study lacks, or has with another text",
            # A sample of the data lacks most.
            [f"the id {row_id[:MAX_QUOTED_CHARS]!r}" for row_id, at in positions.items() if at == NO_MATCH]
            * (settings.sample is None),
        )
        for verdict in verdicts:
            part, row_id = places[positions[verdict.row_id]]
            if positions[verdict.row_id] != NO_MATCH and verdict.task in parts[part]:
                if verdict.task in codebook.user_tasks:
                    row_id = last_ids[part][row_id]
                given = answers[part, verdict.task]
                earlier = given.get(row_id, parts[part][verdict.task][row_id])
                given[row_id] = verdict.applied_to(earlier, codebook.tasks[verdict.task])

    corrected, reviewed, changed = list(parts), Counter[str](), Counter[str]()
    for (part, task), given in answers.items():
        first = parts[part][task]
        changes = {key: answer for key, answer in given.items() if not same_value(task, first[key], answer)}
        cells = pd.Series([changes.get(key, answer) for key, answer in first.items()], first.index, object)
        corrected[part] = corrected[part].assign(**{task: cells})
        reviewed[task] += len(given)
        changed[task] += len(changes)
    counts = [
        f"{task} in {changed[task]} of {reviewed[task]} {codebook.tasks[task].unit}(s)"
        for task in tasks
        if reviewed[task]
    ]
    return corrected, [f"A second look at some labels changed {', '.join(counts)}."] if counts else []


def _positions(verdicts: Sequence[Verdict], known: pd.DataFrame) -> dict[str, int]:
    """Return by a file's id the position of its post among the `known` ones."""
    named = identities(pd.Series({verdict.row_id: verdict.post for verdict in verdicts}, dtype=object))
    return dict(zip(named["row_id"], match_posts(known, named, named["text"].isna()), strict=True))


def _read_verdicts(
    source: LabelledFile,
    key: str,
    settings: Data,
    codebook: Codebook,
    tasks: Sequence[str],
    texts: Mapping[str, str],
) -> list[Verdict]:
    sheet, mapping = open_labels(source, key, codebook, tasks, settings.columns)
    if sheet.named(["task"]) and sheet.named([VERDICT]):
        listed = _listed_verdicts(sheet, codebook.read_as(source.reading, f"{key}.reading"))
        return [verdict for verdict in listed if verdict.task in tasks]
    # A blank cell is no verdict, or it would wipe out a checklist that nobody has looked at.
    rows = read_labels(sheet, mapping, tasks, Leniency(allow_missing=True, blank="missing", posts=texts))
    return [
        Verdict(row_id, row["post"], task, row[task])
        for row_id, row in rows.to_dict("index").items()
        for task in tasks
        if row[task] is not None
    ]


def _listed_verdicts(sheet: Sheet, codebook: Codebook) -> Iterator[Verdict]:
    """Read the list of labels to look at again, which has a row for each doubtful label."""
    names = ("row_id", "post", "task", "label", VERDICT)
    rows = zip(*(sheet.texts(sheet.spelling_of(name)) for name in names), strict=True)
    problems = []
    for (number, _), (row_id, post, task, label, said) in zip(sheet.rows, rows, strict=True):
        if not said:
            continue
        try:
            yield Verdict(unguard(row_id), str(unescape(post)) or None, *_read(codebook, task, label, said))
        except BadCell as fault:
            problems.append(f"row {number}: {fault}")
    refuse_if_any(f"corrections: {sheet.path} has verdicts that cannot be read", problems)


def _read(codebook: Codebook, task: str, label: str, said: str) -> tuple[str, Any, str | None]:
    """Return the task, the answer and the label of one row's verdict."""
    labelled = [name for name, asked in codebook.tasks.items() if isinstance(asked, LabelledTask)]
    task = _spelt_as(task, labelled, "choice or checklist")
    asked = codebook.tasks[task]
    assert isinstance(asked, LabelledTask)
    if isinstance(asked, ChoiceTask) or spelling_key(said) == NOT_ANNOTATED:
        return task, CellReader(task, codebook, [said]).read(said), None
    if spelling_key(said) not in PRESENCE:
        raise BadCell(f"the verdict on a checklist's label is {PRESENT} or {ABSENT}")
    return task, PRESENCE[spelling_key(said)] == PRESENT, _spelt_as(label, list(asked.labels), "label")


def _spelt_as(text: str, names: Sequence[str], what: str) -> str:
    if not (name := {spelling_key(name): name for name in names}.get(spelling_key(unguard(text)))):
        raise BadCell(f"{text[:MAX_QUOTED_CHARS]!r} is no {what}; {suggest(text[:MAX_QUOTED_CHARS], names)}")
    return name
