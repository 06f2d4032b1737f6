"""The speed-up of the fast paths over stock transformers, and of joined layers over plain ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from riskfold.gpu_check.large_model import LargeModel
from riskfold.gpu_check.posts import InventedPost, cup_lengths, invent_posts
from riskfold.gpu_check.results import CheckResult, CheckResults, agreement

# The stock path reads one post at a time, so it gets one in this many.
STOCK_SHARE = 12
Work = Callable[[Sequence[InventedPost]], dict[str, Any]]


def _posts_per_second(work: Work, posts: Sequence[InventedPost]) -> float:
    # A kernel's first call loads it.
    work(posts[:1])
    return float(len(posts) / work(posts)["seconds"])


def gains(shape_name: str, post_count: int) -> CheckResults:
    model = LargeModel(shape_name)
    fast_paths = model.backbone.fast_paths
    many, few = (
        invent_posts(cup_lengths(count), model.codebook)
        for count in (post_count, max(1, post_count // STOCK_SHARE))
    )
    model.compare_with_stock(many)
    yield agreement("comparison", fast_paths.record())

    scoring: dict[str, Work] = {
        f"score {task}": partial(model.score, task) for task in ("factors", "evidence")
    }
    works = {"train": model.train} | scoring
    fast = {name: _posts_per_second(work, many) for name, work in works.items()}

    def gain(name: str, against: str, posts: Sequence[InventedPost]) -> CheckResult:
        slower = _posts_per_second(works[name], posts)
        figures = {"gain": fast[name] / slower, "posts_per_second": fast[name], against: slower}
        return CheckResult(f"{name}, against {against}", figures)

    fast_paths.joins_layers = False
    yield from (gain(name, "unjoined", many) for name in scoring)
    fast_paths.forbid()
    yield from (gain(name, "stock", few) for name in works)
