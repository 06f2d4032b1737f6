"""What can befall a checkpoint's files."""

import os
import resource
from contextlib import contextmanager


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def change_bytes(path):
    """In the middle, keeping the size."""
    content = bytearray(path.read_bytes())
    middle = slice(len(content) // 2, len(content) // 2 + min(2000, len(content) // 4))
    content[middle] = bytes(byte ^ 1 for byte in content[middle])
    path.write_bytes(content)


DAMAGES = [truncate, change_bytes]


@contextmanager
def full_disk(room):
    """A write fails as on a full disk, but with EFBIG, once its file has this many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def disk_error(error):
    """The errno of the first OSError in the chain."""
    while not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
        assert error, "no OSError in the chain"
    return error.errno
