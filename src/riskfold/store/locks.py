"""File locks that end with their holder, even one that is killed on another node."""

import errno
import time
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

# How Lustre without its flock option, and NFS without its lock daemon, answer `flock`.
NO_FLOCK = (errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK)
# There a lock is a file that its holder keeps touching. One that is left alone for this long has expired.
LEASE_SECONDS = 60
HEARTBEATS_PER_LEASE = 6


def acquire(path: Path, wait_seconds: float = 0) -> BaseFileLock | None:
    """Return the lock, for the caller to release, or None if a live process holds it."""
    try:
        return _take(_flock(path), wait_seconds)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
    # Others find a lock by this file.
    path.touch()
    return _take(_lease(path), wait_seconds + 1.25 * LEASE_SECONDS)


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        return not _is_free(_flock(path))
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
    lease = _lease(path)
    try:
        is_fresh = time.time() - Path(lease.lock_file).stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False
    # A fresh lease is still free if its holder was on this machine, and has died.
    return is_fresh and not _is_free(lease)


def _flock(path: Path) -> BaseFileLock:
    # filelock's own fallback is a marker that never expires.
    return FileLock(path, fallback_to_soft=False)


def _lease(path: Path) -> BaseFileLock:
    return SoftFileLease(
        path.with_name(f"{path.name}.lease"),
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / HEARTBEATS_PER_LEASE,
    )


def _take(lock: BaseFileLock, wait_seconds: float) -> BaseFileLock | None:
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        return None
    return lock


def _is_free(lock: BaseFileLock) -> bool:
    is_free = _take(lock, 0) is not None
    lock.release()
    return is_free
