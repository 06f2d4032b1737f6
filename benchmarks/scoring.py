"""riskfold's scoring beside the paper's procedure and batched transformers, round by round."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.meter import Reading, compare, skipped_if_too_large, summarise
from benchmarks.rig import Rig
from benchmarks.scoring_peers import batches, fill_grid, generate
from benchmarks.scripted import Scripts, riskfold_following
from benchmarks.workload import Post, cup_lengths, invent_posts
from riskfold.core.prompts import write_phrases
from riskfold.core.recipes import Scoring
from riskfold.systems.language.scoring import score_posts

# To compare evidence, both sides also write a few tokens with no script.
FREE_POSTS, FREE_TOKENS = 8, 8
Side = Callable[[Sequence[Post]], list[Any]]


class Sides:
    """Each goes from the posts' text to their answers."""

    def __init__(self, rig: Rig, task: str) -> None:
        self._rig, self._encoder, self.backbone = rig, rig.encoders[task], rig.ours()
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
        """Batch sizes, and whether bitsandbytes repacks its weights, which is faster for few tokens."""
        if self._rig.device.type == "cuda":
            return [(size, False) for size in ((32, 96) if quick else (8, 16, 32, 64, 96))]
        return [(8, False), (32, False)] if self._encoder.slots else [(8, True), (32, True), (32, False)]

    def _scripts(self, posts: Sequence[Post], free: bool) -> Scripts:
        encoder, chat = self._encoder, self._encoder.chat
        answers = (write_phrases(post.gold["evidence"], encoder.prompt.none_word) for post in posts)
        return {
            tuple(encoder.question(post.text)): [*chat.encode(answer), chat.end_token]
            for post, answer in zip(posts, answers, strict=True)
            if not (free or encoder.slots)
        }

    def riskfold(self, posts: Sequence[Post], free: bool = False) -> list[Any]:
        texts, scripts = (
            {str(number): post.text for number, post in enumerate(posts)},
            self._scripts(posts, free),
        )
        with riskfold_following(scripts, self.drafts) if scripts else nullcontext():
            return list(score_posts(self.backbone, self._encoder, texts, _settings(free)).values())

    def transformers(self, size: int, repacked: bool, posts: Sequence[Post], free: bool = False) -> list[Any]:
        encoder, model, answers = self._encoder, self._stock[repacked], {}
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


def _settings(free: bool) -> Scoring:
    return Scoring(max_new_tokens=FREE_TOKENS) if free else Scoring()


def _difference(ours: list[Any], theirs: list[Any]) -> dict[str, float]:
    if isinstance(ours[0], str):
        return {"answers_that_differ": float(np.mean(np.array(ours) != np.array(theirs)))}
    mine, other, cutoff = np.array(ours), np.array(theirs), Scoring().yes_above
    tipped = (mine > cutoff) != (other > cutoff)
    # After a factor that rounding tips over the cutoff, the two sides read different text.
    gaps = np.abs(mine - other)[tipped.cumsum(axis=1) - tipped == 0]
    return {
        "mean_probability": float(gaps.mean()),
        "largest_probability": float(gaps.max()),
        "answers_that_differ": float(tipped.mean()),
    }


def compare_scoring(rig: Rig, task: str, post_count: int, round_count: int, quick: bool) -> dict[str, Any]:
    sides, meter = Sides(rig, task), rig.meter
    rounds = [invent_posts(cup_lengths(post_count), rig.codebook, seed) for seed in range(round_count + 1)]
    trial, trials = rounds.pop(), {}

    def try_out(side: Side) -> Reading:
        side(trial[:1])
        meter.release_memory()
        return meter.measure(lambda: side(trial))[1]

    for settings in sides.candidates(quick):
        name = "batches of {}, repacked={}".format(*settings)
        with skipped_if_too_large(name):
            trials[name] = try_out(side := partial(sides.transformers, *settings)), side
            print(f"  {name}: {trials[name][0].seconds:.1f} s", flush=True)
    best = min(trials, key=lambda name: trials[name][0].seconds)

    # The paper's procedure is slow, and gets one round: all have posts of the same lengths.
    meter.release_memory()
    few = rounds[0][:FREE_POSTS] if quick else rounds[0]
    paper, paper_reading = meter.measure(partial(sides.transformers, 1, rig.device.type == "cpu", few))
    peak_bytes = try_out(sides.riskfold).peak_bytes
    measured, batched = [], []
    for posts in rounds:
        measured.append(meter.measure(partial(sides.riskfold, posts)))
        batched.append(meter.measure(partial(trials[best][1], posts)))

    ours = summarise([reading for _, reading in measured], post_count, peak_bytes)
    peers = {
        "paper": summarise([paper_reading], len(few), paper_reading.peak_bytes),
        "batched": summarise([reading for _, reading in batched], post_count, trials[best][0].peak_bytes),
    }
    peers["batched"] |= {
        "settings": best,
        "trial_seconds": {name: trials[name][0].seconds for name in trials},
    }
    answers, details = [measured[0][0][: len(few)], batched[0][0][: len(few)], paper], {}
    if not rig.encoders[task].slots:
        assert answers[0] == answers[1] == answers[2], "a side left its script"
        details = {"drafts": dict(sides.drafts)}
        writers = sides.riskfold, trials[best][1], partial(sides.transformers, 1, False)
        answers = [write(trial[:FREE_POSTS], free=True) for write in writers]
    return compare(ours, peers) | {
        "share_of_matrix_rate": rig.share_of_matrix_rate(ours["tokens_per_second"], passes=1),
        "difference": _difference(answers[0], answers[2]),
        "difference_between_peers": _difference(answers[1], answers[2]),
        **details,
    }
