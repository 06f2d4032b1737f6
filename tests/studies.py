"""Study folders that tests run through the real Snakemake."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import yaml
from planted import CODEBOOK, planted_posts

REPOSITORY = Path(__file__).parents[1]
WORKFLOW_FILES = ("Snakefile", "config.yaml", "workflow", "profiles", "envs")
GPU_RULES = ("train", "score")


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


class StudyFolder:
    def __init__(self, root):
        self.root = root
        self.results = root / "results/tiny"

    @classmethod
    def of_workflow(cls, root):
        for name in WORKFLOW_FILES:
            (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, root / name)
        return cls(root)

    def copy(self, root):
        return StudyFolder(shutil.copytree(self.root, root, dirs_exist_ok=True))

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

    def snakemake(self, *arguments, status=0, environment=None):
        done = subprocess.run(
            [sys.executable, "-m", "snakemake", "--cores", "1", *map(str, arguments)],
            cwd=self.root,
            env=os.environ | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout[-6000:]
        return done.stdout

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
