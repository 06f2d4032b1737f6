"""The files inside a compressed file or a zip archive."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase, BytesIO
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

import zstandard

from riskfold.core.errors import Refusal, suggest

SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
ERRORS = (EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError, BadZipFile)
# By how a file starts.
OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
# Reddit's dumps need this window, which zstd refuses unless it is told.
ZSTD_WINDOW = 2**31
# A kibibyte of zstd unpacks to 32 MiB at most, which is how far a file can get past the limit.
ZSTD_STEP = 1024
STEP = 1024**2
# Notes that are often packed beside the data.
NOT_DATA = re.compile(r"__MACOSX/.*|(.*/)?(\.|readme|licen[cs]e)[^/]*|.*\.(md|pdf|docx?)", re.IGNORECASE)


def unpack(path: Path, limit: int, part: str | None) -> dict[str, bytes]:
    """The content of each file inside, by its name. It stops as soon as it has more than `limit` bytes.

    A file that is not packed is its own content. `part` chooses one file of an archive.
    """
    if path.suffix.lower() == ".zip":
        return _unzip(path, path.read_bytes(), limit, part)
    return {inner_name(path): _up_to(limit, unpacked_chunks(path))}


def inner_name(path: Path) -> str:
    return path.stem if path.suffix.lower() in SUFFIXES else path.name


def unpacked_chunks(path: Path) -> Iterator[bytes]:
    """The content of a file that may be compressed, piece by piece."""
    with path.open("rb") as file:
        start = file.peek()
        # By content, since pandas calls a Parquet file with compressed columns `.parquet.gzip`.
        if opener := next((open_it for magic, open_it in OPENERS.items() if re.match(magic, start)), None):
            yield from _chunks(opener(file))
        elif start.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
            yield from _zstd_chunks(file)
        else:
            yield from _chunks(file)


def _chunks(stream: BufferedIOBase) -> Iterator[bytes]:
    while chunk := stream.read(STEP):
        yield chunk


def _up_to(limit: int, chunks: Iterator[bytes]) -> bytes:
    content = BytesIO()
    for chunk in chunks:
        content.write(chunk)
        if content.tell() > limit:
            break
    return content.getvalue()


def _zstd_chunks(file: BufferedIOBase) -> Iterator[bytes]:
    """Frame by frame: the library's stream reader takes a file that was cut off for a whole one."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=ZSTD_WINDOW)
    step = file.read(ZSTD_STEP)
    while step:
        frame = decompressor.decompressobj()
        while not frame.eof:
            if not step:
                raise EOFError("the compressed file was cut off")
            yield frame.decompress(step)
            step = frame.unused_data or file.read(ZSTD_STEP)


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
