"""Files that are written whole or not at all, say what made them, and hold their own checksum."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.core.errors import Refusal

FORMAT_VERSION = 1
METADATA_KEY = b"riskfold"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
# A file's SHA-256 stands in the file itself, computed with zeros in its place. Those of 0.1 have none.
# A second key says that there is one, so that damage to either key cannot pass for a file of 0.1.
CHECKSUM, SEALED = "sha256", "sealed"
BLANK_CHECKSUM = "0" * 64
REMEDY = "Run the workflow again, which makes only what is missing, damaged or stale."
# Every stored result is in one of these states. One that is pending has no file yet.
State = Literal["done", "pending", "stale", "damaged"]
FAULTS = {"pending": "missing", "stale": "stale (made from other settings or data)", "damaged": "damaged"}


def canonical_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(value: Any) -> str:
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:24]


def flush(path: Path) -> None:
    """Force a file to disk, or a node that crashes could leave its name with no content."""
    with path.open("rb+") as file:
        os.fsync(file)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    except OSError as error:
        # A write that fails does not say to which file.
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    content = (json.dumps(value, indent=2) + "\n").encode()
    if not (path.is_file() and path.read_bytes() == content):
        write_bytes(path, content)


def _sealed(content: bytes) -> bytes:
    before, _, after = content.rpartition(BLANK_CHECKSUM.encode())
    return before + hashlib.sha256(content).hexdigest().encode() + after


def _record(made_from: str, details: dict[str, Any]) -> dict[str, Any]:
    return {SEALED: True, "format_version": FORMAT_VERSION, "digest": made_from, **details}


def write_record(path: Path, made_from: str, **details: Any) -> None:
    record = _record(made_from, details) | {CHECKSUM: BLANK_CHECKSUM}
    write_bytes(path, _sealed((json.dumps(record, indent=2) + "\n").encode()))


def write_table(
    path: Path, frame: pd.DataFrame, made_from: str, schema: pa.Schema | None = None, **details: Any
) -> None:
    table = pa.Table.from_pandas(frame, schema=schema, preserve_index=False)
    table = table.replace_schema_metadata({METADATA_KEY: json.dumps(_record(made_from, details))})
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(buffer, table.schema) as writer:
        writer.write_table(table)
        # Not in the schema's metadata, of which the file holds a second, encoded copy.
        writer.add_key_value_metadata({CHECKSUM: BLANK_CHECKSUM})
    write_bytes(path, _sealed(buffer.getvalue().to_pybytes()))


def _read(path: Path) -> tuple[dict[str, Any], bytes]:
    """Return a file's record, which is empty if the file is missing or damaged, and its content."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}, b""
    try:
        if path.suffix == ".json":
            record = json.loads(content)
            checksum = record.pop(CHECKSUM, "").encode()
        else:
            metadata = pq.read_metadata(pa.BufferReader(content)).metadata
            record, checksum = json.loads(metadata[METADATA_KEY]), metadata.get(CHECKSUM.encode(), b"")
        if checksum or SEALED in record:
            blank = content.replace(checksum or BLANK_CHECKSUM.encode(), BLANK_CHECKSUM.encode())
            if hashlib.sha256(blank).hexdigest().encode() != checksum:
                return {}, content
        is_newer = record.get("format_version", 0) > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, AttributeError, OSError, pa.ArrowException):
        return {}, content
    if is_newer:
        raise Refusal(f"{path} was written by a newer riskfold. Upgrade to read it.")
    return record, content


def read_record(path: Path) -> dict[str, Any]:
    """Read what a table or JSON file says of its origin. That is empty if it is missing or damaged."""
    return _read(path)[0]


def rows_checksum(path: Path) -> str:
    """Return a checksum of a Parquet file's rows, without the footer that holds its record."""
    content = path.read_bytes()
    # The file ends with the footer's length and four magic bytes.
    footer_bytes = int.from_bytes(content[-8:-4], "little") + 8
    return hashlib.sha256(content[:-footer_bytes]).hexdigest()[:24]


def state_of(path: Path, record: dict[str, Any], made_from: str) -> State:
    """Judge a file by its record, against the digest that it should have."""
    if not record:
        return "damaged" if path.exists() else "pending"
    return "done" if record.get("digest") == made_from else "stale"


def unusable(path: Path, state: State) -> Refusal:
    return Refusal(f"{path} is {FAULTS[state]}. {REMEDY}")


def is_damaged(path: Path) -> bool:
    return path.is_file() and not read_record(path)


def is_current(path: Path, made_from: str) -> bool:
    return read_record(path).get("digest") == made_from


def read_table(path: Path, made_from: str) -> pd.DataFrame:
    record, content = _read(path)
    if (state := state_of(path, record, made_from)) != "done":
        raise unusable(path, state)
    try:
        return pq.read_table(pa.BufferReader(content)).to_pandas()
    except (OSError, pa.ArrowException):
        raise unusable(path, "damaged") from None
