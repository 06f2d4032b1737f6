"""Unpacking a compressed file or a zip archive."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from zipfile import BadZipFile, ZipFile

from xopen import xopen

from riskfold.core.errors import Refusal, suggest

SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
ERRORS = (EOFError, zlib.error, BadZipFile)
STEP = 1024**2
# Notes that are often packed beside the data.
NOT_DATA = re.compile(
    r"__MACOSX/.*|(.*/)?(\.|readme|licen[cs]e)[^/]*|.*\.(md|pdf|docx?|html?|png|jpe?g|py|r|ipynb|ya?ml|cff|bib)",
    re.IGNORECASE,
)


def unpack(path: Path, limit: int, part: str | None) -> dict[str, bytes]:
    """Return the content of each file inside, by its name. Stop after `limit` bytes.

    A file that is not packed is its own content. `part` chooses one file of an archive.
    """
    if path.suffix.lower() == ".zip":
        return _unzip(path, path.read_bytes(), limit, part)
    return {inner_name(path): _up_to(limit, unpacked_chunks(path))}


def inner_name(path: Path) -> str:
    return path.stem if path.suffix.lower() in SUFFIXES else path.name


@contextmanager
def open_unpacked(path: Path) -> Iterator[BinaryIO]:
    """Open a file that may be compressed."""
    # Unnamed, so that xopen goes by content: pandas calls a file with compressed columns `.parquet.gz`.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        # pzstd starts a file with a frame that xopen does not know.
        is_pzstd = file.peek().startswith(b"\x50\x2a\x4d\x18")
        with xopen(file, "rb", threads=0, format="zst" if is_pzstd else None) as unpacked:
            yield unpacked


def unpacked_chunks(path: Path) -> Iterator[bytes]:
    """Yield the content of a file that may be compressed, piece by piece."""
    with open_unpacked(path) as file:
        try:
            while chunk := file.read(STEP):
                yield chunk
        except EOFError:
            raise
        # Each compressor has an error class of its own, and which are used depends on the platform.
        except Exception as error:
            raise OSError(str(error)) from error


def _up_to(limit: int, chunks: Iterator[bytes]) -> bytes:
    content = BytesIO()
    for chunk in chunks:
        content.write(chunk)
        if content.tell() > limit:
            break
    return content.getvalue()


def _unzip(path: Path, content: bytes, limit: int, part: str | None) -> dict[str, bytes]:
    files = {}
    with ZipFile(BytesIO(content)) as archive:
        names = [
            name for name in archive.namelist() if not name.endswith("/") and not NOT_DATA.fullmatch(name)
        ]
        if part and len(names) > 1:
            if not (chosen := [name for name in names if part in (name, PurePosixPath(name).name)]):
                raise Refusal(f"reading.part: {path} holds no file {part!r}; {suggest(part, names)}")
            names = chosen
        for name in names:
            try:
                with archive.open(name) as file:
                    files[name] = file.read(limit + 1)
            except RuntimeError:
                raise Refusal(f"{path} has a password or a rare compression. Unpack it first.") from None
            if (limit := limit - len(files[name])) < 0:
                break
    return files
