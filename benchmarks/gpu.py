"""Speed and memory of the engine at full size, beside the paper's procedure of one post at a time.

python benchmarks/gpu.py qwen2.5-32b
"""

import argparse
import json
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from shapes import SHAPES, random_model
from transformers import AutoTokenizer

from riskfold.core import recipes, study
from riskfold.core.codebook import load_codebook
from riskfold.llm.attention import IMPLEMENTATION
from riskfold.llm.backbone import Backbone
from riskfold.llm.encoding import ChatFormat, Example, TaskEncoder
from riskfold.llm.scoring import score_posts
from riskfold.llm.training import accumulate_gradients, plan_steps, train

DEMO_POSTS = Path(__file__).parents[1] / "workflow/demo/labelled.csv"
# The cup's posts: median 38 words, mean 69, longest 2,066.
MEDIAN_WORDS, MEAN_WORDS, MOST_WORDS = 38, 69, 2066
SCORING = study.Scoring(max_new_tokens=16)


def invent_posts(lengths: Sequence[int]) -> dict[str, str]:
    words = " ".join(pd.read_csv(DEMO_POSTS)["post"]).split()
    rng = random.Random(0)
    return {str(number): " ".join(rng.choices(words, k=length)) for number, length in enumerate(lengths)}


def cup_lengths(count: int) -> list[int]:
    rng = random.Random(0)
    spread = math.sqrt(2 * math.log(MEAN_WORDS / MEDIAN_WORDS))
    return [
        min(MOST_WORDS, math.ceil(rng.lognormvariate(math.log(MEDIAN_WORDS), spread))) for _ in range(count)
    ]


class Bench:
    def __init__(self, shape: str, tokenizer: str, device: str) -> None:
        self.backbone = Backbone(random_model(shape, device), recipes.Backbone(model=shape))
        self.backbone.add_adapter(recipes.Training())
        chat = ChatFormat(AutoTokenizer.from_pretrained(tokenizer))
        tasks = load_codebook("cup2026").tasks
        self.encoders = {name: TaskEncoder(task, chat, 1024) for name, task in tasks.items()}

    def examples(self, posts: dict[str, str], tasks: Sequence[str]) -> list[Example]:
        def gold(post: str) -> dict[str, Any]:
            return {"risk": "Ideation", "evidence": [" ".join(post.split()[:5])], "factors": ["hopelessness"]}

        return [
            self.encoders[task].example(post, gold(post)[task]) for post in posts.values() for task in tasks
        ]

    def measure(self, work: Callable[[], Any]) -> tuple[Any, float, float]:
        """The result, its seconds and its peak GiB."""
        on_gpu = self.backbone.device.type == "cuda"
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        # Every kind of work ends by copying its result to the host, so the GPU has finished.
        result = work()
        return (
            result,
            time.perf_counter() - started,
            torch.cuda.max_memory_allocated() / 2**30 if on_gpu else 0,
        )

    @contextmanager
    def stock_attention(self) -> Iterator[None]:
        self.backbone.packs = False
        self.backbone.model.set_attn_implementation("sdpa")
        yield
        self.backbone.packs = True
        self.backbone.model.set_attn_implementation(IMPLEMENTATION)

    def compare_training(self, tasks: Sequence[str], step_count: int) -> dict[str, float]:
        examples = self.examples(invent_posts(cup_lengths(8 * step_count)), tasks)
        steps = plan_steps(examples, epochs=1, size=8, seed=42)[:step_count]
        ours = plain = difference = 0.0
        for timed, step in enumerate([steps[0], *steps]):
            self.backbone.model.train()
            loss, seconds, _ = self.measure(
                lambda step=step: accumulate_gradients(self.backbone, step, "examples")
            )
            with self.stock_attention():
                stock = self.measure(lambda step=step: accumulate_gradients(self.backbone, step, "examples"))
            self.backbone.model.zero_grad()
            if timed:
                ours, plain = ours + seconds, plain + stock[1]
                difference = max(difference, abs(loss / stock[0] - 1))
        return {
            "per_second": 8 * step_count / ours,
            "plain": 8 * step_count / plain,
            "difference": difference,
        }

    @torch.no_grad()
    def score_plainly(self, encoder: TaskEncoder, post: str) -> list[float]:
        tokens, cache, present = [*encoder.trunk, *encoder.question(post)], None, []
        for index in range(len(encoder.slots) or SCORING.max_new_tokens):
            with self.backbone.autocast():
                ids = self.backbone.tensor(tokens)[None]
                output = self.backbone.model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=1)
            cache, logits = output.cache, output.logits[0, -1].float()
            if not encoder.slots:
                tokens = [int(logits.argmax())]
                continue
            present.append(logits[encoder.slots[index].first_tokens].softmax(0)[0].item())
            if index + 1 < len(encoder.slots):
                tokens = encoder.continuation(index, 0 if present[-1] > SCORING.yes_above else 1)
        return present

    def compare_scoring(self, task: str, count: int, plain_count: int) -> dict[str, float]:
        encoder, posts = self.encoders[task], invent_posts(cup_lengths(count))
        score_posts(self.backbone, encoder, {"warm-up": "a post"}, SCORING)
        answers, ours, _ = self.measure(lambda: score_posts(self.backbone, encoder, posts, SCORING))
        few = list(posts)[:plain_count]
        with self.stock_attention():
            self.score_plainly(encoder, "a post")
            stock, plain, _ = self.measure(
                lambda: {row: self.score_plainly(encoder, posts[row]) for row in few}
            )
        result = {"per_second": count / ours, "plain": plain_count / plain}
        if encoder.slots:
            # The first factor only: later ones follow earlier answers, which rounding can tip.
            result["difference"] = max(abs(answers[row][0] - stock[row][0]) for row in few)
        return result

    def worst_case_memory(self, count: int) -> dict[str, float]:
        posts = invent_posts([MOST_WORDS] * count)
        examples = self.examples(posts, ["factors"])[:8]
        self.backbone.model.train()
        training = self.measure(lambda: list(train(self.backbone, examples, recipes.Training())))
        scoring = self.measure(lambda: score_posts(self.backbone, self.encoders["factors"], posts, SCORING))
        return {"train_gib": training[2], "score_gib": scoring[2]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder"
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--posts", type=int, default=96)
    options = parser.parse_args()
    bench = Bench(options.shape, options.tokenizer, options.device)
    for name, work in {
        "train_factors": lambda: bench.compare_training(["factors"], options.steps),
        "train_joint": lambda: bench.compare_training(list(bench.encoders), options.steps),
        "score_factors": lambda: bench.compare_scoring("factors", options.posts, min(options.posts, 4)),
        "score_evidence": lambda: bench.compare_scoring("evidence", options.posts, min(options.posts, 4)),
        "longest_posts": lambda: bench.worst_case_memory(min(options.posts, 32)),
    }.items():
        print(json.dumps({"shape": options.shape, "work": name, **work()}), flush=True)


if __name__ == "__main__":
    main()
