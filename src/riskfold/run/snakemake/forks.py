"""Jobs on this machine start as forks of `cli/fork_server.py`. Most take less time than starting Python."""

import atexit
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

# With the value 0, each job starts as its rule's shell command.
FORKS_VARIABLE = "RISKFOLD_FORK_JOBS"
# A run on a cluster can wait for days, and must not hold the submit host's memory meanwhile.
IDLE_SECONDS = 120
# What Snakemake sets for a shell command. Libraries read them as they load.
THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")]
TEMPORARY_FOLDER_VARIABLES = ["TMPDIR", "TMP", "TEMPDIR", "TEMP"]
COMMON_IMPORTS = ["riskfold.run.jobs.dispatch"]
BACKBONE_IMPORTS = ["riskfold.llm.loading", "peft"]
# NVIDIA's driver, AMD's, and either under Windows.
GPU_DRIVERS = ["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"]


def backbone_imports() -> list[str]:
    """Return what a server imports for a job that loads a backbone."""
    # These can start CUDA as they load, and a fork could then not use it.
    return [] if any(Path(driver).exists() for driver in GPU_DRIVERS) else BACKBONE_IMPORTS


def is_ours(job: Any) -> bool:
    """Return whether this job of Snakemake's comes from one of riskfold's rules."""
    return (job.rule.shellcmd or "").startswith("riskfold job ")


def command_of(job: Any) -> tuple[list[str], str] | None:
    """Return the arguments of a job's `riskfold job`, and its log. A user's own rule has neither."""
    match shlex.split(job.shellcmd) if is_ours(job) else None:
        case ["riskfold", "job", *arguments, "2>&1", "|", "tee", log]:
            return arguments, log
    return None


class _Server:
    """One fork server, which runs one job at a time."""

    def __init__(self, variables: dict[str, str], echoes: bool) -> None:
        self.variables = variables
        self._connection, theirs = Pipe()
        with theirs:
            # With -P, no file of the study's folder is taken for a module.
            command = [sys.executable, "-P", "-m", "riskfold.cli.fork_server", str(theirs.fileno())]
            self._process = subprocess.Popen(
                command,
                env=variables,
                pass_fds=[theirs.fileno()],
                stdout=None if echoes else subprocess.DEVNULL,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, arguments: list[str], log: str, modules: Sequence[str]) -> int:
        """Return the job's exit status."""
        try:
            self._connection.send((arguments, log, modules))
            return self._connection.recv()
        except (EOFError, ConnectionError):
            return self._process.wait() or 1

    def close(self) -> None:
        self._connection.close()
        self._process.wait()


class Forks:
    """The fork servers of one run. There are as many as jobs have run at once."""

    def __init__(self, slow_imports: Callable[[Any], Sequence[str]], echoes: bool) -> None:
        """`slow_imports` names the modules that a job of Snakemake's needs beside the common ones.

        With `echoes`, a job's output goes to the terminal as well as to its log.
        """
        self._slow_imports, self._echoes = slow_imports, echoes
        self._idle: dict[_Server, threading.Timer] = {}
        self._lock = threading.Lock()
        atexit.register(lambda: list(map(self._retire, list(self._idle))))

    def runner(self, job: Any) -> Callable[[], None] | None:
        """Return a function that runs this job of Snakemake's, or None if its shell command must."""
        if job.benchmark or job.is_shadow or os.getenv(FORKS_VARIABLE) == "0":
            return None
        if not (command := command_of(job)):
            return None
        modules = [*COMMON_IMPORTS, *self._slow_imports(job)]
        return lambda: self._run(job, *command, modules)

    def _run(self, job: Any, arguments: list[str], log: str, modules: Sequence[str]) -> None:
        variables = os.environ | dict.fromkeys(THREAD_VARIABLES, str(job.threads))
        if folder := job.resources.get("tmpdir"):
            variables |= dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, folder)
        server = self._take(variables)
        status = server.run(arguments, log, modules)
        timer = threading.Timer(IDLE_SECONDS, self._retire, [server])
        timer.daemon = True
        with self._lock:
            self._idle[server] = timer
        timer.start()
        if status:
            raise subprocess.CalledProcessError(status, job.shellcmd)

    def _take(self, variables: dict[str, str]) -> _Server:
        with self._lock:
            for server in reversed(self._idle):
                if server.variables == variables and server.is_alive:
                    self._idle.pop(server).cancel()
                    return server
        return _Server(variables, self._echoes)

    def _retire(self, server: _Server) -> None:
        with self._lock:
            was_idle = self._idle.pop(server, None)
        if was_idle:
            server.close()
