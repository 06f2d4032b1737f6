"""Measures riskfold beside the usual tools. `make bench` runs this."""

import argparse
import json
import os
import re
from collections.abc import Callable, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks.capacity import longest_posts, usual_posts
from benchmarks.rig import Rig
from benchmarks.scaling import scaling
from benchmarks.scoring import compare_scoring
from benchmarks.shapes import SHAPES
from riskfold.core import recipes
from riskfold.core.storage import write_json
from riskfold.llm.memory import gpu_memory_bytes

TARGETS = {"train_factors": 3, "train_joint": 2, "score_factors": 4, "score_evidence": 2}
# Steps, or posts in a round.
CPU_SIZES = {"train_factors": 3, "train_joint": 3, "score_factors": 24, "score_evidence": 48}
CPU_SIZES |= {"scaling": 10, "longest_posts": 8, "usual_posts": 8}
GPU_SIZES = {"train_factors": 8, "train_joint": 8, "score_factors": 96, "score_evidence": 96}
GPU_SIZES |= {"scaling": 96, "longest_posts": 32, "usual_posts": 96}
LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "trl", "liger_kernel")


def _options(arguments: Sequence[str] | None, on_gpu: bool) -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--model",
        default="qwen2.5-32b" if on_gpu else "HuggingFaceTB/SmolLM2-135M-Instruct",
        help=f"a model's name or folder, or random NF4 weights in a shape: {', '.join(SHAPES)}",
    )
    parser.add_argument(
        "--work", nargs="+", choices=CPU_SIZES, default=list(GPU_SIZES if on_gpu else TARGETS)
    )
    parser.add_argument("--size", type=positive, help="steps of training, or posts in a round of scoring")
    parser.add_argument("--rounds", type=positive, default=3 if on_gpu else 2, help="of scoring")
    parser.add_argument("--quick", action="store_true", help="try fewer settings of the peers")
    parser.add_argument("--token-budget", type=positive)
    parser.add_argument("--card-gb", type=positive, help="use only this much of the GPU")
    parser.add_argument("--out", type=Path, default=Path("results/benchmark.json"))
    options = parser.parse_args(arguments)
    if any(name.startswith("train") for name in options.work) and not find_spec("trl"):
        parser.error("training is compared with TRL: run `make bench`, or `pip install '.[bench]'`")
    if options.card_gb and not on_gpu:
        parser.error("--card-gb needs a GPU")
    return options


def _machine(rig: Rig) -> dict[str, Any]:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    return {
        "device": torch.cuda.get_device_name() if rig.device.type == "cuda" else processor[0],
        "gpu_memory_bytes": gpu_memory_bytes(rig.device),
        "cuda": torch.version.cuda,
        "threads": torch.get_num_threads(),
        "preloaded": os.environ.get("LD_PRELOAD") or None,
        "matrix_operations_per_second": rig.matrix_rate,
        "versions": {name: version(name) for name in LIBRARIES if find_spec(name)},
    }


def _describe(name: str, result: dict[str, Any]) -> str:
    if name not in TARGETS:
        return f"{name}: {json.dumps(result)}"
    spread = result["spread"]
    lines = [
        f"{name}: {result['ratio']:.2f}x {result['faster_peer']} "
        f"({spread['lowest']:.2f} to {spread['highest']:.2f}; target {TARGETS[name]}x), "
        f"{result['share_of_matrix_rate']:.0%} of the matrix rate"
    ]
    lines += [
        f"  {side:<8} {figures['examples_per_second']:7.2f} examples/s"
        f" {figures['tokens_per_example']:6.0f} tokens each {figures['peak_memory_bytes'] / 2**30:5.1f} GB"
        for side, figures in {"riskfold": result["riskfold"], **result["peers"]}.items()
    ]
    differences = ", ".join(f"{key} {value:.2g}" for key, value in result["difference"].items())
    return "\n".join([*lines, f"  difference: {differences}"])


def main(arguments: Sequence[str] | None = None) -> None:
    on_gpu = torch.cuda.is_available()
    options = _options(arguments, on_gpu)
    if options.card_gb:
        torch.cuda.set_per_process_memory_fraction(
            min(1.0, options.card_gb * 2**30 / torch.cuda.mem_get_info()[1])
        )
    budget = {"token_budget": options.token_budget} if options.token_budget else {}
    # On a CPU, memory is ample for both sides.
    rig = Rig(recipes.BackboneSettings(model=options.model, gradient_checkpointing=on_gpu, **budget))

    def compare_training(tasks: list[str], steps: int) -> dict[str, Any]:
        from benchmarks import training

        return training.compare_training(rig, tasks, steps, options.quick)

    work: dict[str, Callable[[int], dict[str, Any]]] = {
        "longest_posts": lambda size: longest_posts(rig, size),
        "usual_posts": lambda size: usual_posts(rig, size),
        "scaling": lambda size: scaling(rig, size),
        "score_factors": lambda size: compare_scoring(rig, "factors", size, options.rounds, options.quick),
        "score_evidence": lambda size: compare_scoring(rig, "evidence", size, options.rounds, options.quick),
        "train_factors": lambda size: compare_training(["factors"], size),
        "train_joint": lambda size: compare_training(list(rig.encoders), size),
    }
    report = {"ratios": {}, "targets": TARGETS, "backbone": rig.settings.identity(), "machine": _machine(rig)}
    for name in filter(options.work.__contains__, work):
        print(f"{name} ...", flush=True)
        report[name] = work[name](options.size or (GPU_SIZES if on_gpu else CPU_SIZES)[name])
        if name in TARGETS:
            report["ratios"][name] = report[name]["ratio"]
        print(_describe(name, report[name]), flush=True)
        write_json(options.out, report)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
