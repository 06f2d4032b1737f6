"""Ways to spoil a stored file."""

import os
from contextlib import contextmanager


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def change_bytes(path, share=0.5):
    """In place, keeping its size and time. In text, one digit becomes another, so that it still parses."""
    before, content = path.stat(), bytearray(path.read_bytes())
    start = int(share * len(content))
    is_text = path.suffix not in (".parquet", ".safetensors", ".pt", ".pdf", ".png")
    digits = (at for at in [*range(start, len(content)), *range(start)] if content[at] in b"23456789")
    content[next(digits, start) if is_text else start] ^= 1
    with path.open("rb+") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGES = [truncate, change_bytes]


@contextmanager
def damaged(path, damage):
    before, content = path.stat(), path.read_bytes()
    damage(path)
    try:
        yield
    finally:
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
