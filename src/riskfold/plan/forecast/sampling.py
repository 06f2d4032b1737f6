"""Some of a file's posts, and about how many it has, from its start alone."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow.parquet as pq

from riskfold.core.codebook import Codebook
from riskfold.data.corpus.batches import read_batches
from riskfold.data.files import packed
from riskfold.data.files.large_files import NOT_TEXT

# This much of the file on disk shows how tightly it is packed, and this much of its content is read as posts.
HEAD_BYTES, SAMPLE_BYTES = 2**23, 2**20
SAMPLE_POSTS = 1000


@dataclass(frozen=True)
class Sample:
    """The first posts of a file, and the number of all its posts."""

    texts: pd.Series
    posts: int


def sample(path: Path, codebook: Codebook, columns: dict[str, str]) -> Sample:
    suffix = Path(packed.inner_name(path)).suffix.lower()
    if path.suffix.lower() == ".parquet":
        first = next(read_batches(path, codebook, columns, SAMPLE_POSTS, drop_bad_rows=True))
        return Sample(first.frame["post"], pq.read_metadata(path).num_rows)
    if suffix in NOT_TEXT:
        return _whole(path, codebook, columns)
    with TemporaryDirectory() as folder, path.open("rb") as file:
        head, lines = Path(folder, path.name), Path(folder, "lines", packed.inner_name(path))
        head_bytes = head.write_bytes(file.read(HEAD_BYTES))
        start, unpacked_bytes = _unpacked_start(head)
        if unpacked_bytes <= SAMPLE_BYTES:
            return _whole(path, codebook, columns)
        lines.parent.mkdir()
        lines.write_bytes(content := _whole_rows(start))
        found = _whole(lines, codebook, columns)
    scale = unpacked_bytes / len(content) * path.stat().st_size / head_bytes
    return Sample(found.texts, round(found.posts * scale))


def _whole(path: Path, codebook: Codebook, columns: dict[str, str]) -> Sample:
    batches = read_batches(path, codebook, columns, SAMPLE_POSTS, drop_bad_rows=True)
    first = next(batches).frame["post"]
    return Sample(first, len(first) + sum(len(rows.frame) for rows in batches))


def _unpacked_start(head: Path) -> tuple[bytes, int]:
    """Unpack a truncated file, and return the first bytes and the whole unpacked length."""
    start, length = b"", 0
    with suppress(*packed.ERRORS):
        for chunk in packed.unpacked_chunks(head):
            start += chunk[: SAMPLE_BYTES - len(start)]
            length += len(chunk)
    return start, length


def _whole_rows(start: bytes) -> bytes:
    """Cut at the last line break that is outside a quoted cell. JSON Lines have none inside one."""
    end = start.rfind(b"\n")
    while end > 0 and not start.lstrip().startswith(b"{") and start.count(b'"', 0, end) % 2:
        end = start.rfind(b"\n", 0, end)
    return start[: end + 1] if end > 0 else start
