"""The command that measures riskfold beside the usual tools. `make bench` runs it."""

import argparse
import json
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks.heads import heads_scoring, heads_training
from benchmarks.rig import Rig
from benchmarks.scaling import scaling
from benchmarks.scoring import compare_scoring
from benchmarks.strong import strong_scoring, strong_training
from riskfold.core import recipes
from riskfold.core.storage import write_json
from riskfold.gpu_check.random_models import SHAPES
from riskfold.llm.memory import gpu_memory_bytes

LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "accelerate", "trl", "liger_kernel")
# The same prompts and numbers on both sides.
TARGETS = {"train_factors": 2, "train_joint": 2, "score_factors": 2, "score_evidence": 1.5}
# The same too, but always in float32 on one core of the CPU.
HEADS_TARGETS = {"score_heads": 2, "train_heads": 2}
# Another recipe than the peers'.
STRONG_TARGETS = {"train_strong": 6, "score_strong": 8}
NEED_FILES = HEADS_TARGETS | STRONG_TARGETS
TARGETS |= NEED_FILES
# Steps, or posts in a round.
CPU_SIZES = {"train_factors": 3, "train_joint": 3, "score_factors": 24, "score_evidence": 48, "scaling": 10}
GPU_SIZES = {"train_factors": 8, "train_joint": 8, "score_factors": 96, "score_evidence": 96, "scaling": 96}
QUICK_SIZES = {"train_factors": 3, "train_joint": 3, "score_factors": 48, "score_evidence": 48, "scaling": 24}
CPU_SIZES |= {"score_heads": 96, "train_heads": 16}
QUICK_CPU_SIZES = {"train_factors": 2, "train_joint": 3, "score_factors": 12, "score_evidence": 16}
for _sizes in (CPU_SIZES, GPU_SIZES, QUICK_SIZES, QUICK_CPU_SIZES):
    # So that the peers' figures for that work serve again.
    _sizes |= {"train_strong": _sizes["train_joint"], "score_strong": _sizes["score_factors"]}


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
    parser.add_argument("--work", nargs="+", choices=CPU_SIZES)
    parser.add_argument("--size", type=positive, help="steps of training, or posts in a round of scoring")
    parser.add_argument("--rounds", type=positive, default=3 if on_gpu else 2, help="of scoring")
    parser.add_argument(
        "--quick", action="store_true", help="take less work, and try fewer settings of the peers"
    )
    parser.add_argument(
        "--dtype",
        choices=["bfloat16", "float32"],
        default="bfloat16",
        help="of both sides; float32 is faster on a CPU without bfloat16 instructions",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("RISKFOLD_TEST_DATA"),
        help=f"the tests' folder of real posts, for {' and '.join(HEADS_TARGETS)}; else they are invented",
    )
    parser.add_argument("--token-budget", type=positive)
    parser.add_argument("--out", type=Path, default=Path("results/benchmark.json"))
    options = parser.parse_args(arguments)
    impossible = NEED_FILES.keys() if options.model in SHAPES else set()
    options.work = options.work or [
        name for name in (GPU_SIZES if on_gpu else TARGETS) if name not in impossible
    ]
    if impossible & set(options.work):
        parser.error(f"{', '.join(NEED_FILES)} need a model's name or folder, not a shape")
    trains = [name for name in options.work if name.startswith("train") and name not in HEADS_TARGETS]
    if trains and not find_spec("trl"):
        parser.error("training is compared with TRL: run `make bench`, or `pip install '.[bench]'`")
    if options.model in SHAPES and options.dtype != "bfloat16":
        parser.error("random weights in a shape compute in bfloat16")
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
        f"({spread['lowest']:.2f} to {spread['highest']:.2f}; target {TARGETS[name]}x)"
    ]
    lines += [
        f"  {side:<10} {figures['examples_per_second']:7.2f} examples/s"
        f" {figures['tokens_per_example']:6.0f} tokens each"
        + (f" {peak / 2**30:5.1f} GB" if (peak := figures["peak_memory_bytes"]) else "")
        for side, figures in {"riskfold": result["riskfold"], **result["peers"]}.items()
    ]
    if name in STRONG_TARGETS:
        return "\n".join([*lines, "  an example is a post with all its tasks"])
    if name not in HEADS_TARGETS:
        lines[0] += f", {result['share_of_matrix_rate']:.0%} of the matrix rate"
    differences = ", ".join(f"{key} {value:.2g}" for key, value in result["difference"].items())
    lines.append(f"  difference: {differences}")
    return "\n".join([*lines, "in int8, " + _describe(name, result["int8"])] if "int8" in result else lines)


def main(arguments: Sequence[str] | None = None) -> None:
    on_gpu = torch.cuda.is_available()
    options = _options(arguments, on_gpu)
    budget = {"token_budget": options.token_budget} if options.token_budget else {}
    # On a CPU, memory is ample for both sides.
    settings = recipes.BackboneSettings(
        model=options.model, dtype=options.dtype, gradient_checkpointing=on_gpu, **budget
    )
    rig = Rig(settings)

    @cache
    def trained(tasks: tuple[str, ...], steps: int) -> dict[str, Any]:
        from benchmarks.training import compare_training

        return compare_training(rig, tasks, steps, options.quick)

    @cache
    def scored(task: str, posts: int) -> dict[str, Any]:
        return compare_scoring(rig, task, posts, options.rounds, options.quick)

    tasks = tuple(rig.encoders)
    work: dict[str, Callable[[int], dict[str, Any]]] = {
        "scaling": lambda size: scaling(rig, size),
        "score_factors": lambda size: scored("factors", size),
        "score_evidence": lambda size: scored("evidence", size),
        "train_factors": lambda size: trained(("factors",), size),
        "train_joint": lambda size: trained(tasks, size),
        "score_heads": lambda size: heads_scoring(rig.folder, options.data, size, options.rounds),
        "train_heads": lambda size: heads_training(rig.folder, options.data, size),
        "train_strong": lambda size: strong_training(rig, size, trained(tasks, size)),
        "score_strong": lambda size: strong_scoring(rig, size, [scored(task, size) for task in tasks]),
    }
    report = {"ratios": {}, "targets": TARGETS, "backbone": rig.settings.identity(), "machine": _machine(rig)}
    usual, quick = (GPU_SIZES, QUICK_SIZES) if on_gpu else (CPU_SIZES, QUICK_CPU_SIZES)
    sizes = quick if options.quick else usual
    for name in filter(options.work.__contains__, work):
        print(f"{name} ...", flush=True)
        report[name] = work[name](options.size or (CPU_SIZES | sizes)[name])
        if name in TARGETS:
            report["ratios"][name] = report[name]["ratio"]
        print(_describe(name, report[name]), flush=True)
        write_json(options.out, report)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
