"""The answer files of a study's systems, read while planning so that a bad one stops the run at once."""

from pathlib import Path

import pandas as pd

from riskfold.core.digests import OWN_FILE
from riskfold.core.errors import Refusal
from riskfold.core.predictions import TEST, Split, split_of_test
from riskfold.core.sources import AnswerFiles
from riskfold.data.cells.record import pairing_key
from riskfold.data.corpus.answer_files import pair_with_posts, read_answer_file, read_own_labels, refuse_gold
from riskfold.data.corpus.rows import Rows
from riskfold.data.files.download import fetch, file_name
from riskfold.study.config import Study
from riskfold.systems.base import System

# Before a task's name: its gold labels. No task's own name holds a space.
GOLD = "gold "
_CLASH = (
    "{} also answers another part of the study, in which the same ids stand for other posts. "
    "Add a post column, or give each part a file with only its own answers."
)


def read_answers_of(
    system: System,
    study: Study,
    posts: dict[str, Rows],
    labelled: Rows,
    *,
    may_download: bool,
) -> dict[str, pd.DataFrame]:
    """Read imported answers for each split and for the file's own labels, unless a download is due.

    `labelled` are the posts that are learnt from.
    """
    name, entry, tasks, codebook = system.name, system.answer_files, system.tasks, system.codebook
    assert entry
    if not (path := _answers_file(name, entry, study, may_download)):
        return {}
    try:
        answers = read_answer_file(path, codebook, tasks, entry, posts["heldout"])
        _refuse_clashing_ids(path, answers, posts["heldout"], [labelled, *posts.values()])
        main_file, tables = path, {"heldout": pair_with_posts(path, answers, posts["heldout"])}
        refuse_gold(path, tables["heldout"], posts["heldout"], entry.columns)
        if entry.own_labels:
            gold = read_own_labels(path, codebook, tasks, entry, posts["heldout"])
            given = answers.frame[list(entry.own_labels)].assign(user=gold.pop("user")).reset_index(drop=True)
            tables[OWN_FILE] = given.join(gold.reset_index(drop=True).add_prefix(GOLD)).rename_axis("row_id")
        for split, (key, file) in _files_for_new_posts(entry, study, path).items():
            if split not in posts:
                continue
            if not file:
                raise Refusal(f"it must answer the {split} posts, so give its {key}.")
            path = Path(file).expanduser()
            answers = read_answer_file(path, codebook, tasks, entry, posts[split])
            _refuse_clashing_ids(path, answers, posts[split], [labelled, *posts.values()])
            if path == main_file and _clashes(answers, posts[split], posts["heldout"]):
                raise Refusal(_CLASH.format(path))
            tables[split] = pair_with_posts(path, answers, posts[split])
            if split != "unlabelled":
                refuse_gold(path, tables[split].filter(list(posts[split].frame)), posts[split], entry.columns)
    except Refusal as refusal:
        raise Refusal(f"systems.{name}: {refusal}") from None
    return tables


def _refuse_clashing_ids(path: Path, answers: Rows, posts: Rows, parts: list[Rows]) -> None:
    """Refuse answers whose ids fit two files, as when each numbers its posts from 1."""
    further = answers.frame.index.difference([*posts.numbers, *posts.frame.index])
    if any(further.isin(part.frame.index).any() and _clashes(answers, posts, part) for part in parts):
        raise Refusal(_CLASH.format(path))


def _clashes(answers: Rows, first: Rows, other: Rows) -> bool:
    """Return whether an answer that is known by its id alone could be to either of two different posts."""
    if "post" in answers.frame or not (answers.has_ids and first.has_ids and other.has_ids):
        return False
    ids = answers.frame.index.intersection(first.frame.index).intersection(other.frame.index)
    ours, theirs = (rows.frame.loc[ids, "post"].map(pairing_key) for rows in (first, other))
    return bool((ours != theirs).any())


def _files_for_new_posts(
    entry: AnswerFiles, study: Study, main_file: Path
) -> dict[Split, tuple[str, str | None]]:
    """Return, for each split, the config key of its answers and their file."""
    files = {"unlabelled": ("unlabelled_file", entry.unlabelled_file)}
    for name, test in study.test_sets.items():
        key = "test_file" if name == TEST else f"test_files.{name}"
        files[split_of_test(name)] = (
            key,
            entry.file_for_test(name) or (str(main_file) if test.column else None),
        )
    return files


def _answers_file(name: str, entry: AnswerFiles, study: Study, may_download: bool) -> Path | None:
    if entry.file:
        return Path(entry.file).expanduser()
    assert entry.download
    name_on_server = file_name(entry.download)
    for source in study.labelled:
        if (copy := source.path(study.labelled_folder).with_name(name_on_server)).is_file():
            return copy
    way_out = f"put {name_on_server} beside the labelled file. To do without it, list {name} under not_run."
    return fetch(entry.download, f"systems.{name}.download", way_out, may_download=may_download)
