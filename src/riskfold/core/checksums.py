"""Checksums of stored files and of local models. Those of large files are remembered."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

# A smaller file is read every time.
REMEMBERED_BYTES = 2**23
# A file can change again within one tick of the file system's clock.
SETTLED_SECONDS = 2
# What decides a model's answers. A README or a training log beside them does not.
MODEL_FILES = (
    *("config.json", "*.safetensors", "pytorch_model*.bin", "*.index.json"),
    *("tokenizer*", "vocab*", "merges.txt", "*.codes", "*.model", "*_tokens*.json", "chat_template*"),
)
# A sampled checksum reads this many evenly spread blocks. Earlier releases named large inputs by it.
SAMPLED_BLOCKS, BLOCK_BYTES = 256, 2**16


def cache_folder() -> Path:
    """Return the folder for what can be worked out again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "riskfold")


def _whole(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sampled(path: Path) -> str:
    if (size := path.stat().st_size) <= SAMPLED_BLOCKS * BLOCK_BYTES:
        return _whole(path)
    checksum = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for block in range(SAMPLED_BLOCKS):
            file.seek((size - BLOCK_BYTES) * block // (SAMPLED_BLOCKS - 1))
            checksum.update(file.read(BLOCK_BYTES))
    return checksum.hexdigest()


def _remembered(compute: Callable[[Path], str], path: Path, fresh: bool) -> str:
    """Cache a large file's checksum by its ctime, which every write sets and no program can set back."""
    status = path.stat()
    if status.st_size < REMEMBERED_BYTES:
        return compute(path)
    key = f"{compute.__name__}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    note = cache_folder() / "checksums" / key
    with suppress(OSError):
        if not fresh and len(known := note.read_text(errors="replace")) == 64:
            return known
    is_settled, checksum = time.time() - status.st_ctime > SETTLED_SECONDS, compute(path)
    with suppress(OSError):
        if is_settled:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(checksum)
    return checksum


def checksums(paths: Iterable[Path], home: Path) -> dict[str, str]:
    """Return each file's SHA-256, by its path from `home`."""
    return {os.path.relpath(path, home): _whole(path) for path in sorted(paths)}


def first_mismatch(expected: Mapping[str, str], home: Path, *, fresh: bool) -> Path | None:
    """Find a file that is missing or not as `checksums` found it. With `fresh`, every byte is read."""
    for name, checksum in expected.items():
        path = Path(os.path.normpath(home / name))
        if not path.is_file():
            return path
        # A wrong note must not condemn a sound file.
        if _remembered(_whole, path, fresh) != checksum and (
            fresh or _remembered(_whole, path, True) != checksum
        ):
            return path
    return None


def file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file of any size. A large one is read again only after a write."""
    return _remembered(_whole, path, False)


def sampled_checksum(path: Path) -> str:
    """Hash a sample of a large file, or all of a small one. It is blind to most small edits."""
    return _remembered(_sampled, path, False)


def model_content(folder: Path, checksum: Callable[[Path], str] = file_checksum) -> str:
    """Return the checksum by which a local model is known, wherever it lies."""
    paths = sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern) if path.is_file()})
    listing = "".join(f"{path.name} {checksum(path)}\n" for path in paths)
    return hashlib.sha256(listing.encode()).hexdigest()[:24]


def holds_model(folder: Path, content: str) -> bool:
    """Return whether a model has this `model_content`, which an earlier release may have sampled."""
    return any(model_content(folder, checksum) == content for checksum in (sampled_checksum, file_checksum))
