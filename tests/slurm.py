"""A real one-node SLURM on loopback, with pretend GPUs, that lives as long as a `with` block."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from studies import wait_until

SEARCH_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
PROGRAMS = {name: shutil.which(name, path=SEARCH_PATH) for name in ("munged", "slurmctld", "slurmd", "srun")}
GPUS = 4
# SLURM's own limit needs a database. This one rejects a job with the same code and words.
SUBMIT_LIMIT = """
function slurm_job_submit()
    local file, queued = io.open("%s"), 0
    if not file then return slurm.SUCCESS end
    local limit = file:read("*n")
    file:close()
    for _, job in pairs(slurm.jobs) do
        -- Pending, or running.
        if job.job_state <= 1 then queued = queued + 1 end
    end
    if queued < limit then return slurm.SUCCESS end
    slurm.log_user("AssocMaxSubmitJobLimit")
    return slurm.ESLURM_ACCOUNTING_POLICY
end

function slurm_job_modify() return slurm.SUCCESS end
"""


class Slurm:
    def __init__(self, root):
        self.environment = {"SLURM_CONF": str(root / "slurm.conf")}
        self._limit = root / "limit"

    @contextmanager
    def submit_limit(self, jobs):
        self._limit.write_text(str(jobs))
        try:
            yield
        finally:
            self._limit.unlink()

    def __call__(self, *command):
        return subprocess.run(
            command, env=os.environ | self.environment, capture_output=True, text=True
        ).stdout

    def jobs(self, study):
        """What scontrol knows of each job that was submitted from a study's folder, oldest first."""
        lines = self("scontrol", "--oneliner", "show", "job").splitlines()
        jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if f"WorkDir={study.root} " in line]
        return sorted(jobs, key=lambda job: int(job["JobId"]))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _configure(root, gpu_model):
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    identity = {
        "ClusterName": "tests",
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={root}/munge",
    }
    network = {
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": _free_port(),
        "SlurmdPort": _free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
    }
    files = {
        key: root / key
        for key in ("StateSaveLocation", "SlurmdSpoolDir", "SlurmctldPidFile", "SlurmdPidFile")
    }
    scheduling = {
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "MinJobAge": 3600,
        "KillWait": 2,
        "MailProg": "/bin/true",
        # The node claims more than the machine has.
        "SlurmdParameters": "config_overrides",
        "JobSubmitPlugins": "lua",
        "GresTypes": "gpu",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=32 RealMemory=256000 Features=large,fast "
        f"Gres=gpu:{gpu_model}:{GPUS}",
    }
    lines = [f"{key}={value}" for key, value in (identity | network | files | scheduling).items()]
    lines += [
        "PartitionName=usual Nodes=ALL Default=YES PreemptMode=OFF",
        "PartitionName=accelerated Nodes=ALL",
        # Its jobs preempt those of `accelerated`.
        "PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF",
        "",
    ]
    (root / "slurm.conf").write_text("\n".join(lines))
    (root / "gres.conf").write_text(f"Name=gpu Type={gpu_model} File={root}/card[1-{GPUS}]\n")
    for number in range(1, GPUS + 1):
        (root / f"card{number}").symlink_to(os.devnull)
    for name in ("StateSaveLocation", "SlurmdSpoolDir"):
        (root / name).mkdir()
    (root / "job_submit.lua").write_text(SUBMIT_LIMIT % (root / "limit"))
    (root / "key").write_bytes(os.urandom(128))
    (root / "key").chmod(0o600)


@contextmanager
def cluster(gpu_model="a100"):
    with ExitStack() as stack:
        # Not pytest's folder: a socket's path must be short.
        root = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", ignore_cleanup_errors=True))
        )
        root.chmod(0o755)
        _configure(root, gpu_model)
        slurm = Slurm(root)

        def start(name, *options):
            log = stack.enter_context((root / f"{name}.log").open("w"))
            environment = os.environ | slurm.environment
            daemon = subprocess.Popen([PROGRAMS[name], *options], env=environment, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        paths = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
        start("munged", "--foreground", *(f"--{option}={root / name}" for option, name in paths.items()))
        wait_until((root / "munge").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: "idle" in slurm("sinfo"), 60)
        try:
            yield slurm
        finally:
            slurm("scancel", "--me")
            wait_until(lambda: not slurm("squeue", "--noheader"), 60)
