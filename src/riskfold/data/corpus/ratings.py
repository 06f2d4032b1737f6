"""Reading several annotators' answers, from files that may overlap in part and in any order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import NOT_ANNOTATED, ChoiceTask, Codebook, SpansTask
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.reading import Reading
from riskfold.data.cells.evidence import FileEvidence, placed_in
from riskfold.data.cells.record import Leniency, pairing_key
from riskfold.data.cells.votes import placing_spans
from riskfold.data.columns import column_spellings, columns_named, find_columns
from riskfold.data.corpus.placing import count_unlocated
from riskfold.data.corpus.read import require_any_task
from riskfold.data.corpus.rows import Rows, read_rows
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.files.grid import Sheet, Spellings, header_key, is_blank
from riskfold.data.settings import (
    AnnotatorFile,
)
from riskfold.data.tools.exports import read_table

# No task's name holds a space.
ANNOTATOR = "annotator number"
# While files are paired: what pairs a row with others, and the post as its file has it.
KEY, TEXT = "post key", "post text"
# Repeated texts are mostly short and easy. To count each once, or not at all, would bias the agreement.
MAX_REPEATED_TEXTS, FEW_REPEATS = 0.02, 5


@dataclass(frozen=True)
class Ratings:
    """The answers to the posts that two annotators or more have."""

    # In the order of their numbers.
    annotators: list[str]
    # A row for each post and annotator. `post`, `user` and `ANNOTATOR` are numbers. Each task has a column,
    # with None where it is not annotated, and a spans task also has its `characters_column`.
    frame: pd.DataFrame
    # Counts and the codebook's names only: these go into tables that are shared.
    remarks: list[str]
    # What may have been read otherwise than it was meant. These name files.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Annotator:
    name: str
    sheet: Sheet
    spellings: Spellings
    # The roles whose columns the user named.
    named: set[str]

    @property
    def lacks_posts(self) -> bool:
        return not columns_named(self.sheet.header, self.spellings["post"])


def characters_column(task: str) -> str:
    """Return the name of the column that has a task's phrases as `Evidence`, where their places are known."""
    return f"{task} (characters)"


def read_ratings(files: Sequence[AnnotatorFile], codebook: Codebook) -> Ratings:
    annotators = _annotators(files, codebook)
    rows = _read(annotators, codebook)
    remarks: list[str] = []
    frame = _paired(annotators, rows, remarks)
    tasks = [task for task in codebook.tasks if task in frame]
    frame = _of_shared_posts(frame, tasks)
    if frame.empty:
        raise Refusal(
            "No post has two annotators' answers to one task. Posts are paired by their ids if every file "
            "has them, and else by their text."
        )
    for task in tasks:
        if isinstance(codebook.tasks[task], SpansTask):
            frame = _with_characters(frame, task, remarks)
    frame = frame.assign(user=_users(frame, remarks), post=pd.factorize(frame[KEY], sort=True)[0])
    frame = frame.drop(columns=[KEY, TEXT]).sort_values(["post", ANNOTATOR], ignore_index=True)
    notes = [note for read in rows for note in read.notes]
    for annotator, read in zip(annotators, rows, strict=True):
        notes += [f"{annotator.sheet.path}: {finding.sentence}." for finding in read.findings]
    return Ratings([annotator.name for annotator in annotators], frame, remarks, list(dict.fromkeys(notes)))


def _annotators(files: Sequence[AnnotatorFile], codebook: Codebook) -> list[_Annotator]:
    annotators = []
    for source in files:
        name, tasks = source.file, list(codebook.tasks)
        if others := [other for other in files if other is not source and other.same_file(source)]:
            # A column that two annotators share would agree with itself.
            taken = {(task, header_key(column)) for other in others for task, column in other.columns.items()}
            named = {task: source.columns[task] for task in tasks if task in source.columns}
            tasks = [task for task, column in named.items() if (task, header_key(column)) not in taken]
            if not tasks:
                raise Refusal(
                    f"{name} is given for several annotators, and would agree with itself. "
                    "Name another column of a task for each of them."
                )
            columns = ", ".join(named[task] for task in tasks)
            name = columns if len(others) == len(files) - 1 else f"{name} ({columns})"
        spellings = column_spellings(codebook, ["row_id", "user", "post", *tasks], source.columns)
        sheets = read_each_annotator(source.path, spellings, codebook)
        for person, sheet in sheets.items():
            shown = name if len(sheets) == 1 else person if len(files) == 1 else f"{name}: {person}"
            annotators.append(_Annotator(shown, sheet, spellings, spellings.keys() & source.columns.keys()))
    if len(annotators) < 2:
        raise Refusal(
            "Agreement needs two annotators or more. Give a file for each, or name a column for each. "
            "If a column holds their names, set reading.annotator_column in the codebook."
        )
    return annotators


def read_each_annotator(path: Path, wanted: Spellings, codebook: Codebook) -> dict[str, Sheet]:
    """Return each annotator's sheet by name, whatever `reading.annotator` says.

    A file that names no annotator gives one sheet, under the name "".
    """
    named = Reading(annotator=None, annotator_column=codebook.reading.annotator_column)
    sheet = read_table(path, wanted, codebook.read_as(named, "reading"))
    if not sheet.annotations:
        return {"": sheet}
    rows = defaultdict(list)
    for annotation, row in zip(sheet.annotations, sheet.rows, strict=True):
        rows[annotation.annotator].append(row)
    return {name: replace(sheet, rows=rows[name], annotations=()) for name in sorted(rows)}


def _read(annotators: Sequence[_Annotator], codebook: Codebook) -> list[Rows]:
    """Read each annotator's rows. Evidence has its places wherever one of the files has the post."""
    codebook = placing_spans(codebook)
    posts: dict[str, str] = {}
    rows = {}
    for number, annotator in sorted(enumerate(annotators), key=lambda pair: pair[1].lacks_posts):
        spellings = annotator.spellings
        leniency = Leniency(allow_missing=True, helpful=["post", "user"], posts=posts)
        read = rows[number] = read_rows(
            _with_skipped_rows_marked(annotator, codebook), spellings, annotator.named, codebook, leniency
        )
        require_any_task(annotator.name, read, spellings, codebook)
        if read.has_ids:
            posts |= read.texts
    return [rows[number] for number in range(len(annotators))]


def _with_skipped_rows_marked(annotator: _Annotator, codebook: Codebook) -> Sheet:
    """Mark each row as not annotated that lacks a choice and every other answer too.

    In a sheet that lists all posts, the blanks of a skipped one would count as no label and no evidence.
    """
    places = find_columns(annotator.sheet.header, annotator.spellings, codebook, (), ())
    columns = {role: index for role, index in places.columns.items() if role in codebook.tasks}
    if not any(isinstance(codebook.tasks[task], ChoiceTask) for task in columns):
        return annotator.sheet
    answers = {*columns.values(), *(index for ticks in places.ticks.values() for index in ticks.values())}
    rows = []
    for number, cells in annotator.sheet.rows:
        if all(is_blank(cell) for index, cell in enumerate(cells) if index in answers):
            cells = [NOT_ANNOTATED if index in answers else cell for index, cell in enumerate(cells)]
        rows.append((number, cells))
    return replace(annotator.sheet, rows=rows)


def _paired(annotators: Sequence[_Annotator], rows: Sequence[Rows], remarks: list[str]) -> pd.DataFrame:
    """Return all rows, each with its `KEY` and `TEXT`, and add to `remarks`."""
    frames = []
    for number, read in enumerate(rows):
        texts = read.frame.get("post")
        frames.append(read.frame.assign(**{ANNOTATOR: number, TEXT: texts, KEY: read.frame.index}))
    frame = pd.concat(frames, ignore_index=True).drop(columns="post", errors="ignore").astype(object)
    frame = frame.where(frame.notna(), None).astype({ANNOTATOR: int})
    texts = frame[TEXT].map(pairing_key, na_action="ignore")
    # Columns of one file are paired by their row.
    one_sheet = all(annotator.sheet == annotators[0].sheet for annotator in annotators)
    if all(read.has_ids for read in rows) or (one_sheet and not any(read.has_ids for read in rows)):
        _check_ids(frame, texts, remarks)
        return frame
    for annotator, read in zip(annotators, rows, strict=True):
        if "post" not in read.frame:
            raise Refusal(
                f"Posts are paired by id or by text, never by their order, and {annotator.name} has no "
                f"column of posts{', while another file has no ids' if read.has_ids else ' or ids'}. "
                "Name the column of the role row_id or post, or add one."
            )
    if without_text := int(texts.isna().sum()):
        remarks.append(f"{without_text} row(s) have no post to be paired by, and are left out.")
    frame = frame.assign(**{KEY: texts}).dropna(subset=KEY)
    orders = {tuple(of_annotator) for _, of_annotator in frame.groupby(ANNOTATOR)[KEY]}
    # In files with the same texts in the same order, equal texts pair in turn, unless sorting mixed them.
    if len(orders) == 1 and (order := [text.casefold() for text in orders.pop()]) != sorted(order):
        turns = frame.groupby([KEY, ANNOTATOR]).cumcount()
        return frame.assign(**{KEY: frame[KEY].where(turns == 0, frame[KEY] + "\n" + turns.astype(str))})
    # Which copy of a text answers which copy in another file cannot be known.
    repeats = frame.duplicated([KEY, ANNOTATOR])
    if repeats.sum() > max(MAX_REPEATED_TEXTS * len(frame), FEW_REPEATS):
        raise Refusal(
            f"{repeats.sum()} row(s) repeat the text of another, so posts cannot be paired by their text. "
            "Name the column of their ids, or several, as in --column row_id=thread+turn."
        )
    frame = frame[~frame.drop(columns=[TEXT, "user"], errors="ignore").map(repr).duplicated()]
    unclear = frame[KEY][frame.duplicated([KEY, ANNOTATOR])].unique()
    if len(unclear):
        remarks.append(
            f"{len(unclear)} text(s) stand twice in one file with different answers, and are left out."
        )
    return frame[~frame[KEY].isin(unclear)]


def _check_ids(frame: pd.DataFrame, texts: pd.Series, remarks: list[str]) -> None:
    """Refuse an id that stands for two posts, as when each export counts from 1. Add to `remarks`."""
    versions = texts.dropna().str.replace(" ", "").groupby(frame[KEY]).nunique()
    refuse_if_any(
        "The annotators' files give one id to different posts. Remove the ids to pair the posts by their "
        "text, or the posts to pair them by id",
        [f"the id {key[:MAX_QUOTED_CHARS]!r}" for key in versions.index[versions > 1]],
    )
    alone = frame[~frame[KEY].duplicated(keep=False)]
    if unpaired := int((alone.groupby(texts)[ANNOTATOR].nunique() > 1).sum()):
        remarks.append(f"{unpaired} text(s) have other ids in other files, and so were not paired.")


def _of_shared_posts(frame: pd.DataFrame, tasks: Sequence[str]) -> pd.DataFrame:
    """Return the rows of the posts that have two answers to some task."""
    answers = frame[list(tasks)].notna().groupby(frame[KEY]).transform("sum")
    return frame[(answers > 1).any(axis=1)]


def _with_characters(frame: pd.DataFrame, task: str, remarks: list[str]) -> pd.DataFrame:
    """Give the task as plain phrases, and as their places in one copy of each post. Add to `remarks`."""
    copies: dict[str, str] = {}
    for key, answer in zip(frame[KEY], frame[task], strict=True):
        if isinstance(answer, FileEvidence):
            copies[key] = min(answer.post, copies.get(key, answer.post))
    placed = []
    for key, answer in zip(frame[KEY], frame[task], strict=True):
        # Phrases of which none is in the post mark nothing, but do not say that there is no evidence.
        has_places = isinstance(answer, FileEvidence) and (answer.spans or not answer.unlocated)
        placed.append(placed_in(copies[key], answer) if has_places else None)
    if unlocated := count_unlocated(frame[task]):
        remarks.append(f"{task}: {unlocated} phrase(s) are not in their post, and mark no characters.")
    if unplaced := frame[task].count() - sum(answer is not None for answer in placed):
        remarks.append(
            f"{task}: Character F1 leaves out {unplaced} answer(s) that have no post, or no phrase in it."
        )
    characters = pd.Series(placed, frame.index, dtype=object)
    return frame.assign(
        **{task: frame[task].map(list, na_action="ignore"), characters_column(task): characters}
    )


def _users(frame: pd.DataFrame, remarks: list[str]) -> pd.Series:
    """Give each row's user a number, and add to `remarks`. A post with none counts as a user."""
    # A name has no outer spaces, so none can equal these.
    users = " " + frame[KEY]
    if "user" in frame:
        names = frame["user"].groupby(frame[KEY])
        if differing := int((names.nunique() > 1).sum()):
            # Annotation tools call the annotator their user.
            remarks.append(
                f"The files give {differing} post(s) different users, so no user is taken as known."
            )
        else:
            users = names.transform("first").fillna(users)
    return pd.Series(pd.factorize(users, sort=True)[0], frame.index)
