"""riskfold's scoring beside the paper's procedure, batched transformers and llama.cpp, round by round."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import llama_peer
from benchmarks.meter import Reading
from benchmarks.rig import Rig
from benchmarks.scoring_peers import batches, fill_grid, generate
from benchmarks.scripted import Scripts, riskfold_following
from benchmarks.summaries import compare, skipped_if_too_large, summarise
from benchmarks.workload import sample_posts
from riskfold.core.prompts import write_phrases
from riskfold.core.recipes import Scoring
from riskfold.gpu_check.meter import peak_resident_bytes
from riskfold.gpu_check.posts import InventedPost, by_row_id, cup_lengths
from riskfold.systems.language.scoring import score_posts

# To compare evidence, both sides also write a few tokens with no script.
FREE_POSTS, FREE_TOKENS = 8, 8
# In place of those, and for the paper's procedure, in a quick run on a CPU.
QUICK_CPU_POSTS = 2
WARM_UP_WORDS = 10
Side = Callable[[Sequence[InventedPost]], list[Any]]


class Sides:
    """The programs that are compared. Each goes from the posts' text to their answers."""

    def __init__(self, rig: Rig, task: str) -> None:
        self._rig, self.encoder, self.backbone = rig, rig.encoders[task], rig.ours()
        self.drafts: Counter[str] = Counter()
        self._stock = {
            repacked: self._fastest_stock(repacked) for repacked in {False, rig.device.type == "cpu"}
        }

    def _fastest_stock(self, repacked: bool) -> Any:
        model = self._rig.stock(repacked=repacked).eval()
        # An adapter in fp32 would make it convert every input.
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.data = weight.data.to(getattr(torch, self._rig.settings.dtype))
        # Given the slice that logits_to_keep makes, torch copies the head's weights for every row.
        model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        return model

    def candidates(self, quick: bool) -> list[tuple[int, bool]]:
        """Return batch sizes, and whether bitsandbytes repacks its weights: faster for few tokens."""
        if self._rig.device.type == "cuda":
            return [(size, False) for size in ((32, 96) if quick else (8, 16, 32, 64, 96))]
        if quick:
            return [(32, not self.encoder.slots)]
        return [(8, False), (32, False)] if self.encoder.slots else [(8, True), (32, True), (32, False)]

    def _scripts(self, posts: Sequence[InventedPost], free: bool) -> Scripts:
        encoder, chat = self.encoder, self.encoder.chat
        answers = (write_phrases(post.gold["evidence"], encoder.prompt.none_word) for post in posts)
        return {
            tuple(encoder.question(post.text)): [*chat.encode(answer), chat.end_token]
            for post, answer in zip(posts, answers, strict=True)
            if not (free or encoder.slots)
        }

    def riskfold(self, posts: Sequence[InventedPost], free: bool = False) -> list[Any]:
        texts, scripts = by_row_id(posts), self._scripts(posts, free)
        with riskfold_following(scripts, self.drafts) if scripts else nullcontext():
            return list(score_posts(self.backbone, self.encoder, texts, _settings(free)).values())

    def transformers(
        self, size: int, repacked: bool, posts: Sequence[InventedPost], free: bool = False
    ) -> list[Any]:
        encoder, model, answers = self.encoder, self._stock[repacked], {}
        questions, scripts = (
            [tuple(encoder.question(post.text)) for post in posts],
            self._scripts(posts, free),
        )
        prompts = [[*encoder.trunk, *question] for question in questions]
        for batch in batches(prompts, size):
            rows = [prompts[index] for index in batch]
            if encoder.slots:
                written = fill_grid(model, encoder, rows)
            else:
                followed = [scripts[questions[index]] for index in batch if scripts]
                written = generate(model, encoder, rows, followed, _settings(free).max_new_tokens)
            answers.update(zip(batch, written, strict=True))
        return [answers[index] for index in range(len(posts))]

    def llama_cpp(
        self, peer: llama_peer.Peer, posts: Sequence[InventedPost], free: bool = False
    ) -> list[Any]:
        encoder, scripts = self.encoder, self._scripts(posts, free)
        questions = [encoder.question(post.text) for post in posts]
        if encoder.slots:
            return peer.for_each(partial(peer.fill_grid, encoder), questions)
        # A server cannot be held to a script, so it writes as many tokens of its own.
        lengths = {question: len(script) for question, script in scripts.items()}
        return peer.for_each(partial(peer.write, encoder, lengths, FREE_TOKENS), questions)


def _settings(free: bool) -> Scoring:
    return Scoring(max_new_tokens=FREE_TOKENS) if free else Scoring()


def _difference(ours: list[Any], theirs: list[Any]) -> dict[str, float]:
    if isinstance(ours[0], str):
        return {"answers_that_differ": float(np.mean(np.array(ours) != np.array(theirs)))}
    other, cutoff = np.array(theirs), Scoring().yes_above
    # Of a choice, the peers give only the first label's probability.
    mine = np.array(ours)[:, : other.shape[1]]
    tipped = (mine > cutoff) != (other > cutoff)
    # After a factor that rounding tips over the cutoff, the two sides read different text.
    gaps = np.abs(mine - other)[tipped.cumsum(axis=1) - tipped == 0]
    return {
        "mean_probability": float(gaps.mean()),
        "largest_probability": float(gaps.max()),
        "answers_that_differ": float(tipped.mean()),
    }


def scoring_rounds(rig: Rig, post_count: int, round_count: int) -> list[list[InventedPost]]:
    """Return other posts for each round, of the same lengths."""
    return [sample_posts(cup_lengths(post_count), rig.codebook, seed) for seed in range(round_count)]


def _try_out(rig: Rig, side: Side, posts: Sequence[InventedPost]) -> Reading:
    side(posts[:1])
    rig.meter.release_memory()
    return rig.meter.measure(lambda: side(posts))[1]


@dataclass(frozen=True)
class Tuned:
    """A peer with the settings that were fastest in a trial."""

    side: Side
    peak_bytes: int
    trial: dict[str, Any]


def _fastest(trials: dict[str, tuple[Side, Reading]]) -> Tuned:
    seconds = {name: reading.seconds for name, (_, reading) in trials.items()}
    print("".join(f"  {name}: {seconds[name]:.1f} s\n" for name in seconds), end="", flush=True)
    side, reading = trials[best := min(seconds, key=seconds.__getitem__)]
    return Tuned(side, reading.peak_bytes, {"settings": best, "trial_seconds": seconds})


def _tune_transformers(rig: Rig, sides: Sides, posts: Sequence[InventedPost], quick: bool) -> Tuned:
    trials = {}
    for settings in sides.candidates(quick):
        name, side = "batches of {}, repacked={}".format(*settings), partial(sides.transformers, *settings)
        with skipped_if_too_large(name):
            trials[name] = side, _try_out(rig, side, posts)
    return _fastest(trials)


def _tune_llama_cpp(rig: Rig, sides: Sides, posts: Sequence[InventedPost], servers: ExitStack) -> Tuned:
    trials = {}
    for name, peer in llama_peer.candidates(rig, servers):
        side = partial(sides.llama_cpp, peer)
        # As in the timed rounds, each slot holds the instruction already.
        side(sample_posts([WARM_UP_WORDS] * peer.slot_count, rig.codebook))
        reading = rig.meter.measure(partial(side, posts))[1]
        trials[name] = side, replace(reading, peak_bytes=peak_resident_bytes(peer.server.pid))
    return _fastest(trials)


def compare_scoring(rig: Rig, task: str, post_count: int, round_count: int, quick: bool) -> dict[str, Any]:
    sides = Sides(rig, task)
    *rounds, trial = scoring_rounds(rig, post_count, round_count + 1)
    with ExitStack() as servers:
        tuned = {"batched": _tune_transformers(rig, sides, trial, quick)}
        if llama_peer.can_run(rig):
            tuned["llama.cpp"] = _tune_llama_cpp(rig, sides, trial, servers)
        return _take_turns(rig, sides, tuned, rounds, trial, quick)


def _take_turns(
    rig: Rig,
    sides: Sides,
    tuned: dict[str, Tuned],
    rounds: list[list[InventedPost]],
    trial: list[InventedPost],
    quick: bool,
) -> dict[str, Any]:
    meter, post_count = rig.meter, len(trial)

    # The paper's procedure is slow, and gets one round: all have posts of the same lengths.
    meter.release_memory()
    free_posts = QUICK_CPU_POSTS if quick and rig.device.type == "cpu" else FREE_POSTS
    few = rounds[0][:free_posts] if quick else rounds[0]
    paper, paper_reading = meter.measure(partial(sides.transformers, 1, rig.device.type == "cpu", few))
    peak_bytes = _try_out(rig, sides.riskfold, trial).peak_bytes
    timed = {"riskfold": sides.riskfold} | {name: peer.side for name, peer in tuned.items()}
    readings: dict[str, list[Reading]] = {name: [] for name in timed}
    answers = {"paper": paper}
    for posts in rounds:
        for name, side in timed.items():
            given, reading = meter.measure(partial(side, posts))
            answers.setdefault(name, given[: len(few)])
            readings[name].append(reading)

    ours = summarise(readings["riskfold"], post_count, peak_bytes)
    peers = {"paper": summarise([paper_reading], len(few), paper_reading.peak_bytes)}
    for name, peer in tuned.items():
        peers[name] = summarise(readings[name], post_count, peer.peak_bytes) | peer.trial
    details = {}
    if not sides.encoder.slots:
        assert answers["riskfold"] == answers["batched"] == paper, "a side left its script"
        details = {"drafts": dict(sides.drafts)}
        writers = timed | {"paper": partial(sides.transformers, 1, False)}
        answers = {name: write(trial[:free_posts], free=True) for name, write in writers.items()}
    return compare(ours, peers) | {
        "share_of_matrix_rate": rig.share_of_matrix_rate(ours["tokens_per_second"], passes=1),
        "difference": _difference(answers["riskfold"], answers["paper"]),
        "difference_between_peers": {name: _difference(answers[name], answers["paper"]) for name in tuned},
        **details,
    }
