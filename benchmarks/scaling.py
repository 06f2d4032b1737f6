"""The growth of riskfold's time and memory with the number of posts."""

from functools import partial
from typing import Any

from benchmarks.rig import Rig
from benchmarks.workload import sample_posts
from riskfold.core.recipes import Scoring
from riskfold.gpu_check.posts import cup_lengths
from riskfold.systems.language.scoring import score_posts


def _texts(rig: Rig, lengths: list[int]) -> dict[str, str]:
    return {str(number): post.text for number, post in enumerate(sample_posts(lengths, rig.codebook))}


def scaling(rig: Rig, post_count: int) -> dict[str, Any]:
    """Measure so many posts and ten times as many. Memory can stay flat only once a batch is full."""
    score, runs = partial(score_posts, rig.ours(), rig.encoders["factors"], settings=Scoring()), []
    rig.meter.release_memory()
    score(_texts(rig, cup_lengths(post_count)))
    for times in (1, 10):
        _, reading = rig.meter.measure(partial(score, _texts(rig, cup_lengths(post_count) * times)))
        runs.append(
            {"posts": times * post_count, "seconds": reading.seconds, "peak_bytes": reading.peak_bytes}
        )
    few, many = runs
    return {"runs": runs, "growth": {key: many[key] / few[key] for key in few}}
