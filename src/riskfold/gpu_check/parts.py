"""The parts of the check. Listing them needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from riskfold.gpu_check.results import CheckResults


@dataclass(frozen=True)
class CheckPart:
    """Work that runs in a process of its own, so that a crash does not stop the other parts."""

    # Takes an empty folder.
    run: Callable[[Path], CheckResults]
    # Of the check's time. What one part leaves passes to the next.
    time_share: int
    gpus: int = 1
    # It gets this much of the GPU, and is skipped on a smaller one. torch finds 39 GiB on a card of 40 GB.
    gibibytes: int | None = None


def _tests(scratch: Path) -> CheckResults:
    from riskfold.gpu_check.small_jobs import EACH_FAMILY, run_jobs

    return run_jobs(EACH_FAMILY, scratch)


def _spread(scratch: Path) -> CheckResults:
    from riskfold.gpu_check.small_jobs import ON_TWO_GPUS, run_jobs

    return run_jobs(ON_TWO_GPUS, scratch)


def _heads(scratch: Path) -> CheckResults:
    from riskfold.gpu_check.capacity import PostCounts, heads_capacity

    return heads_capacity("qwen2.5-32b", PostCounts(longest=8, usual=32), scratch)


def _qlora(shape_name: str, scratch: Path) -> CheckResults:
    from riskfold.gpu_check.capacity import PostCounts, qlora_capacity

    return qlora_capacity(shape_name, PostCounts(longest=8, usual=32))


def _ratios(scratch: Path) -> CheckResults:
    from riskfold.gpu_check.gains import gains

    return gains("qwen2.5-7b", post_count=48)


def _tiny(scratch: Path) -> CheckResults:
    """Run the code of all other parts, at a size that a CPU can take."""
    from riskfold.gpu_check.capacity import PostCounts, heads_capacity, qlora_capacity
    from riskfold.gpu_check.gains import gains
    from riskfold.gpu_check.small_jobs import EACH_KIND, run_jobs

    counts = PostCounts(longest=1, usual=4)
    parts = {
        "tests": run_jobs(EACH_KIND, scratch),
        "heads": heads_capacity("tiny", counts, scratch),
        "qlora": qlora_capacity("tiny", counts),
        "ratios": gains("tiny", post_count=2),
    }
    for part, results in parts.items():
        yield from (replace(result, name=f"{part}: {result.name}") for result in results)


# In the order in which they run.
PARTS = {
    "tests": CheckPart(_tests, time_share=4),
    "spread": CheckPart(_spread, time_share=3, gpus=2),
    "heads": CheckPart(_heads, time_share=2, gibibytes=39),
    "ratios": CheckPart(_ratios, time_share=3),
    "qwen2.5-32b": CheckPart(partial(_qlora, "qwen2.5-32b"), time_share=3, gibibytes=39),
    "qwen2.5-72b": CheckPart(partial(_qlora, "qwen2.5-72b"), time_share=5, gibibytes=79),
    "tiny": CheckPart(_tiny, time_share=4, gpus=0),
}
