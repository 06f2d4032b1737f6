"""What one job left in one folder, and whether it still is what the job wrote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.core import storage
from riskfold.core.checksums import first_mismatch
from riskfold.core.predictions import SPLIT_PATTERN

TRAINING_RECORD, LOSS_LOG, MODEL_FOLDER = "training.json", "loss.csv", "model"
PLACES = rf"fold\d+|{SPLIT_PATTERN}"


class Finding(NamedTuple):
    """The state of a result, and the file that decides it. `other` is sound, but from another job."""

    state: Literal["intact", "missing", "other", "damaged"]
    path: Path


def weights_id(training_record: dict[str, Any]) -> str | None:
    """On a GPU, a fold that is trained again has the same digest but not quite the same weights."""
    return storage.digest(training_record["files"]) if "files" in training_record else None


def trained_files(home: Path) -> list[Path]:
    """The adapter or the model in a fold's folder."""
    paths = [*home.glob("*"), *(home / MODEL_FOLDER).rglob("*")]
    notes = (home / TRAINING_RECORD, home / LOSS_LOG)
    return sorted(path for path in paths if path.is_file() and path not in notes and path.name[0] != ".")


@dataclass(frozen=True)
class Result:
    """The files of a job with this digest, as they would lie in `home`."""

    digest: str
    home: Path
    # Those that say what made them. Each holds its own checksum, and under `files` those of the others.
    stamped: Sequence[str]
    # Where riskfold 0.1's files, which hold no checksum, have theirs.
    ledgers: Path | None = None
    # Its name in the store.
    key: str = ""

    @classmethod
    def shown_in(cls, home: Path, digest: str, stamped: Sequence[str], ledgers: Path | None) -> "Result":
        """A table names its fold and split, which the digest leaves out. So they are part of its key."""
        place = [part for part in (home.parent.name, home.name) if re.fullmatch(PLACES, part)]
        return cls(
            digest,
            home,
            stamped,
            ledgers,
            "-".join([digest, *place]) if stamped != [TRAINING_RECORD] else digest,
        )

    @classmethod
    def found_in(cls, home: Path, ledgers: Path) -> "Result | None":
        """Whatever training or scoring a folder holds, if it says."""
        paths = list(home.glob(TRAINING_RECORD)) or sorted(home.glob("*.parquet"))
        if not (paths and (made_from := storage.read_record(paths[0]).get("digest"))):
            return None
        return cls.shown_in(home, made_from, [path.name for path in paths], ledgers)

    def at(self, home: Path) -> "Result":
        return replace(self, home=home)

    @property
    def is_training(self) -> bool:
        return TRAINING_RECORD in self.stamped

    @property
    def record(self) -> dict[str, Any]:
        # A job's tables can differ in their times, so the same one is read in whatever order they are named.
        return storage.read_record(self.home / min(self.stamped))

    @property
    def identity(self) -> str:
        """Tells apart two runs of one job."""
        return storage.digest(self.record)

    @property
    def content_id(self) -> str | None:
        """Changes if its job runs again and may give other numbers."""
        return weights_id(self.record) if self.is_training else self.identity

    @property
    def files(self) -> list[Path]:
        """Of a system's job. The record comes last, as it is written last."""
        trained = trained_files(self.home) if self.is_training else []
        return [*trained, *(self.home / name for name in self.stamped)]

    @property
    def ledger(self) -> Path | None:
        return self.ledgers / f"{self.key}.json" if self.ledgers else None

    def inspect(self, *, fresh: bool = False) -> Finding:
        """With `fresh`, even large files that look untouched are read."""
        records = {self.home / name: storage.read_record(self.home / name) for name in self.stamped}
        for path, record in records.items():
            if not record:
                return Finding("damaged" if path.exists() else "missing", path)
            if record.get("digest") != self.digest:
                return Finding("other", path)
        first, record = next(iter(records.items()))
        if record.get(storage.SEALED):
            wrong = first_mismatch(record.get("files", {}), self.home, fresh=fresh)
        elif self.ledger and (listed := storage.read_record(self.ledger)):
            # 0.1 ran equal jobs once for each of their names.
            expected = listed["by_identity"].get(self.identity)
            wrong = first_mismatch(expected, self.home, fresh=fresh) if expected else first
        elif self.is_training and not any(path.suffix == ".safetensors" for path in self.files):
            wrong = self.home / storage.ADAPTER_FILES[1]
        else:
            wrong = next((path for path in self.files if not _opens(path)), None)
        if wrong:
            return Finding("damaged" if wrong.exists() else "missing", wrong)
        return Finding("intact", first)


def _opens(path: Path) -> bool:
    """All that can be asked of a file that has no checksum yet."""
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")
        elif path.suffix == ".parquet" and "probability" in (table := pq.read_table(path)).column_names:
            return bool(table["probability"].to_pandas().dropna().between(0, 1).all())
    except PermissionError:
        raise
    except (SafetensorError, pa.ArrowException, OSError):
        return False
    return True
