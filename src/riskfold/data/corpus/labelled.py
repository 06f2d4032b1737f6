"""Reading a study's labelled posts, from one file or several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.storage import digest
from riskfold.data.corpus.join import join
from riskfold.data.corpus.mapping import gather_checklist, label_roles, map_file
from riskfold.data.corpus.parts import LabelledPart
from riskfold.data.corpus.placing import without_unplaced_gold
from riskfold.data.corpus.rows import Rows, further_role, is_further, number_users
from riskfold.data.corpus.stack import stack
from riskfold.data.corpus.users import as_timelines, first_users
from riskfold.data.files.download import fetch
from riskfold.data.settings import Data, LabelledFile


def locate_files(
    files: Sequence[LabelledFile], folder: str | None, settings: Data, *, may_download: bool
) -> list[LabelledFile] | None:
    """Return the study's labelled files with their real paths, or None while a download is pending."""
    if not files:
        assert settings.download
        if folder:
            raise Refusal("labelled_folder: it needs the files' names under labelled. Give labelled=FILE.")
        fetched = fetch(settings.download, may_download=may_download)
        return [LabelledFile(file=str(fetched))] if fetched else None
    located = []
    for index, source in enumerate(files):
        if source.path(folder).is_dir():
            raise Refusal(
                f"labelled: {source.path(folder)} is a folder. List its files; or, if the study lists them, "
                "give labelled_folder=DIR in place of labelled=DIR."
            )
        if not (file := locate_file(source, f"labelled.{index}", folder, may_download=may_download)):
            return None
        located.append(file)
    for path, count in Counter(source.path().resolve() for source in located).items():
        if count > 1:
            raise Refusal(f"labelled: {path} is listed {count} times.")
    return located


def locate_file(
    source: LabelledFile, key: str, folder: str | None, *, may_download: bool
) -> LabelledFile | None:
    """Return the file at the config's `key` with its real path, or None while its download is pending."""
    path: Path | None = source.path(folder)
    if source.download and not folder and not source.path().exists():
        way_out = f"put it at {path}, or add: --config labelled_folder=DIR"
        path = fetch(source.download, f"{key}.download", way_out, may_download=may_download)
    return source.model_copy(update={"file": str(path)}) if path else None


def read_corpus(
    files: Sequence[LabelledFile],
    settings: Data,
    codebook: Codebook,
    tasks: Sequence[str],
    further: Sequence[str] = (),
    called: tuple[str, str] | None = None,
    by_user: bool = False,
) -> tuple[Rows, list[str]]:
    """Read the posts with their labels for `tasks`. Also return the remarks that every table must show.

    Of the `further` columns, those that the files have are kept. `called` is the config key and the name
    of a single file that is not under `labelled`.
    With `by_user`, or with a task of users, the posts have timelines.
    """
    parts, by_user = [], by_user or codebook.has_user_task(tasks)
    for index, source in enumerate(files):
        key = f"labelled.{index}"
        name = f"labelled file {index + 1}" if len(files) > 1 else "the labelled file"
        key, name = called or (key, name)
        mapping = map_file(source, key, codebook, tasks, settings.columns, by_user)
        if index == 0 or settings.join in (None, "user"):
            spellings = mapping.spellings | {further_role(column): [column] for column in further}
            mapping = replace(mapping, spellings=spellings)
        parts.append(LabelledPart(source.path(), key, name, mapping, settings))
    if settings.join and len(parts) > 1:
        join(parts, settings.join, codebook, tasks)
        with_posts = parts[:1]
    else:
        stack(parts, codebook, tasks)
        with_posts = parts
    for part in with_posts:
        _gather_checklists(part, codebook, tasks)
    rows = number_users(without_unplaced_gold(_as_rows(parts, with_posts, tasks)))
    if by_user:
        rows = as_timelines(rows, codebook, tasks, parts[0].path)

    remarks = [
        f"{len(part.file.dropped)} bad row(s) of {part.name} were dropped."
        for part in parts
        if part.file.dropped
    ]
    remarks += [f"{finding.sentence}." for finding in rows.findings if finding.for_tables]
    if settings.sample and settings.sample < len(rows.frame):
        # By a hash of the id, which no library version or row order changes.
        frame, ranked = rows.frame, sorted(rows.frame.index, key=digest)
        sample = (
            first_users(frame, ranked, settings.sample)
            if by_user
            else frame[frame.index.isin(ranked[: settings.sample])]
        )
        remarks.append(f"A sample of {len(sample)} out of {len(frame)} posts.")
        rows = replace(rows, frame=sample)
    return rows, remarks


def _gather_checklists(part: LabelledPart, codebook: Codebook, tasks: Sequence[str]) -> None:
    for task in tasks:
        if not (labels := label_roles(codebook, task)):
            continue
        if partial := [record for record in part.kept if not gather_checklist(record.values, task, labels)]:
            sentence = (
                f"{task}: {len(partial)} post(s) of {part.name} have an answer for only some labels, "
                "and count as not annotated"
            )
            part.report(sentence, partial, for_tables=True)


def _further_roles(parts: Sequence[LabelledPart]) -> list[str]:
    """Return the files' further columns. They are stored and shown, so none may hold users or posts."""
    for part in parts:
        private = {part.file.roles.get(role) for role in ("user", "post")}
        for role, column in part.file.roles.items():
            if is_further(role) and column in private:
                raise Refusal(
                    f"{part.path}: {column!r} holds its users or posts, and cannot be a further column."
                )
    return list(dict.fromkeys(role for part in parts for role in part.file.roles if is_further(role)))


def _as_rows(parts: Sequence[LabelledPart], with_posts: Sequence[LabelledPart], tasks: Sequence[str]) -> Rows:
    """Return the kept rows of the parts `with_posts`, with the findings of all `parts`."""
    several = len(parts) > 1
    kept = [record for part in with_posts for record in part.kept]
    has_users = any("user" in part.file.roles for part in parts)
    roles = ["row_id", "user", "post", *tasks] if has_users else ["row_id", "post", *tasks]
    roles += _further_roles(parts)
    if "order" not in tasks and any("order" in part.file.roles for part in parts):
        if any(record.values.get("order") is None for record in kept):
            raise Refusal("labelled: only some posts have an order. Give every file that column, or none.")
        roles.append("order")
    frame = pd.DataFrame({role: [record.values.get(role) for record in kept] for role in roles}, dtype=object)
    # Rows that were left out keep their ids known, and an id's kept row is the one that messages name.
    places = {record.values["row_id"]: (part, record) for part in with_posts for record in part.file.records}
    places |= {record.values["row_id"]: (part, record) for part in with_posts for record in part.kept}
    places.pop(None, None)
    counted = several or parts[0].counts["repeated"]
    return Rows(
        frame.set_index("row_id"),
        has_ids=all("row_id" in part.file.roles for part in with_posts),
        has_users=has_users,
        dropped=[
            row._replace(file=part.path) if several else row for part in parts for row in part.file.dropped
        ],
        unused=[name for part in parts for name in part.file.unused],
        numbers={row_id: record.number for row_id, (_, record) in places.items()},
        texts={row_id: record.text for row_id, (_, record) in places.items() if record.text is not None},
        paths={row_id: part.path for row_id, (part, _) in places.items()} if several else {},
        findings=[finding for part in parts for finding in part.findings],
        file_counts=[{"file": str(part.path), **part.counts} for part in parts] if counted else [],
    )
