"""A process that does the slow imports once, and runs each job that it is sent in a fork of itself.

Forks share no state, so a job gives what `riskfold job` would. `run/snakemake/forks.py` sends the jobs.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from riskfold.cli import main as cli


def _run_job(arguments: list[str], output: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    sys.argv = ["riskfold", "job", *arguments]
    cli.main()


def _run_in_fork(arguments: list[str], log: str) -> int:
    """Run `riskfold job ARGUMENTS 2>&1 | tee LOG`, and return its exit status."""
    with subprocess.Popen(["tee", "--", log], stdin=subprocess.PIPE) as tee:
        assert tee.stdin
        fork = multiprocessing.get_context("fork").Process(
            target=_run_job, args=(arguments, tee.stdin.fileno())
        )
        fork.start()
        fork.join()
    return fork.exitcode or tee.returncode


def serve(connection: Connection) -> None:
    cli.set_up_process()
    cli.set_up_job()
    while True:
        arguments, log, modules = connection.recv()
        for module in modules:
            import_module(module)
        # Or each fork would copy the memory that the garbage collector walks.
        gc.freeze()
        connection.send(_run_in_fork(arguments, log))


if __name__ == "__main__":
    # Snakemake has ended, or was interrupted.
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        serve(Connection(int(sys.argv[1])))
