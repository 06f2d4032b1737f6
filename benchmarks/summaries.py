"""The readings of each side, summed up and compared."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from benchmarks.meter import Reading


@contextmanager
def skipped_if_too_large(what: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        print(f"  {what}: out of memory", flush=True)


def summarise(readings: Sequence[Reading], examples_each: int, peak_bytes: int) -> dict[str, Any]:
    seconds, examples = sum(reading.seconds for reading in readings), examples_each * len(readings)
    return {
        "examples_per_second": examples / seconds,
        "tokens_per_example": sum(reading.tokens for reading in readings) / examples,
        "tokens_per_second": sum(reading.tokens for reading in readings) / seconds,
        "examples": examples,
        "seconds": [reading.seconds for reading in readings],
        "peak_memory_bytes": peak_bytes,
    }


def compare(ours: dict[str, Any], peers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Compare with the faster peer. The spread is that of the rounds, in which both did the same work."""
    name = max(peers, key=lambda name: peers[name]["examples_per_second"])
    rounds = [theirs / mine for mine, theirs in zip(ours["seconds"], peers[name]["seconds"], strict=False)]
    return {
        "ratio": ours["examples_per_second"] / peers[name]["examples_per_second"],
        "spread": {"lowest": min(rounds), "median": statistics.median(rounds), "highest": max(rounds)},
        "token_ratio": peers[name]["tokens_per_example"] / ours["tokens_per_example"],
        "faster_peer": name,
        "ratio_to": {
            name: ours["examples_per_second"] / peer["examples_per_second"] for name, peer in peers.items()
        },
        "riskfold": ours,
        "peers": peers,
    }
