"""Runs `snakemake` and `riskfold` in forks of one process that has done their slow imports.

A Python process with `environment()` hands its command to that server as soon as it starts, and waits.
"""

import atexit
import gc
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from functools import cache, partial
from pathlib import Path

CLIENT = """
import json, os, socket, sys

is_module = sys.orig_argv[1:2] == ["-m"]
command = sys.orig_argv[2:] if is_module else [os.path.basename(sys.argv[0]), *sys.argv[1:]]
if command[0] in {programs!r} and {condition}:
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect({address!r})
    socket.send_fds(server, [json.dumps([command, os.getcwd(), dict(os.environ)]).encode()], [1, 2])
    os._exit(int(server.recv(8) or 1))
"""
MAINS = {"riskfold": "riskfold.cli.main", "snakemake": "snakemake.cli"}
SLOW_IMPORTS = [
    *MAINS.values(),
    *(f"riskfold.{name}" for name in ("run.snakemake.corpus", "run.jobs.report", "systems.language.engine")),
    *("riskfold.systems.heads.encoder_model", "riskfold.llm.full", "snakemake.api", "snakemake.workflow"),
    *("bitsandbytes", "openai", "sklearn.linear_model", "sklearn.feature_extraction.text"),
    *(f"transformers.models.{name}.modeling_{name}" for name in ("qwen2", "qwen3", "llama", "roberta")),
    *("matplotlib.backends.backend_pdf", "matplotlib.backends.backend_agg", "pyarrow.dataset"),
]


@cache
def _server_folder(python_path):
    """Starts a server that lives as long as this process, and reaches no model hub."""
    # Not pytest's folder: a socket's path must be short.
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"{folder}/jobs")
        listener.listen()
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        variables = os.environ | offline | ({"PYTHONPATH": str(python_path)} if python_path else {})
        server = subprocess.Popen([sys.executable, __file__], stdin=listener, env=variables)
    atexit.register(server.wait)
    atexit.register(server.kill)
    return folder


def client_code(condition="True", python_path=None):
    """For a sitecustomize.py: it hands over each `command` that meets the condition."""
    address = f"{_server_folder(python_path)}/jobs"
    return CLIENT.format(programs=list(MAINS), condition=condition, address=address)


@cache
def environment(python_path=None):
    """With `python_path`, the server imports from that folder first: a changed riskfold, or a hook."""
    (_server_folder(python_path) / "sitecustomize.py").write_text(client_code(python_path=python_path))
    return {"PYTHONPATH": str(_server_folder(python_path))}


def run_command(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, _, _ = socket.recv_fds(client, 2**20, 2)
    sys.argv, folder, variables = json.loads(request)
    os.chdir(folder)
    os.environ.update(variables)
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
    status = 0
    try:
        sys.modules[MAINS[sys.argv[0]]].main()
    except SystemExit as end:
        status = end.code or 0
    except Exception:
        status = 1
        traceback.print_exc()
    sys.stdout.flush()
    client.send(str(status).encode())
    os._exit(0)


if __name__ == "__main__":
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    # Its first call compiles a thousand patterns.
    get_checkpoint_conversion_mapping("qwen2")
    # The processes of full fine-tuning are forks too. test_every_kind.py starts one as users do.
    from torch.multiprocessing import start_processes

    sys.modules["riskfold.llm.full"].spawn = partial(start_processes, start_method="fork")
    # Or every fork would copy the pages that the garbage collector walks.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=0)
    while True:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                run_command(client)
