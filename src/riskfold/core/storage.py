"""Files that are written whole or not at all, and say what made them."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.core.errors import Refusal

FORMAT_VERSION = 1
METADATA_KEY = b"riskfold"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


def canonical_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(value: Any) -> str:
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:24]


def flush(path: Path) -> None:
    """Or a node that crashes could leave the file's name with no content."""
    with path.open("rb+") as file:
        os.fsync(file)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_record(path: Path, made_from: str, **details: Any) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "digest": made_from, **details})


def write_table(
    path: Path, frame: pd.DataFrame, made_from: str, schema: pa.Schema | None = None, **details: Any
) -> None:
    table = pa.Table.from_pandas(frame, schema=schema, preserve_index=False)
    record = {"format_version": FORMAT_VERSION, "digest": made_from, **details}
    with atomic(path) as scratch:
        pq.write_table(table.replace_schema_metadata({METADATA_KEY: json.dumps(record)}), scratch)


def read_record(path: Path) -> dict[str, Any]:
    """What a table or JSON record says of its origin; empty if it is missing or damaged."""
    try:
        text = path.read_bytes() if path.suffix == ".json" else pq.read_schema(path).metadata[METADATA_KEY]
        record: dict[str, Any] = json.loads(text)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}
    if record.get("format_version", 0) > FORMAT_VERSION:
        raise Refusal(f"{path} was written by a newer riskfold. Upgrade to read it.")
    return record


def is_current(path: Path, made_from: str) -> bool:
    return read_record(path).get("digest") == made_from


def require_current(path: Path, made_from: str) -> None:
    if not is_current(path, made_from):
        raise Refusal(
            f"{path} is missing, damaged or stale (made from other settings or data). "
            "Run the workflow again to rebuild it."
        )


def read_table(path: Path, made_from: str) -> pd.DataFrame:
    require_current(path, made_from)
    return pq.read_table(path).to_pandas()
