"""The answer files of a study's systems, read while planning so that a bad one stops the run at once."""

from pathlib import Path

import pandas as pd

from riskfold.core.digests import OWN_FILE
from riskfold.core.errors import Refusal
from riskfold.core.sources import AnswerFiles
from riskfold.data.answer_files import pair_with_posts, read_answer_file, read_own_labels, refuse_gold
from riskfold.data.download import fetch, file_name
from riskfold.data.read import Rows
from riskfold.study.config import Study
from riskfold.systems.base import System

# Before a task's name: its gold labels. No task's own name holds a space.
GOLD = "gold "


def read_answers_of(
    system: System,
    study: Study,
    posts: dict[str, Rows],
    *,
    may_download: bool,
) -> dict[str, pd.DataFrame]:
    """A table for each split of `posts`, and for the file's own labels. Empty while a download is pending."""
    name, entry, tasks, codebook = system.name, system.answer_files, system.tasks, system.codebook
    assert entry
    if not (path := _answers_file(name, entry, study, may_download)):
        return {}
    try:
        answers = read_answer_file(path, codebook, tasks, entry, posts["heldout"])
        tables = {"heldout": pair_with_posts(path, answers, posts["heldout"])}
        refuse_gold(path, tables["heldout"], posts["heldout"], entry.columns)
        if entry.own_labels:
            gold = read_own_labels(path, codebook, tasks, entry, posts["heldout"])
            given = answers.frame[list(entry.own_labels)].assign(user=gold.pop("user")).reset_index(drop=True)
            tables[OWN_FILE] = given.join(gold.reset_index(drop=True).add_prefix(GOLD)).rename_axis("row_id")
        for split, file in {"unlabelled": entry.unlabelled_file, "test": entry.test_file}.items():
            if split not in posts:
                continue
            if not file:
                raise Refusal(f"it is part of the final system, so give its {split}_file.")
            path = Path(file).expanduser()
            answers = read_answer_file(path, codebook, tasks, entry, posts[split])
            tables[split] = pair_with_posts(path, answers, posts[split])
            if split == "test":
                refuse_gold(path, tables[split].filter(list(posts[split].frame)), posts[split], entry.columns)
    except Refusal as refusal:
        raise Refusal(f"systems.{name}: {refusal}") from None
    return tables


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
