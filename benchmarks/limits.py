"""How riskfold's time and memory grow with the number of posts, and with their length."""

from functools import partial
from typing import Any

from benchmarks.rig import RECIPE, Rig
from benchmarks.workload import MOST_WORDS, cup_lengths, invent_posts
from riskfold.core.recipes import Scoring
from riskfold.llm.scoring import score_posts
from riskfold.llm.training import train


def _texts(rig: Rig, lengths: list[int]) -> dict[str, str]:
    return {str(number): post.text for number, post in enumerate(invent_posts(lengths, rig.codebook))}


def scaling(rig: Rig, post_count: int) -> dict[str, Any]:
    """Memory can stay flat only from the number of posts that fills a batch."""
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


def longest_posts(rig: Rig, post_count: int) -> dict[str, Any]:
    """Two steps of eight 1,024-token posts, since Adam's moments exist only from the second. Then scoring."""
    backbone, encoder = rig.ours(), rig.encoders["factors"]
    planned, posts = (
        backbone.settings,
        invent_posts([MOST_WORDS] * 2 * RECIPE.examples_per_step, rig.codebook),
    )
    examples = [encoder.example(post.text, post.gold["factors"]) for post in posts]
    rig.meter.release_memory()
    _, training = rig.meter.measure(lambda: list(train(backbone, examples, RECIPE)))
    rig.meter.release_memory()
    texts = _texts(rig, [MOST_WORDS] * post_count)
    _, scoring = rig.meter.measure(lambda: score_posts(backbone, encoder, texts, Scoring()))
    return {
        "training_peak_bytes": training.peak_bytes,
        "scoring_peak_bytes": scoring.peak_bytes,
        "budgets": planned.model_dump(include={"token_budget", "cache_budget"}),
        "had_to_lower_budgets": backbone.settings != planned,
    }
