"""Locks on a file system that has no `flock`."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import time

import pytest

from riskfold.store import locks

LEASE_SECONDS = 1.5
# As on another node, where no one can see whether its process lives.
HOLDER = f"""
import errno, fcntl, pathlib, socket, sys, time

def no_flock(*_):
    raise OSError(errno.ENOSYS, "not implemented")

fcntl.flock, socket.gethostname = no_flock, lambda: "another-node"
from riskfold.store import locks
locks.LEASE_SECONDS = {LEASE_SECONDS}
lock = locks.acquire(pathlib.Path(sys.argv[1]))
print(bool(lock), flush=True)
time.sleep(60)
"""


@pytest.fixture(params=locks.NO_FLOCK, ids=errno.errorcode.get)
def path(request, tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    return tmp_path / "job.lock"


def test_a_lock_is_held_until_it_is_released(path):
    lock = locks.acquire(path)
    assert locks.is_locked(path)
    lock.release()
    assert not locks.is_locked(path)


@pytest.mark.parametrize("path", [errno.ENOSYS], indirect=True)
def test_a_holder_on_another_node_blocks_others_only_while_it_lives(path):
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdout=subprocess.PIPE, text=True) as holder:
        try:
            assert holder.stdout.readline() == "True\n"
            assert locks.acquire(path) is None
            assert locks.is_locked(path)
        finally:
            holder.send_signal(signal.SIGKILL)
    lock = locks.acquire(path)
    assert lock
    time.sleep(LEASE_SECONDS)
    assert locks.is_locked(path)
    lock.release()
