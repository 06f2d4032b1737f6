"""A study folder in which commands are run and timed."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

REPOSITORY = Path(__file__).parents[2]
PEERS = Path(__file__).with_name("peers")
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "RAYON")}


@dataclass(frozen=True)
class Timing:
    """What a command cost, with all the processes that it started."""

    cpu_seconds: float
    wall_seconds: float
    # Of the largest process.
    peak_megabytes: float = 0
    output: str = ""


class StudyFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(parents=True)
        for name in ("workflow", "profiles", "envs"):
            shutil.copytree(REPOSITORY / name, root / name)
        for name in ("Snakefile", "config.yaml"):
            shutil.copy(REPOSITORY / name, root)
        self.results = root / "results/timed"

    def write_posts(self, name: str, posts: pd.DataFrame) -> str:
        posts.set_axis(range(1, len(posts) + 1)).to_csv(self.root / name, index_label="row_id")
        return name

    def write_study(self, posts: pd.DataFrame, tasks: dict[str, Any], **keys: Any) -> None:
        study = {
            "study": "timed",
            "codebook": "codebook.yaml",
            "labelled": self.write_posts("posts.csv", posts),
        }
        for name, content in {"codebook.yaml": {"tasks": tasks}, "config.yaml": study | keys}.items():
            (self.root / name).write_text(yaml.safe_dump(content, sort_keys=False))

    def run(self, program: str, *arguments: object, all_cores: bool = False) -> Timing:
        """Run `riskfold`, `snakemake` or a peer's script, by default on one core."""
        is_peer = program.endswith(".py")
        start = (
            [sys.executable, "-P", PEERS / program]
            if is_peer
            else [Path(sysconfig.get_path("scripts"), program)]
        )
        cores = os.sched_getaffinity(0) if all_cores else {max(os.sched_getaffinity(0))}
        log, started = self.root / "command.log", time.perf_counter()
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, [*start, *arguments])),
                cwd=self.root,
                # As users have it, Python keeps its bytecode.
                env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | ({} if all_cores else ONE_THREAD),
                stdout=file,
                stderr=subprocess.STDOUT,
                preexec_fn=lambda: os.sched_setaffinity(0, cores),
            )
            _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise SystemExit(f"{program} failed:\n{log.read_text()[-4000:]}")
        cpu_seconds, wall_seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - started
        return Timing(cpu_seconds, wall_seconds, usage.ru_maxrss / 1024, log.read_text())

    def snakemake(self, *targets: object) -> Timing:
        return self.run("snakemake", *targets, "--cores", 1)
