"""The preset `strong` beside the peers, which run the paper's recipe: all three tasks of the same posts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks.rig import RECIPE, Rig
from benchmarks.scoring import scoring_rounds
from benchmarks.summaries import compare, summarise
from benchmarks.workload import training_posts
from riskfold.gpu_check.posts import InventedPost, as_table
from riskfold.llm.training import plan_steps
from riskfold.systems.heads import recipe
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.training import HeadsRun

TRAINING_ROUNDS = 3
# What the heads learn from before they score, since the number of possible phrases depends on it.
POSTS_BEFORE_SCORING = 8
Result = dict[str, Any]


def _model(rig: Rig) -> HeadsModel:
    entry = recipe.HeadsEntry(backbone="benchmark", mix="all")
    model = HeadsModel.from_folder(rig.folder, rig.settings, rig.codebook.tasks, entry, recipe.RECIPE)
    rig.meter.count_tokens_of(model.body.model)
    return model


def _train(model: HeadsModel, posts: Sequence[InventedPost]) -> None:
    """Train one epoch, and the whole first stage, which a real run spreads over its epochs."""
    examples = model.examples(as_table(posts))
    steps = plan_steps(examples, 1, model.recipe.examples_per_step, model.recipe.seed)
    list(HeadsRun(model, examples, steps).train())


def _score(model: HeadsModel, posts: Sequence[InventedPost]) -> None:
    model.read([model.reader.tokenise(post.text) for post in posts])


def _per_post(parts: Sequence[Result], post_count: int, round_count: int) -> Result:
    """Return a peer's figures for whole posts. Each of `parts` is one example of every post."""
    seconds = sum(1 / part["examples_per_second"] for part in parts)
    return {
        "examples_per_second": 1 / seconds,
        "tokens_per_example": sum(part["tokens_per_example"] for part in parts),
        "seconds": [seconds * post_count] * round_count,
        "peak_memory_bytes": max(part["peak_memory_bytes"] for part in parts),
    }


def strong_training(rig: Rig, step_count: int, joint: Result) -> Result:
    """Compare the training with `joint`, the result of so many steps on all tasks."""
    task_count = len(rig.codebook.tasks)
    posts = training_posts(rig.codebook, step_count * RECIPE.examples_per_step, task_count)
    rig.meter.release_memory()
    peak_bytes = rig.meter.measure(partial(_train, _model(rig), posts))[1].peak_bytes
    readings = [rig.meter.measure(partial(_train, _model(rig), posts))[1] for _ in range(TRAINING_ROUNDS)]
    peers = {
        name: _per_post([peer] * task_count, len(posts), TRAINING_ROUNDS)
        for name, peer in joint["peers"].items()
    }
    return compare(summarise(readings, len(posts), peak_bytes), peers)


def strong_scoring(rig: Rig, post_count: int, by_task: Sequence[Result]) -> Result:
    """Compare the scoring with `by_task`, the result of scoring so many posts for each task."""
    model, round_count = _model(rig), len(by_task[0]["riskfold"]["seconds"])
    _train(model, training_posts(rig.codebook, POSTS_BEFORE_SCORING, 1))
    readings = []
    rig.meter.release_memory()
    for posts in scoring_rounds(rig, post_count, round_count):
        readings.append(rig.meter.measure(partial(_score, model, posts))[1])
    parts = {name: [result["peers"][name] for result in by_task] for name in by_task[0]["peers"]}
    parts["fastest of each task"] = [result["peers"][result["faster_peer"]] for result in by_task]
    peers = {name: _per_post(of_peer, post_count, round_count) for name, of_peer in parts.items()}
    return compare(summarise(readings, post_count, max(reading.peak_bytes for reading in readings)), peers)
