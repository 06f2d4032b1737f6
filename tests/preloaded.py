"""Runs each `riskfold job` in a fork of one process that has done the imports, which take seconds a job."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager

CLIENT = """
import json, os, socket, sys

if sys.argv[1:2] == ["job"]:
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect({address!r})
    socket.send_fds(server, [json.dumps([sys.argv, os.getcwd(), dict(os.environ)]).encode()], [1, 2])
    os._exit(int(server.recv(8) or 1))
"""


@contextmanager
def serving(hooks):
    # Not pytest's folder: a socket's path must be short.
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        listener.bind(f"{folder}/jobs")
        listener.listen()
        (hooks / "sitecustomize.py").write_text(CLIENT.format(address=f"{folder}/jobs"))
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        server = subprocess.Popen([sys.executable, __file__], stdin=listener, env=os.environ | offline)
        try:
            yield {"PYTHONPATH": str(hooks)}
        finally:
            server.kill()
            server.wait()


def run_job(client):
    from riskfold.cli.main import main

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, _, _ = socket.recv_fds(client, 2**20, 2)
    sys.argv, folder, environment = json.loads(request)
    os.chdir(folder)
    os.environ.update(environment)
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
    status = 1
    try:
        main()
    except SystemExit as end:
        status = end.code or 0
    except Exception:
        traceback.print_exc()
    sys.stdout.flush()
    client.send(str(status).encode())
    os._exit(0)


if __name__ == "__main__":
    import importlib

    ours = ("run.smoke_jobs", "run.report_jobs", "systems.floors")
    for module in (*(f"riskfold.{name}" for name in ours), "bitsandbytes", "openai"):
        importlib.import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=0)
    while True:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                run_job(client)
