"""The driver, which runs the parts in turn and writes their results to one JSON file."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from riskfold import __version__
from riskfold.core.errors import Refusal
from riskfold.core.storage import write_json
from riskfold.gpu_check.parts import PARTS
from riskfold.llm.gpus import why_no_gpu
from riskfold.systems.pretrained import Pretrained

RESULTS_FILE = "results.json"
# Of the output of a part that went wrong.
KEPT_CHARACTERS = 3000
# A card of one name has a few per cent more or less, by its driver and its mode.
MEMORY_SLACK = 0.97


def describe_machine() -> dict[str, Any]:
    gpus = map(torch.cuda.get_device_properties, range(_gpu_count()))
    return {
        "gpus": [
            {"name": gpu.name, "memory_bytes": gpu.total_memory, "compute_capability": [gpu.major, gpu.minor]}
            for gpu in gpus
        ],
        "cuda": torch.version.cuda,
        "versions": {"riskfold": __version__} | {name: version(name) for name in Pretrained.libraries},
    }


def _gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def chosen_parts(names: Sequence[str]) -> list[str]:
    """Return the parts to run: with no names, every part for which the machine has the GPUs."""
    gpus = _gpu_count()
    if not gpus and {*names} != {"tiny"}:
        raise Refusal(f"torch finds no GPU that it can use. {why_no_gpu()} `--parts tiny` runs without one.")
    for name in names:
        if PARTS[name].gpus > gpus:
            raise Refusal(f"The part {name} needs {PARTS[name].gpus} GPUs, and torch finds {gpus}.")
    return [name for name, part in PARTS.items() if (name in names if names else 0 < part.gpus <= gpus)]


def check(names: Sequence[str], minutes: float, out: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each part's outcome, once the file holds it."""
    machine, parts = describe_machine(), dict[str, Any]()
    # Now, so that a path that cannot be written costs no GPU time.
    write_json(out, {"machine": machine, "parts": parts})
    deadline, shares = time.monotonic(), sum(PARTS[name].time_share for name in names)
    for name in names:
        started, needed = time.monotonic(), PARTS[name].gibibytes
        deadline += 60 * minutes * PARTS[name].time_share / shares
        if needed and machine["gpus"][0]["memory_bytes"] < MEMORY_SLACK * needed * 2**30:
            outcome: dict[str, Any] = {"skipped": f"it needs a GPU with {needed} GiB", "problems": []}
        else:
            outcome = _run_part(name, deadline - started)
        parts[name] = outcome | {"seconds": round(time.monotonic() - started)}
        write_json(out, {"machine": machine, "parts": parts})
        yield name, parts[name]


def _run_part(name: str, seconds: float) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        printed, written = Path(scratch, "output.txt"), Path(scratch, RESULTS_FILE)
        command = [sys.executable, "-P", "-m", "riskfold.gpu_check", name, scratch]
        status = _run_process(command, seconds, printed)
        output = printed.read_text(errors="replace")
        results = json.loads(written.read_text()) if written.exists() else []
    problems = [f"{result['name']}: {problem}" for result in results for problem in result["problems"]]
    if status is None:
        problems.append(f"not finished after {seconds:.0f} s: raise --minutes")
    elif status:
        last_line = output.strip().rpartition("\n")[2]
        problems.append(f"stopped with the exit status {status}: {last_line}")
    outcome = {"problems": problems, "figures": {result["name"]: result["figures"] for result in results}}
    return outcome | ({"output": output[-KEPT_CHARACTERS:]} if problems else {})


def _run_process(command: list[str], seconds: float, printed: Path) -> int | None:
    """Return its exit status, or None if it ran out of time."""
    with printed.open("wb") as output:
        # In a group of its own, since full fine-tuning starts further processes.
        process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
