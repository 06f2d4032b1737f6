"""All labelled posts of a study, read and divided into its parts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.predictions import split_of_test
from riskfold.core.timelines import IS_ORDERED, PLACE, with_labels_on_last_posts
from riskfold.data.corpus.corrections import correct
from riskfold.data.corpus.labelled import locate_file, locate_files, read_corpus
from riskfold.data.corpus.rows import Rows, further_role
from riskfold.data.settings import LabelledFile, PostsApart
from riskfold.data.splits.copies import copies_of
from riskfold.data.splits.kept_apart import split_rows
from riskfold.data.splits.leaks import missing_user_notes, shared_users
from riskfold.data.splits.unscored import is_seen, with_copies_flagged
from riskfold.data.tools.samples import SAMPLE_COLUMN
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup

VALIDATION = "validation"


@dataclass(frozen=True)
class TestPosts:
    """The posts of a test set, and what its tables must say of them."""

    rows: Rows
    remarks: list[str]
    # The users that they share with the posts that were learnt from.
    leaks: list[str]


@dataclass(frozen=True)
class StudyPosts:
    """A study's labelled posts."""

    # Those that models learn from. Without a validation part, folds hold them out in turn.
    labelled: Rows
    validation: Rows | None
    # By name.
    tests: dict[str, TestPosts]
    # What every table must say.
    remarks: list[str] = field(default_factory=list)


def read_study_posts(
    study: Study, codebook: Codebook, lineup: Lineup, tasks: Sequence[str], *, may_download: bool
) -> StudyPosts | None:
    """Read the posts with their labels for `tasks`, or return None while a download is pending."""
    files = locate_files(study.labelled, study.labelled_folder, study.data, may_download=may_download)
    located = {
        key: _locate(key, part, study, may_download)
        for key, part in study.evaluation_sets.items()
        if part.file
    }
    if files is None or None in located.values():
        return None
    _refuse_repeated_files(files, located)
    by_column = {key: part for key, part in study.evaluation_sets.items() if part.column}
    further = [*study.further_columns, SAMPLE_COLUMN]
    labelled, remarks = read_corpus(files, study.data, codebook, tasks, further)
    _refuse_user_names(labelled, study.further_columns)
    for key, part in by_column.items():
        _require_column(labelled, str(part.column), f"{key}.column", "the labelled posts")
    labelled, parts, left_out = split_rows(labelled, by_column) if by_column else (labelled, {}, [])
    remarks += left_out

    def read(key: str, name: str, tasks: Sequence[str], by_user: bool = False) -> tuple[Rows, list[str]]:
        if not (file := located.get(key)):
            return parts[key], []
        whole = study.data.model_copy(update={"sample": None, "join": None})

        def read_file(source: LabelledFile) -> tuple[Rows, list[str]]:
            return read_corpus([source], whole, codebook, tasks, further, (key, name), by_user)

        rows, notes = read_file(file)
        _refuse_user_names(rows, study.further_columns)
        if unshared := _unshared_keys(files, file, rows, lambda source: read_file(source)[0]):
            raise Refusal(
                f"{key}: The {unshared} of a labelled file were not applied to {name}, and would change it. "
                f"Repeat them under {key}, or set them to {{}} there."
            )
        return rows, [note if name in note else f"In {name}, {note}" for note in notes]

    learnt_from, validation = {"labelled": labelled}, None
    if study.validation:
        validation, notes = read(VALIDATION, "the validation file", tasks)
        _refuse_shared_users(learnt_from, VALIDATION, validation, codebook)
        validation, seen = _without_copies(learnt_from, VALIDATION, VALIDATION, validation, codebook)
        remarks += [*notes, *seen, *_leaks(learnt_from, VALIDATION, validation)]
        if not (labelled.has_users and validation.has_users):
            remarks.append("With no user column, one writer's posts can be in both training and evaluation.")
        learnt_from[VALIDATION] = validation
    else:
        remarks += missing_user_notes(labelled)
    for column in study.data.keep:
        _require_column(labelled, column, "data.keep", "the labelled posts")
    for column in study.tables.by:
        scored = "the validation posts" if validation else "the labelled posts"
        _require_column(validation or labelled, column, "tables.by", scored)

    tests = {}
    for name in study.test_sets:
        tested = [
            task for task in codebook.tasks if any(task == asked for _, asked in lineup.tested_pairs(name))
        ]
        by_user = lineup.reads_users(split_of_test(name))
        rows, notes = read(study.test_key(name), "the test file", tested, by_user)
        if not rows.has_users:
            notes.append("The test file has no user column, so each post counts as a user.")
        _refuse_shared_users(learnt_from, study.test_key(name), rows, codebook)
        if IS_ORDERED in labelled.frame and PLACE in rows.frame and IS_ORDERED not in rows.frame:
            notes.append("The test file has no order, and so no early alarms.")
        rows, seen = _without_copies(learnt_from, study.test_key(name), "test", rows, codebook)
        tests[name] = TestPosts(rows, [*notes, *seen], _leaks(learnt_from, "test", rows))
    return _corrected(StudyPosts(labelled, validation, tests, remarks), study, codebook, tasks)


def _corrected(posts: StudyPosts, study: Study, codebook: Codebook, tasks: Sequence[str]) -> StudyPosts:
    # The held-out posts come first, as theirs are the ids that the lists of errors give.
    parts = [*filter(None, [posts.validation]), posts.labelled, *(test.rows for test in posts.tests.values())]
    frames = [with_labels_on_last_posts(part.frame, codebook.user_tasks) for part in parts]
    frames, remarks = correct(frames, study.corrections, study.data, codebook, tasks)
    rows = (replace(part, frame=frame) for part, frame in zip(parts, frames, strict=True))
    return StudyPosts(
        validation=posts.validation and next(rows),
        labelled=next(rows),
        tests={name: replace(test, rows=next(rows)) for name, test in posts.tests.items()},
        remarks=[*posts.remarks, *remarks],
    )


def _locate(key: str, part: PostsApart, study: Study, may_download: bool) -> LabelledFile | None:
    # `labelled_folder` stands in for downloads. Another corpus lies elsewhere.
    return locate_file(part, key, study.labelled_folder if part.download else None, may_download=may_download)


def _refuse_repeated_files(files: Sequence[LabelledFile], located: dict[str, LabelledFile | None]) -> None:
    if (validation := located.get(VALIDATION)) and validation.path().resolve() in {
        file.path().resolve() for file in files
    }:
        raise Refusal(f"validation: {validation.file} is a labelled file too. Give `column` and `value`.")


def _unshared_keys(
    labelled: Sequence[LabelledFile], file: LabelledFile, rows: Rows, read: Callable[[LabelledFile], Rows]
) -> str | None:
    """Name the keys of a labelled file that `file` lacks, if they fit it too but give other `rows`."""
    for keys in _keys_to_try(labelled, file):
        with suppress(Refusal):
            other = read(file.model_copy(update=keys)).frame
            if not other.map(repr).equals(rows.frame.map(repr)):
                return " and ".join(f"`{key}`" for key in keys)
    return None


def _keys_to_try(labelled: Sequence[LabelledFile], file: LabelledFile) -> Iterator[dict[str, Any]]:
    """Yield each key that a labelled file has and `file` lacks, then all of them together."""
    for source in labelled:
        given = {
            # A null says what that one file lacks.
            "columns": {role: name for role, name in source.columns.items() if name},
            "values": source.values,
            "reading": source.reading if source.reading.model_fields_set else None,
        }
        keys = {key: value for key, value in given.items() if value and key not in file.model_fields_set}
        yield from ({key: value} for key, value in keys.items())
        if len(keys) > 1:
            yield keys


def _refuse_user_names(rows: Rows, columns: Sequence[str]) -> None:
    """Refuse a further column that holds the users, since further columns are stored and shown."""
    names = {row_id: name for row_id, name in rows.user_names.items() if row_id in rows.frame.index}
    for column in columns:
        cells = rows.frame.get(further_role(column))
        if names and cells is not None and cells[list(names)].to_dict() == names:
            raise Refusal(f"{column!r} holds the posts' users, and cannot be a further column.")


def _require_column(rows: Rows, column: str, key: str, posts: str) -> None:
    if further_role(column) not in rows.frame:
        others = f" Their unused columns are {', '.join(map(repr, rows.unused))}." if rows.unused else ""
        raise Refusal(f"{key}: {posts} have no column {column!r}, or have two.{others}")


def _without_copies(
    learnt_from: dict[str, Rows], key: str, name: str, rows: Rows, codebook: Codebook
) -> tuple[Rows, list[str]]:
    """Mark the copies of training posts as seen, and return the rows with a note for the tables."""
    seen = copies_of([known.frame for known in learnt_from.values()], rows.frame)
    copies = f"are copies of {' or '.join(learnt_from)} posts"
    if len(seen) == len(rows.frame):
        raise Refusal(f"{key}: all of its {len(seen)} posts {copies}, so none is held out.")
    frame, notes = with_copies_flagged(rows.frame, seen, codebook.tasks, name, copies)
    return replace(rows, frame=frame), notes


def _refuse_shared_users(learnt_from: dict[str, Rows], key: str, rows: Rows, codebook: Codebook) -> None:
    """Refuse users on both sides of a split, as a model would be taught the label that it is scored on."""
    if not (tasks := list(filter(rows.frame.__contains__, codebook.user_tasks))):
        return
    for part, known in learnt_from.items():
        for leak in shared_users(known, key, rows, part):
            raise Refusal(
                f"{key}: {leak.sentence}, and {tasks[0]} is a task of users. Keep each user in one part. "
                "If they are other people under the same names, rename them."
            )


def _leaks(learnt_from: dict[str, Rows], name: str, rows: Rows) -> list[str]:
    """Describe the users that the scored rows share with the training posts."""
    scored = replace(rows, frame=rows.frame[~is_seen(rows.frame)])
    return [
        f"{leak.sentence}."
        for part, known in learnt_from.items()
        for leak in shared_users(known, name, scored, part)
    ]
