"""A result is the files that one job left in one folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.core.checksums import first_mismatch
from riskfold.core.predictions import SPLIT_PATTERN
from riskfold.core.storage import State
from riskfold.store.folder import LOSS_LOG, MODEL_FOLDER, TRAINING_RECORD
from riskfold.store.migrations.v0_1.checksums import first_unsound_file

FOLD_OR_SPLIT = rf"fold\d+|{SPLIT_PATTERN}"


@dataclass(frozen=True)
class Status:
    """The state of a job's result, and the file that decides it."""

    state: State
    path: Path
    cause: str | None = None
    # A sound result of the job. With one, the job does not run, even if its path shows a damaged copy.
    source: "Result | None" = None

    @property
    def is_due(self) -> bool:
        return self.source is None


def weights_id(training_record: Mapping[str, Any]) -> str | None:
    """Identify a fold's weights. On a GPU, training it again gives the same digest but other weights."""
    return storage.digest(training_record["files"]) if "files" in training_record else None


def trained_files(home: Path) -> list[Path]:
    """List the files of the adapter or model in a fold's folder."""
    paths = [*home.glob("*"), *(home / MODEL_FOLDER).rglob("*")]
    notes = (home / TRAINING_RECORD, home / LOSS_LOG)
    return sorted(path for path in paths if path.is_file() and path not in notes and path.name[0] != ".")


def size_and_time(path: Path) -> list[int] | None:
    if not path.is_file():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class Result:
    """The files of a job with this digest, as they would lie in `home`."""

    digest: str
    home: Path
    # The files with a record. Each holds the digest, its own checksum, and those of the other files.
    record_names: Sequence[str]
    # A kept result only: the folder `store/`, and the result's name in it.
    store: Path | None = None
    key: str = ""

    @classmethod
    def shown_in(cls, home: Path, digest: str, record_names: Sequence[str], store: Path | None) -> "Result":
        # A table names its fold and split, which the digest leaves out. So they are part of its key.
        place = [part for part in (home.parent.name, home.name) if re.fullmatch(FOLD_OR_SPLIT, part)]
        key = "-".join([digest, *place]) if record_names[0].endswith(".parquet") else digest
        return cls(digest, home, record_names, store, key)

    @classmethod
    def found_in(cls, home: Path, store: Path) -> "Result | None":
        """Return the result that a folder holds, whichever job made it."""
        paths = list(home.glob(TRAINING_RECORD)) or sorted(home.glob("*.parquet"))
        if not (paths and (made_from := storage.read_record(paths[0]).get("digest"))):
            return None
        return cls.shown_in(home, made_from, [path.name for path in paths], store)

    def at(self, home: Path) -> "Result":
        return replace(self, home=home)

    @property
    def kept(self) -> "Result":
        """The copy of it in `store/`."""
        assert self.store
        return self.at(self.store / self.key)

    @property
    def is_training(self) -> bool:
        return TRAINING_RECORD in self.record_names

    @property
    def record(self) -> dict[str, Any]:
        # A job's tables can differ in their times, so the same one is read in whatever order they are named.
        return storage.read_record(self.home / min(self.record_names))

    @property
    def run_id(self) -> str:
        """A checksum that differs between two runs of one job."""
        return storage.digest(self.record)

    @cached_property
    def content_id(self) -> str | None:
        """A checksum that changes if the job runs again and may give other numbers."""
        if self.is_training:
            return weights_id(self.record)
        path = self.home / self.record_names[0]
        # So that equal predictions give equal records, however long their jobs took.
        is_computed_table = not self.store and path.suffix == ".parquet"
        return storage.rows_checksum(path) if is_computed_table else self.run_id

    @property
    def files(self) -> list[Path]:
        """The files of a kept result. The record comes last, as it is written last."""
        if self.is_training:
            others = trained_files(self.home)
        else:
            others = [self.home / name for name in self.record.get("files", {})]
        return [*others, *(self.home / name for name in self.record_names)]

    @property
    def checksum_file(self) -> Path | None:
        """Where the migration has put the checksums of a result that holds none."""
        return self.store / f"{self.key}.json" if self.store else None

    def inspect(self, *, fresh: bool = False) -> Status:
        """Compare the files with their digest and checksums. With `fresh`, every byte is read."""
        records = {self.home / name: storage.read_record(self.home / name) for name in self.record_names}
        for path, record in records.items():
            if (state := storage.state_of(path, record, self.digest)) != "done":
                return Status(state, path)
        first, record = next(iter(records.items()))
        if record.get(storage.SEALED):
            wrong = first_mismatch(self._checksums_to_verify(record, fresh), self.home, fresh=fresh)
        else:
            wrong = first_unsound_file(self.home, self.files, self.checksum_file, self.run_id, fresh=fresh)
        if wrong:
            return Status("damaged" if wrong.exists() else "pending", wrong)
        return Status("done", first, source=self)

    def _checksums_to_verify(self, record: Mapping[str, Any], fresh: bool) -> dict[str, str]:
        stamps = {} if fresh else record.get("stamps", {})
        return {
            name: checksum
            for name, checksum in record.get("files", {}).items()
            if name not in stamps or stamps[name] != size_and_time(self.home / name)
        }

    def is_done(self) -> bool:
        return self.inspect().state == "done"
