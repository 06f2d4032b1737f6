"""The kind `heads` beside transformers and peft on the same work: the same layers, adapter, head and posts.

All sides compute in float32 on one thread, take turns, and are timed by their CPU time.
"""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from peft import PeftModel
from torch import Tensor
from torch.nn.functional import cross_entropy, rms_norm
from transformers import AutoModel, get_linear_schedule_with_warmup

from benchmarks.meter import Reading
from benchmarks.summaries import compare, summarise
from benchmarks.workload import sample_posts
from riskfold.core.codebook import load_codebook
from riskfold.core.recipes import BackboneSettings
from riskfold.gpu_check.posts import cup_lengths
from riskfold.gpu_check.random_models import randomise_adapter
from riskfold.llm.fast.joined import can_join
from riskfold.llm.training import plan_steps
from riskfold.systems.heads.batching import pad_batch
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.network import LabelledPost
from riskfold.systems.heads.recipe import RECIPE, HeadsEntry
from riskfold.systems.heads.training import CLOSE_FIT, HEAD_RATE_WIDTH, HeadsRun, start_heads
from riskfold.systems.heads.windows import Tokenised

TASK, REAL_POSTS = "severity", "patil/human_n_llm_labeled_rSuicidewatch_posts.csv"
# The head is fitted to so many posts, and the peer's batch size is chosen on them. None of them is timed.
TRIAL_POSTS = 24
BATCH_SIZES = (1, 2, 4, 8)
# The most by which the sides' probabilities, or their losses relative to each other, may differ.
TOLERANCE = 1e-3
COMPARED_STEPS = 4
Steps = Sequence[Sequence[LabelledPost]]
Result = dict[str, Any]


def labelled_posts(count: int, data: Path | None) -> pd.DataFrame:
    """Draw C-SSRS posts from the folder of real data. Without one, invent posts and labels."""
    labels = list(load_codebook("cssrs").tasks[TASK].labels)
    if data is None:
        texts = [post.text for post in sample_posts(cup_lengths(count), load_codebook("cup2026"))]
        return pd.DataFrame({"post": texts, TASK: random.Random(0).choices(labels, k=count)})
    real = pd.read_csv(data / REAL_POSTS).sample(frac=1, random_state=0)
    posts = pd.DataFrame({"post": real["content"], TASK: [labels[level] for level in real["severity"]]})
    return posts.iloc[np.arange(count) % len(posts)]


class Peer:
    """Stock transformers and peft, with the weights that riskfold's model has now."""

    def __init__(self, folder: Path, ours: HeadsModel, *, merged: bool) -> None:
        depth = ours.body.model.config.num_hidden_layers
        base = AutoModel.from_pretrained(folder, dtype=torch.float32)
        del base.layers[depth:]
        with TemporaryDirectory() as scratch:
            ours.body.model.save_pretrained(scratch, save_embedding_layers=False)
            model = PeftModel.from_pretrained(base, scratch, is_trainable=not merged)
        self.model, self._windows = model.merge_and_unload() if merged else model, ours.reader
        head = ours.heads[TASK]
        self.head = type(head)(head.task, ours.body.width, len(head.task.labels)).eval()
        self.head.load_state_dict(head.state_dict())

    def logits(self, posts: Sequence[Tokenised], batch_size: int) -> Tensor:
        """Read the posts' windows in padded batches, sorted by length."""
        rows = [self._windows.framed(window) for post in posts for window in post.windows]
        order, states = sorted(range(len(rows)), key=lambda index: -len(rows[index])), {}
        for start in range(0, len(rows), batch_size):
            batch = order[start : start + batch_size]
            tokens, _ = pad_batch([rows[index] for index in batch], self._windows.padding, self.model.device)
            # A language model never sees the padding on its right, and is faster with no mask.
            output = self.model(tokens, use_cache=False)
            for index, row in zip(batch, output.last_hidden_state, strict=True):
                states[index] = row[len(self._windows.before) : len(rows[index])]
        in_order = (states[index] for index in range(len(rows)))
        of_posts = [torch.cat([next(in_order) for _ in post.windows]) for post in posts]
        return torch.stack([self.head(rms_norm(of_post, of_post.shape[1:])) for of_post in of_posts])

    @torch.inference_mode()
    def score(self, batch_size: int, texts: Sequence[str]) -> list[list[float]]:
        return self.logits(list(map(self._windows.tokenise, texts)), batch_size).softmax(dim=1).tolist()

    def train(self, steps: Steps, batch_size: int) -> Iterator[float]:
        """Yield each step's loss."""
        adapter, rate = (
            [weight for weight in self.model.parameters() if weight.requires_grad],
            RECIPE.learning_rate,
        )
        of_head = {"params": self.head.parameters(), "lr": rate * HEAD_RATE_WIDTH / len(self.head.query)}
        optimiser = torch.optim.AdamW([{"params": adapter}, of_head], rate, weight_decay=0, fused=True)
        schedule = get_linear_schedule_with_warmup(
            optimiser, np.ceil(RECIPE.warmup_share * len(steps)), len(steps)
        )
        for step in steps:
            logits = self.logits([example.post for example in step], batch_size)
            loss = cross_entropy(logits, torch.stack([example.targets[TASK] for example in step]))
            loss.backward()
            torch.nn.utils.clip_grad_norm_([*adapter, *self.head.parameters()], RECIPE.max_grad_norm)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            yield loss.item()


class SecondStage(HeadsRun):
    """riskfold's steps alone. All sides start from one fitted head."""

    def _begin(self) -> None:
        pass


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def fitted_model(folder: Path, trial: pd.DataFrame) -> HeadsModel:
    """Return a model with a random adapter, and a head that is fitted to it."""
    settings = BackboneSettings(
        model=str(folder), quantisation="none", dtype="float32", device="cpu", gradient_checkpointing=False
    )
    entry, tasks = HeadsEntry(backbone="benchmark", mix=TASK), load_codebook("cssrs").tasks
    model = HeadsModel.from_folder(folder, settings, {TASK: tasks[TASK]}, entry, RECIPE)
    randomise_adapter(model.body.model)
    # Each side would draw its own.
    model.heads[TASK].of_post.dropout = 0
    start_heads(model, model.examples(trial), CLOSE_FIT)
    return model


def _timed(work: Callable[[], Any], posts: Sequence[Tokenised]) -> tuple[Any, Reading]:
    started = time.process_time()
    return work(), Reading(time.process_time() - started, sum(post.length for post in posts), 0)


def _summaries(timed: Mapping[str, list[tuple[Any, Reading]]], posts_each: int) -> dict[str, Result]:
    return {
        name: summarise([reading for _, reading in turns], posts_each, 0) for name, turns in timed.items()
    }


def _answers(turns: Sequence[tuple[Any, Reading]]) -> np.ndarray:
    return np.array([answer for answer, _ in turns])


@_one_thread()
def heads_scoring(folder: Path, data: Path | None, post_count: int, round_count: int) -> Result:
    posts = labelled_posts(TRIAL_POSTS + post_count * round_count, data)
    trial, texts = posts[:TRIAL_POSTS], list(posts["post"][TRIAL_POSTS:])
    model = fitted_model(folder, trial)
    peer = Peer(folder, model, merged=True)

    def ours(in_int8: bool, texts: Sequence[str]) -> list[Any]:
        model.in_int8 = in_int8
        return model.read(list(map(model.reader.tokenise, texts)))[TASK]

    peer.score(1, texts[:1])
    seconds = {size: _timed(partial(peer.score, size, trial["post"]), [])[1].seconds for size in BATCH_SIZES}
    sides = {
        "riskfold": partial(ours, False),
        "merged": partial(peer.score, min(seconds, key=seconds.__getitem__)),
    }
    if model.body.is_packed and can_join(model.body.model):
        sides["int8"] = partial(ours, True)
    timed: dict[str, list[tuple[Any, Reading]]] = {name: [] for name in sides}
    for start in range(0, len(texts), post_count):
        of_round = texts[start : start + post_count]
        for name, side in sides.items():
            timed[name].append(_timed(partial(side, of_round), list(map(model.reader.tokenise, of_round))))
    gap = np.abs(_answers(timed["riskfold"]) - _answers(timed["merged"])).max()
    assert gap < TOLERANCE, f"the sides' probabilities differ by {gap}"
    figures = _summaries(timed, post_count)
    peers = {"merged": figures["merged"] | {"trial_seconds": seconds}}
    result = compare(figures["riskfold"], peers) | {"difference": {"largest_probability": gap}}
    if "int8" in sides:
        gaps = np.abs(_answers(timed["int8"]) - _answers(timed["merged"]))
        difference = {"mean_probability": gaps.mean(), "largest_probability": gaps.max()}
        result["int8"] = compare(figures["int8"], peers) | {"difference": difference}
    return result


@_one_thread()
def heads_training(folder: Path, data: Path | None, step_count: int) -> Result:
    size = RECIPE.examples_per_step
    posts = labelled_posts(TRIAL_POSTS + step_count * size, data)
    model = fitted_model(folder, posts[:TRIAL_POSTS])
    examples = model.examples(posts[TRIAL_POSTS:])
    steps = plan_steps(examples, 1, size, RECIPE.seed)
    # The best that grouping by length can do. Its steps hold other posts, so its losses differ.
    by_length = sorted(examples, key=lambda example: example.post.length)
    grouped = [by_length[start : start + size] for start in range(0, len(examples), size)]
    peers = {"padded": (steps, size), "grouped": (grouped, size), "unpadded": (steps, 1)}
    loops = {name: Peer(folder, model, merged=False).train(*how) for name, how in peers.items()}
    loops["riskfold"] = (record.loss for record in SecondStage(model, examples, steps).train())
    timed: dict[str, list[tuple[Any, Reading]]] = {name: [] for name in loops}
    for step in steps:
        for name, loop in loops.items():
            timed[name].append(_timed(loop.__next__, [example.post for example in step]))
    # Rounding errors grow from step to step.
    losses = {name: _answers(turns[:COMPARED_STEPS]) for name, turns in timed.items()}
    gap = max(np.abs(losses["riskfold"] / losses[name] - 1).max() for name in ("padded", "unpadded"))
    assert gap < TOLERANCE, f"the sides' losses differ by {gap}"
    figures = _summaries(timed, size)
    result = compare(figures.pop("riskfold"), figures) | {"difference": {"loss": gap}}
    if result["faster_peer"] == "grouped":
        # No two steps did the same work.
        result["spread"] = dict.fromkeys(result["spread"], result["ratio"])
    return result
