"""Study folders that tests run through the real Snakemake."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import preloaded
import yaml
from planted import CODEBOOK, planted_posts

REPOSITORY = Path(__file__).parents[1]
SAMPLES = REPOSITORY / "tests/samples"
WORKFLOW_FILES = ("Snakefile", "config.yaml", "workflow", "profiles", "envs")
GPU_RULES = ("train", "score")
# Kills the whole run as its first training job starts.
KILL_AT_TRAINING = "import os, sys\nif sys.argv[1:3] == ['job', 'train']: os.killpg(0, 9)"


def tiny_config(model="model", **changes):
    return {
        "study": "tiny",
        "codebook": "codebook.yaml",
        "labelled": "labelled.csv",
        "unlabelled": "unlabelled.csv",
        "folds": {"count": 2},
        "backbones": {
            "tiny": {
                "model": str(model),
                "dtype": "float32",
                "device": "cpu",
                "gradient_checkpointing": False,
            }
        },
        "mixes": {"risk": ["risk"], "all": ["risk", "evidence", "factors"]},
        "grid": {"backbones": ["tiny"], "mixes": ["risk", "all"]},
        "training": {"epochs": 20, "learning_rate": 3e-3, "max_grad_norm": 1.0},
        "scoring": {"max_new_tokens": 8},
        "ensembles": {"both": {"members": ["tiny_risk", "tiny_all"]}},
        "final": dict.fromkeys(["risk", "evidence", "factors"], "tiny_all"),
    } | changes


def write_inputs(root, count):
    (root / "codebook.yaml").write_text(yaml.safe_dump(CODEBOOK, sort_keys=False))
    planted_posts(count).to_csv(root / "labelled.csv", index=False)
    unlabelled = planted_posts(60, seed=1, prefix="Q")
    unlabelled.to_csv(root / "answers.csv", index=False)
    unlabelled[["row_id", "anon_user_id", "post"]].to_csv(root / "unlabelled.csv", index=False)


def finish(process, status=0):
    try:
        process.wait(timeout=2400)
    finally:
        process.kill()
        with process.output as output:
            output.seek(0)
            text = output.read()
    assert process.returncode == status, text[-8000:]
    return text


def rewritten_files(before, after):
    """The files in which two copies of a folder differ, by their bytes or their times."""

    def bytes_and_times(folder):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert files, f"{folder} has no files"
        return {path.relative_to(folder): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    old, new = map(bytes_and_times, (before, after))
    return [name for name in sorted(old | new) if old.get(name) != new.get(name)]


def wait_until(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result


class StudyFolder:
    def __init__(self, root):
        self.root = root
        self.results = root / "results/tiny"

    @classmethod
    def of_workflow(cls, root):
        for name in WORKFLOW_FILES:
            (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, root / name)
        (root / "slurm").symlink_to((REPOSITORY / "slurm").readlink())
        return cls(root)

    @classmethod
    def unpacked(cls, root, archives):
        for path in archives.glob("*.tar.xz"):
            with tarfile.open(path) as archive:
                archive.extractall(root, filter="data")
        return cls(root)

    @classmethod
    def small(cls, root, model, **changes):
        """One system that trains in a second. Dropout makes its random state matter."""
        folder = cls.of_workflow(root)
        write_inputs(root, 48)
        config = {
            "unlabelled": None,
            "grid": {"backbones": ["tiny"], "mixes": ["all"]},
            "training": {"epochs": 2, "learning_rate": 3e-3, "lora_dropout": 0.1},
            "ensembles": {},
            "checkpoint_seconds": 0,
        }
        folder.write("config.yaml", tiny_config(model, **config | changes))
        return folder

    def copy(self, root):
        return StudyFolder(shutil.copytree(self.root, root, dirs_exist_ok=True, symlinks=True))

    def write(self, name, value):
        (self.root / name).write_text(yaml.safe_dump(value, sort_keys=False))

    def edit(self, name, change):
        if name.endswith(".csv"):
            frame = pd.read_csv(self.root / name, keep_default_na=False)
            change(frame)
            frame.to_csv(self.root / name, index=False)
        else:
            value = yaml.safe_load((self.root / name).read_text())
            change(value)
            self.write(name, value)

    def drop_first_row(self, name):
        pd.read_csv(self.root / name, keep_default_na=False)[1:].to_csv(self.root / name, index=False)

    def start(self, *arguments, environment=None):
        """A Python module in the background. Its output goes to a file, as a pipe would fill up."""
        output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=self.root,
            env=os.environ | (environment or {}),
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        process.output = output
        return process

    def snakemake(self, *arguments, status=0, environment=None):
        """With no `environment` it is preloaded, and so are its jobs. Give one, even empty, to start anew."""
        cores = [] if "--profile" in arguments else ["--cores", "1"]
        if environment is None:
            environment = preloaded.environment()
        return finish(self.start("snakemake", *cores, *arguments, environment=environment), status)

    def full_log(self):
        """What Snakemake wrote to its log file in the last run."""
        return max(self.root.glob(".snakemake/log/*.snakemake.log")).read_text()

    def status(self, *arguments):
        process = self.start("riskfold", "status", "--json", *arguments, environment=preloaded.environment())
        return {(fold["system"], fold["fold"]): fold for fold in json.loads(finish(process))["folds"]}

    def jobs_left(self):
        """How many jobs of each kind `riskfold plan` expects of the next run."""
        text = finish(self.start("riskfold", "plan", "--json", environment=preloaded.environment()))
        return Counter(job["kind"] for job in json.loads(text)["all_jobs"] if not job["done"])

    def adapters(self):
        files = sorted(self.results.glob("systems/*/*/adapter_model.safetensors"))
        return {file.parent.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}

    def on_start_up(self, code):
        """An environment in which every Python process first runs `code`."""
        hooks = self.root / "hooks"
        hooks.mkdir(exist_ok=True)
        (hooks / "sitecustomize.py").write_text(code)
        search_path = os.pathsep.join(filter(None, [str(hooks), os.environ.get("PYTHONPATH")]))
        return preloaded.NO_FORKS | {"PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"}

    def preloaded_with(self, code, condition="True"):
        """As `on_start_up`, but a `command` that meets the condition goes on in a fork, which runs it too."""
        return self.on_start_up(code + preloaded.client_code(condition, hook=code))

    def planned(self, *arguments, **options):
        """Each job of a dry run, as its rule followed by its wildcards."""
        text = self.snakemake("--dry-run", *arguments, **options)
        jobs = []
        for rule, body in re.findall(r"^(?:local)?rule (\w+):\n((?: {4}.*\n)+)", text, re.MULTILINE):
            wildcards = "".join(re.findall(r"wildcards: (.*)", body))
            jobs.append((rule, *re.findall(r"=([^,]+)", wildcards)))
        return jobs

    def planned_gpu_jobs(self, *arguments):
        return {job for job in self.planned(*arguments) if job[0] in GPU_RULES}

    def planned_rules(self, *arguments, **options):
        return Counter(job[0] for job in self.planned(*arguments, **options))
