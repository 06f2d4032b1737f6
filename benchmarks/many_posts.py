"""Time and memory of `riskfold predict` with a TF-IDF bundle, on a million invented posts and on a tenth.

The large file is answered once more by a run that is killed halfway and started again.
"""

import argparse
import csv
import filecmp
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from benchmarks.workload import sample_posts
from riskfold.core.codebook import load_codebook
from riskfold.gpu_check.posts import cup_lengths
from riskfold.predict.final_system import BATCH_POSTS

REPOSITORY = Path(__file__).parents[1]
RISKFOLD = [sys.executable, "-m", "riskfold"]
STUDY = {
    "study": "words",
    "codebook": "cup2026",
    "labelled": str(REPOSITORY / "workflow/demo/labelled.csv"),
    "folds": {"count": 3},
    "mixes": {"labels": ["risk", "factors"]},
    "systems": {"tfidf": {"kind": "tfidf", "mix": "labels", "min_users": 5}},
    "final": {"risk": "tfidf", "factors": "tfidf"},
}
POSTS_AT_ONCE = 10_000


def export_bundle(folder: Path) -> Path:
    (folder / "study.yaml").write_text(yaml.safe_dump(STUDY))
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(REPOSITORY / "Snakefile")]
    for command in (
        [*snakemake, "--cores", "1", "--configfile", "study.yaml"],
        [*RISKFOLD, "export", "results/words", "--out", "bundle"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return folder / "bundle"


def write_posts(path: Path, count: int) -> Path:
    """Write invented posts with the lengths of the cup's."""
    codebook, lengths = load_codebook("cup2026"), cup_lengths(min(count, POSTS_AT_ONCE))
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["row_id", "post"])
        for start in range(0, count, len(lengths)):
            posts = sample_posts(lengths[: count - start], codebook, seed=start)
            rows.writerows((f"P{number}", post.text) for number, post in enumerate(posts, start))
    return path


def start_predict(bundle: Path, posts: Path, out: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen([*RISKFOLD, "predict", bundle, posts, "--out", out])


def measure(bundle: Path, posts: Path, out: Path) -> dict[str, float]:
    started, process = time.perf_counter(), start_predict(bundle, posts, out)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"riskfold predict failed on {posts.name}.")
    return {"seconds": time.perf_counter() - started, "peak_memory_bytes": 1024 * usage.ru_maxrss}


def kill_halfway(bundle: Path, posts: Path, out: Path, count: int) -> None:
    process, parts = start_predict(bundle, posts, out), out.with_name(f"{out.name}.parts")
    while len(list(parts.glob("*.parquet"))) * BATCH_POSTS < count / 2 and process.poll() is None:
        time.sleep(0.2)
    process.kill()
    process.wait()
    if out.exists():
        raise SystemExit("riskfold predict ended before it could be killed. Raise --posts.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.many_posts", description=__doc__)
    parser.add_argument("--posts", type=int, default=1_000_000)
    count = parser.parse_args(arguments).posts
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bundle, whole, resumed = export_bundle(folder), folder / "whole.csv", folder / "resumed.csv"
        few, many = write_posts(folder / "few.csv", count // 10), write_posts(folder / "many.csv", count)
        before = measure(bundle, few, folder / "before.csv")
        report: dict[str, Any] = {"posts": count, "a tenth, before": before}
        report["all"] = measure(bundle, many, whole)
        # A shared machine's speed drifts over so long a run.
        after = report["a tenth, after"] = measure(bundle, few, folder / "after.csv")
        report["ratio"] = report["all"]["seconds"] / mean([before["seconds"], after["seconds"]])
        print(json.dumps(report, indent=2), flush=True)
        kill_halfway(bundle, many, resumed, count)
        print(json.dumps({"after a kill": measure(bundle, many, resumed)}, indent=2))
        if not filecmp.cmp(whole, resumed, shallow=False):
            raise SystemExit("The resumed run's output differs from the whole run's.")
        print("The resumed run wrote the same bytes.")


if __name__ == "__main__":
    main()
