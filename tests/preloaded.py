"""Runs `snakemake` and `riskfold` in forks of one process that has done their slow imports.

A Python process with `environment()` hands its command to that server as soon as it starts, and waits.
This client stands in for the fork: it passes signals on, and when either is killed, so is the other.
"""

import atexit
import fcntl
import gc
import importlib
import marshal
import os
import pkgutil
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from functools import cache, partial
from pathlib import Path

# Every job starts with this, so it imports only built-in modules.
CLIENT = """
import _signal, _socket, marshal, os, sys

is_module = sys.orig_argv[1:2] == ["-m"]
command = sys.orig_argv[2:] if is_module else [os.path.basename(sys.argv[0]), *sys.argv[1:]]
if command[0] in {programs!r} and {condition}:
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect({address!r})
    streams = (1).to_bytes(4, sys.byteorder) + (2).to_bytes(4, sys.byteorder)
    request = marshal.dumps([command, os.getcwd(), dict(os.environ), {hook!r}])
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    fork, signals = int(server.recv(16)), [_signal.SIGKILL]

    def pass_on(number, _):
        signals.append(number)
        try:
            os.killpg(fork, number)
        except ProcessLookupError:
            pass

    for number in (_signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, pass_on)
    if status := server.recv(16):
        os._exit(int(status))
    for number in (_signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, _signal.SIG_DFL)
    os.kill(os.getpid(), signals[-1])
"""
MAINS = {"riskfold": "riskfold.cli.main", "snakemake": "snakemake.cli"}
# Besides all of riskfold: what it and Snakemake import only as they run.
SLOW_IMPORTS = [
    *("snakemake.cli", "snakemake.api", "snakemake.workflow", "snakemake.profiles", "snakemake.report"),
    *("snakemake.storage", "smart_open", "yte", "chardet", "ftfy", "openpyxl", "pyarrow.dataset"),
    *("bitsandbytes", "openai", "sklearn.linear_model", "sklearn.feature_extraction.text"),
    *(f"transformers.models.{name}.modeling_{name}" for name in ("qwen2", "qwen3", "llama", "roberta")),
    *("transformers.models.qwen2.tokenization_qwen2", "transformers.integrations.bitsandbytes"),
    *("peft.tuners.lora.bnb", "peft.utils.transformers_weight_conversion", "pandas.core.reshape.reshape"),
    *("matplotlib.backends.backend_pdf", "matplotlib.backends.backend_agg", "PIL.JpegImagePlugin"),
    "typer._adapters",
]
# Names the folder of the server that the workers of one run share.
SERVER_VARIABLE = "RISKFOLD_TEST_SERVER"
# Each job starts as a command, and so reaches this server and any hook. test_forks.py tries riskfold's own.
NO_FORKS = {"RISKFOLD_FORK_JOBS": "0"}


def start_server(python_path=None, **settings):
    """Start a server that lives as long as this process and return its folder.

    `settings` are variables that libraries read as they are imported. By default it reaches no model hub.
    """
    # Not pytest's folder: a socket's path must be short.
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"{folder}/jobs")
        listener.listen()
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        variables = os.environ | offline | settings
        if python_path:
            variables["PYTHONPATH"] = str(python_path)
        server = subprocess.Popen([sys.executable, __file__], stdin=listener, env=variables)
    atexit.register(server.wait)
    atexit.register(server.kill)
    return folder


@cache
def _server_folder(python_path, **settings):
    if not (python_path or settings) and SERVER_VARIABLE in os.environ:
        return Path(os.environ[SERVER_VARIABLE])
    return start_server(python_path, **settings)


def client_code(condition="True", python_path=None, hook="", **settings):
    """Return a sitecustomize.py that hands over each `command` that meets the condition.

    The fork first runs `hook`.
    """
    address = f"{_server_folder(python_path, **settings)}/jobs"
    return CLIENT.format(programs=list(MAINS), condition=condition, address=address, hook=hook)


@cache
def environment(python_path=None, **settings):
    """With `python_path`, the server imports from that folder first: a changed riskfold, or a hook."""
    folder = Path(tempfile.mkdtemp(dir=_server_folder(python_path, **settings)))
    (folder / "sitecustomize.py").write_text(client_code(python_path=python_path, **settings))
    return settings | NO_FORKS | {"PYTHONPATH": str(folder)}


def die_with(client):
    """Have the kernel kill this process and its children as soon as the client's socket closes."""
    os.setsid()
    fcntl.fcntl(client, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(client, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    # This fails if the client has died already.
    client.send(str(os.getpid()).encode())


def run_command(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, _, _ = socket.recv_fds(client, 2**20, 2)
    die_with(client)
    sys.argv, folder, variables, hook = marshal.loads(request)
    os.chdir(folder)
    os.environ.update(variables)
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
    status = 0
    try:
        exec(hook, {})
        sys.modules[MAINS[sys.argv[0]]].main()
    except SystemExit as end:
        status = end.code or 0
    except Exception:
        status = 1
        traceback.print_exc()
    sys.stdout.flush()
    client.send(str(status).encode())


def warm_up():
    """Do once what every fork would repeat."""
    import riskfold

    modules = [module.name for module in pkgutil.walk_packages(riskfold.__path__, "riskfold.")]
    for module in [*modules, *SLOW_IMPORTS]:
        if not module.endswith("__main__"):
            importlib.import_module(module)
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    # Its first call compiles a thousand patterns.
    get_checkpoint_conversion_mapping("qwen2")
    # The processes of full fine-tuning are forks too. test_every_kind.py starts one as users do.
    from torch.multiprocessing import start_processes

    sys.modules["riskfold.llm.sharding.full"].spawn = partial(start_processes, start_method="fork")
    # It looks for Snakemake's plugins.
    sys.modules["snakemake.cli"].get_argument_parser()


if __name__ == "__main__":
    # Or every fork would copy the pages that the garbage collector walks.
    gc.set_threshold(200_000)
    warm_up()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=0)
    while True:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                try:
                    run_command(client)
                finally:
                    os._exit(0)
