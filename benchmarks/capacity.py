"""Whether a backbone of the paper's size fits a GPU as estimated, and how fast it works there."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from benchmarks.rig import RECIPE, Rig
from benchmarks.scoring import Sides
from benchmarks.workload import MOST_WORDS, Post, cup_lengths, invent_posts
from riskfold.core.recipes import Scoring
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import Example
from riskfold.llm.packing import Tree
from riskfold.llm.sizes import Footprint, Shape
from riskfold.llm.training import passes, train
from riskfold.systems.language.scoring import score_posts


def _examples(rig: Rig, posts: list[Post]) -> list[Example]:
    return [rig.encoders["factors"].example(post.text, post.gold["factors"]) for post in posts]


def _measure(rig: Rig, backbone: Backbone, work: Callable[[], Any], passes_each: int) -> dict[str, Any]:
    """Tokens are counted as `riskfold plan` counts them: without padding and rejected drafts."""
    rig.meter.release_memory()
    before, planned = backbone.useful_tokens, backbone.settings
    _, reading = rig.meter.measure(work)
    tokens = backbone.useful_tokens - before
    return {
        "tokens": tokens,
        "tokens_per_second": tokens / reading.seconds,
        "share_of_matrix_rate": rig.share_of_matrix_rate(tokens / reading.seconds, passes_each),
        "peak_bytes": reading.peak_bytes,
        "had_to_lower_budgets": backbone.settings != planned,
        # A CPU's peak is that of the whole process, which the estimates do not cover.
        "on_gpu": rig.device.type == "cuda",
    }


def longest_posts(rig: Rig, post_count: int) -> dict[str, Any]:
    """Steps of eight 1,024-token posts, then the scoring of such posts, each beside its estimate."""
    backbone = rig.ours()
    planned = backbone.settings
    footprint = Footprint(Shape.of(backbone.model.config.to_dict()), planned, RECIPE)
    step = _examples(rig, invent_posts([MOST_WORDS] * RECIPE.examples_per_step, rig.codebook))
    largest_pass = max(len(Tree(group).tokens) for group in passes(backbone, step))
    steps = train(backbone, step * 2, RECIPE)

    as_in_a_job = _measure(rig, backbone, lambda: next(steps), 2)
    # The estimate is for a pass in which every layer is checkpointed. Adam's moments exist by now.
    with patch.object(Footprint, "layers_to_keep", return_value=0):
        checkpointed = _measure(rig, backbone, lambda: list(steps), 2)

    posts = invent_posts([MOST_WORDS] * post_count, rig.codebook)
    texts = {str(number): post.text for number, post in enumerate(posts)}
    scoring = _measure(
        rig, backbone, lambda: score_posts(backbone, rig.encoders["factors"], texts, Scoring()), 1
    )
    return {
        "train_checkpointed": checkpointed | {"estimated_bytes": footprint.training(largest_pass)},
        "train": as_in_a_job,
        "score_factors": scoring
        | {"estimated_bytes": footprint.scoring(planned.token_budget, planned.cache_budget)},
        "budgets": planned.model_dump(include={"token_budget", "cache_budget"}),
    }


def usual_posts(rig: Rig, post_count: int) -> dict[str, Any]:
    """The speeds that decide a study's GPU hours: on posts with the lengths of the cup's."""
    posts = invent_posts(cup_lengths(post_count), rig.codebook)
    backbone = rig.ours()
    examples = _examples(rig, invent_posts(cup_lengths(3 * RECIPE.examples_per_step), rig.codebook))
    results = {"train": _measure(rig, backbone, lambda: list(train(backbone, examples, RECIPE)), 2)}
    # A scoring job holds no adapter that is being trained.
    backbone.remove_adapter()
    for task in ("factors", "evidence"):
        sides = Sides(rig, task)
        results[f"score_{task}"] = _measure(rig, sides.backbone, lambda sides=sides: sides.riskfold(posts), 1)
    return results
