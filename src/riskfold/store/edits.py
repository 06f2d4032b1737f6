"""Keeps the results that a person has edited, before the workflow replaces or removes them."""

import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from riskfold.core import storage
from riskfold.core.checksums import checksums, file_checksum
from riskfold.core.errors import bullet_list
from riskfold.store.folder import ResultsFolder


def for_people(folder: ResultsFolder, paths: Iterable[Path]) -> list[Path]:
    """Select the files that a person might edit. All in `stale/` count, except a corpus's dataset."""
    places = [
        *(folder.tables, folder.report_record.parent, folder.for_paper(""), folder.errors_page.parent),
        *(folder.report, folder.model_card, folder.macros, folder.submission, folder.predictor),
        *(folder.metrics, folder.test_metrics, folder.test_metrics_alone, folder.thresholds, folder.stale),
    ]
    dataset = ResultsFolder(folder.stale).corpus
    return [
        path
        for path in dict.fromkeys(paths)
        if any(map(path.is_relative_to, places)) and not path.is_relative_to(dataset) and path.is_file()
    ]


def edited(folder: ResultsFolder, paths: Iterable[Path]) -> list[Path]:
    """Select the files that a person might have edited: their checksums are unknown or differ."""
    if not (present := for_people(folder, paths)):
        return []
    written = {
        ((record.parent / name).resolve(), checksum)
        for record in _records(folder)
        for name, checksum in storage.read_record(record).get("files", {}).items()
    }
    return [
        path
        for path in present
        if (path.resolve(), file_checksum(path)) not in written
        # A stored table or record holds its own checksum.
        and not storage.read_record(path).get(storage.SEALED)
    ]


def keep_edits(folder: ResultsFolder, paths: Iterable[Path]) -> None:
    """Move any edited files to `kept_edits/`, where nothing is ever replaced or removed."""
    kept = []
    for path in edited(folder, paths):
        home = folder.stale if path.is_relative_to(folder.stale) else folder.root
        place = folder.kept_edits / path.relative_to(home)
        numbered = (place.with_stem(f"{place.stem}.{number}") for number in itertools.count(1))
        target = next(itertools.filterfalse(os.path.lexists, numbered))
        target.parent.mkdir(parents=True, exist_ok=True)
        kept.append(str(path.rename(target)))
    if kept:
        print(f"Results that may have been edited were moved to:\n{bullet_list(kept)}", file=sys.stderr)


def retire(folder: ResultsFolder, paths: Iterable[Path]) -> None:
    """Move these files to `stale/`, or to `kept_edits/` if they were edited."""
    targets = {path: folder.stale / path.relative_to(folder.root) for path in paths if path.exists()}
    keep_edits(folder, [*targets, *targets.values()])
    if not (targets := {path: target for path, target in targets.items() if path.exists()}):
        return
    for path, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    # So that an edit in `stale/` can be told too.
    moved = checksums(for_people(folder, targets.values()), folder.stale)
    earlier = storage.read_record(folder.stale_record).get("files", {})
    storage.write_record(folder.stale_record, "stale", files=earlier | moved)
    print(f"Results that no longer fit the study were moved to {folder.stale}", file=sys.stderr)


def _records(folder: ResultsFolder) -> list[Path]:
    """List the records that hold the checksums of published files."""
    return [
        *(folder.tables_record, folder.report_record, folder.errors_record, folder.doubtful_labels_record),
        *(folder.faithfulness_record, folder.corpus_complete, folder.stale_record),
        folder.thresholds,
    ]
