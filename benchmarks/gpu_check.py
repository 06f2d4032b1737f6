"""Checks riskfold on this machine's GPU, and writes one JSON file. It downloads nothing.

Each part runs in a process of its own, so that one that fails does not stop the rest.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import torch

from benchmarks.meter import library_versions
from benchmarks.shapes import SHAPES
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.core.storage import write_json
from riskfold.llm.gpus import why_no_gpu
from riskfold.llm.sizes import USABLE_SHARE, Footprint

REPOSITORY = Path(__file__).parents[1]
GPU_TESTS = [
    "tests/llm/test_gpu.py",
    "tests/llm/test_full.py",
    "tests/systems/test_encoder.py",
    "tests/systems/test_heads.py",
]
# Each shape, with the GiB that torch finds on the GPUs that the docs promise it: of 40 and of 80 GB.
PROMISED = {"qwen2.5-32b": 39, "qwen2.5-72b": 79}
SIZE_WORK = ["--work", "longest_posts", "usual_posts"]
RATIOS = ["score_factors", "score_evidence", "train_factors", "train_joint"]
# A prompt of the cup's with a post that was cut at 1,024 tokens.
LONGEST_EXAMPLE = 1750
# As the GPU tests allow in bfloat16. Random weights tie often, so single answers may differ.
MOST_DIFFERENCE = {"loss": 0.05, "gradient_norm": 0.05, "mean_probability": 0.03}
# Each part's share of the time, in the order in which they run. What one leaves passes to the next.
SHARES = {"tests": 5, "qwen2.5-32b": 3, "qwen2.5-72b": 5, "ratios": 3, "spread": 3, "tiny": 5}
USUAL_PARTS = ["tests", *PROMISED, "ratios"]
SHOWN_CHARACTERS = 3000


def _run(seconds: float, *arguments: str) -> list[str]:
    """Runs a Python module. Returns what went wrong, if anything."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", *arguments],
            cwd=REPOSITORY,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired as error:
        printed = (error.stdout or b"").decode(errors="replace")
        return [f"not finished after {seconds:.0f} s; raise --minutes. {printed[-SHOWN_CHARACTERS:]}"]
    return [f"exit status {done.returncode}: {done.stdout[-SHOWN_CHARACTERS:]}"] if done.returncode else []


def run_tests(scratch: Path, seconds: float, selection: Sequence[str]) -> dict[str, Any]:
    path = scratch / "tests.xml"
    problems = _run(
        seconds, "pytest", "-q", f"--junitxml={path}", "-o", "junit_logging=system-out", *selection
    )
    cases = list(ElementTree.parse(path).iter("testcase")) if path.exists() else []
    unpassed = [
        f"{case.get('name')}: {fault.tag}, {fault.get('message', '')[:300]}"
        for case in cases
        for fault in case
        if fault.tag in ("failure", "error", "skipped")
    ]
    printed = (line for case in cases for line in case.findtext("system-out", "").splitlines())
    return {
        "passed": len(cases) - len(unpassed),
        "measured": [line for line in printed if line and not line.startswith("---")],
        "problems": unpassed or problems,
    }


def run_benchmark(scratch: Path, seconds: float, *arguments: str) -> dict[str, Any]:
    path = scratch / "benchmark.json"
    problems = _run(seconds, "benchmarks", "--quick", "--rounds", "1", *arguments, "--out", str(path))
    report = json.loads(path.read_text()) if path.exists() else {}
    return report | {"problems": problems + memory_problems(report) + difference_problems(report)}


def difference_problems(report: dict[str, Any]) -> list[str]:
    """A ratio means nothing unless both sides computed the same."""
    return [
        f"{work}: its {name} differs from the peer's by {difference:.2g}"
        for work in RATIOS
        for name, difference in report.get(work, {}).get("difference", {}).items()
        if name in MOST_DIFFERENCE and not difference <= MOST_DIFFERENCE[name]
    ]


def memory_problems(report: dict[str, Any]) -> list[str]:
    problems = []
    for posts in ("longest_posts", "usual_posts"):
        for work, reading in report.get(posts, {}).items():
            if reading.get("had_to_lower_budgets"):
                problems.append(f"{posts}, {work}: the derived budgets ran out of memory")
            if reading.get("on_gpu") and reading["peak_bytes"] > reading.get("estimated_bytes", float("inf")):
                problems.append(f"{posts}, {work}: it took more memory than is estimated")
    return problems


def run_size(scratch: Path, seconds: float, model: str) -> dict[str, Any]:
    gpu_bytes = min(torch.cuda.get_device_properties(0).total_memory, PROMISED[model] * 2**30)
    needed = Footprint(SHAPES[model], BackboneSettings(model=model), Training()).training(LONGEST_EXAMPLE)
    if needed > USABLE_SHARE * gpu_bytes:
        return {"skipped": f"it needs {needed / 2**30:.0f} GiB and a tenth more", "problems": []}
    return run_benchmark(scratch, seconds, "--model", model, "--card-gb", str(PROMISED[model]), *SIZE_WORK)


def run_part(name: str, scratch: Path, seconds: float) -> dict[str, Any]:
    if name == "tests":
        return run_tests(scratch, seconds, ["-m", "gpu", *GPU_TESTS])
    if name == "spread":
        return run_tests(scratch, seconds, ["-m", "gpu", "tests/llm/test_devices.py"])
    if name in PROMISED:
        return run_size(scratch, seconds, name)
    if name == "ratios":
        return run_benchmark(scratch, seconds, "--model", "qwen2.5-7b", "--work", *RATIOS)
    return run_benchmark(scratch, seconds, "--model", "tiny", "--size", "2", *SIZE_WORK, "score_evidence")


def describe_machine() -> dict[str, Any]:
    """Apart from the parts, so that a file in which all of them failed still says where."""
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return {
        "gpus": [
            {"name": gpu.name, "memory_bytes": gpu.total_memory, "compute_capability": [gpu.major, gpu.minor]}
            for gpu in gpus
        ],
        "cuda": torch.version.cuda,
        "versions": library_versions(),
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=SHARES,
        default=USUAL_PARTS,
        help="spread needs two GPUs; tiny needs none",
    )
    parser.add_argument("--minutes", type=float, default=8, help="for all parts together (default: 8)")
    parser.add_argument("--out", type=Path, default=Path("results/gpu-check.json"))
    options = parser.parse_args(arguments)
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be a positive number")
    if set(options.parts) != {"tiny"} and not torch.cuda.is_available():
        parser.error(f"torch finds no GPU that it can use. {why_no_gpu()}")

    machine, parts = describe_machine(), {}
    names, deadline = [name for name in SHARES if name in options.parts], time.monotonic()
    for name in names:
        started = time.monotonic()
        deadline += 60 * options.minutes * SHARES[name] / sum(map(SHARES.__getitem__, names))
        with TemporaryDirectory() as scratch:
            part = run_part(name, Path(scratch), deadline - started)
        parts[name] = part | {"seconds": round(time.monotonic() - started)}
        outcome = "FAILED" if part["problems"] else part.get("skipped", "passed")
        print(f"{name} ({parts[name]['seconds']} s): {outcome}", *part["problems"], sep="\n", flush=True)
        write_json(options.out, parts | {"machine": machine})
    print(f"Wrote {options.out}")
    return int(any(part["problems"] for part in parts.values()))


if __name__ == "__main__":
    sys.exit(main())
