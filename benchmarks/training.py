"""riskfold's training loop beside TRL's SFTTrainer and a plain loop, step by step."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import cross_entropy
from transformers import PrinterCallback, TrainerCallback, get_cosine_schedule_with_warmup
from trl import SFTConfig, SFTTrainer

from benchmarks.meter import Reading, TokenMeter
from benchmarks.rig import RECIPE, Rig
from benchmarks.summaries import compare, skipped_if_too_large, summarise
from benchmarks.workload import training_posts
from riskfold.llm.backbone import autocast
from riskfold.llm.chat import Example
from riskfold.llm.training import plan_steps, train

Steps = Sequence[Sequence[Example]]


@dataclass(frozen=True)
class TrlSettings:
    batch: int
    checkpointing: bool = False
    padding_free: bool = False
    attention: str = "sdpa"
    liger: bool = False
    # On recent GPUs, TRL pads to multiples of 128 tokens unless told not to.
    round_up: bool = True


def candidates(on_gpu: bool, quick: bool) -> list[TrlSettings]:
    """Return TRL's settings to try.

    None packs: that would move examples between steps, and padding_free already leaves out all padding.
    """
    if not on_gpu:
        return [TrlSettings(1), TrlSettings(2), TrlSettings(2, padding_free=True)]
    flash = "flash_attention_2" if find_spec("flash_attn") else "sdpa"
    if quick:
        return [
            TrlSettings(2, round_up=False),
            TrlSettings(4, round_up=False),
            TrlSettings(8, padding_free=True),
        ]
    return [
        TrlSettings(batch, checkpointing, padding_free, flash if padding_free else "sdpa", liger, round_up)
        # Liger comes last, since it patches classes for the rest of the process.
        for liger in ([False, True] if find_spec("liger_kernel") else [False])
        for checkpointing in (True, False)
        for batch, padding_free in [(1, False), (2, False), (2, True), (8, False), (8, True)]
        for round_up in ([True, False] if batch <= 2 else [True])
    ]


@dataclass
class _Stopwatch(TrainerCallback):
    """A callback that times TRL's steps alone: not its set-up, data loading or logging."""

    meter: TokenMeter
    after_step: Callable[[], None]
    readings: list[Reading] = field(default_factory=list)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.meter.start()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.readings.append(self.meter.stop())
        self.after_step()


def _row(example: Example) -> dict[str, list[int]]:
    tokens, answers = (
        [*example.trunk, *example.branch],
        {len(example.trunk) + answer for answer in example.answers},
    )
    return {"input_ids": tokens, "labels": [t if i in answers else -100 for i, t in enumerate(tokens)]}


def run_trl(
    rig: Rig, steps: Steps, settings: TrlSettings, after_step: Callable[[], None] = lambda: None
) -> tuple[list[Reading], list[dict[str, float]]]:
    stopwatch = _Stopwatch(rig.meter, after_step)
    # Within a step by length, which spares TRL padding.
    rows = [row for step in steps for row in sorted(map(_row, step), key=lambda row: len(row["input_ids"]))]
    with TemporaryDirectory() as scratch:
        config = SFTConfig(
            scratch,
            per_device_train_batch_size=settings.batch,
            gradient_accumulation_steps=len(steps[0]) // settings.batch,
            padding_free=settings.padding_free,
            pad_to_multiple_of="auto" if settings.round_up else None,
            gradient_checkpointing=settings.checkpointing,
            use_liger_kernel=settings.liger,
            bf16=rig.settings.dtype == "bfloat16",
            use_cpu=rig.device.type == "cpu",
            num_train_epochs=1,
            learning_rate=RECIPE.learning_rate,
            lr_scheduler_type="cosine",
            warmup_steps=RECIPE.warmup_share,
            max_grad_norm=RECIPE.max_grad_norm,
            train_sampling_strategy="sequential",
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            rig.stock(settings.attention),
            config,
            train_dataset=Dataset.from_list(rows),
            processing_class=rig.tokenizer,
            callbacks=[stopwatch],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    # TRL checkpoints by default, and a peer that did so unasked would flatter us.
    assert trainer.model.get_decoder().layers[0].gradient_checkpointing == settings.checkpointing
    return stopwatch.readings, trainer.state.log_history[: len(steps)]


def plain_loop(rig: Rig, steps: Steps) -> Iterator[float]:
    """Yield each step's loss. Off a GPU, TRL runs the head at every position, and this only at answers."""
    model = rig.stock().train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, RECIPE.learning_rate, weight_decay=RECIPE.weight_decay, fused=True)
    warmup = math.ceil(RECIPE.warmup_share * len(steps))
    schedule = get_cosine_schedule_with_warmup(optimiser, warmup, len(steps))

    def take(step: Sequence[Example]) -> float:
        total, answer_count = 0.0, sum(len(example.answers) for example in step)
        for example in step:
            tokens = torch.tensor([*example.trunk, *example.branch])
            answers = len(example.trunk) + torch.tensor(example.answers)
            with autocast(rig.device, rig.settings):
                logits = model(input_ids=tokens[None], logits_to_keep=answers - 1, use_cache=False).logits[0]
            loss = cross_entropy(logits.float(), tokens[answers], reduction="sum") / answer_count
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(weights, RECIPE.max_grad_norm)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        return total

    return map(take, steps)


def _try_candidates(rig: Rig, steps: Steps, quick: bool) -> dict[TrlSettings, tuple[float, int]]:
    """Return the seconds and the peak memory of each of TRL's settings that fits."""
    trials, warm_up = {}, [Example((5,), [6, 7], [1])] * len(steps[0])
    for settings in candidates(rig.device.type == "cuda", quick):
        rig.meter.release_memory()
        with skipped_if_too_large(str(settings)):
            readings = run_trl(rig, [warm_up, *steps], settings)[0][1:]
            trials[settings] = (
                sum(step.seconds for step in readings),
                max(step.peak_bytes for step in readings),
            )
            print(f"  {settings}: {trials[settings][0]:.1f} s", flush=True)
    return trials


def _beside_plain_loop(rig: Rig, examples: Sequence[Example], steps: Steps) -> dict[str, Any]:
    """Compare with the peer that is fastest on a CPU. Memory is not measured."""
    loops = (record.loss for record in train(rig.ours(), examples, RECIPE)), plain_loop(rig, steps)
    turns = [[rig.meter.measure(loop.__next__) for loop in loops] for _ in steps]
    ours, peer = (
        summarise([reading for _, reading in side], len(steps[0]), 0) for side in zip(*turns, strict=True)
    )
    return compare(ours, {"plain loop": peer}) | {
        "share_of_matrix_rate": rig.share_of_matrix_rate(ours["tokens_per_second"], passes=2),
        "difference": {"loss": max(abs(mine / theirs - 1) for (mine, _), (theirs, _) in turns)},
    }


def compare_training(rig: Rig, tasks: Sequence[str], step_count: int, quick: bool = False) -> dict[str, Any]:
    size, on_gpu = RECIPE.examples_per_step, rig.device.type == "cuda"
    posts = training_posts(rig.codebook, step_count * size, len(tasks))
    examples = [rig.encoders[task].example(post.text, post.gold[task]) for post in posts for task in tasks]
    examples = examples[: step_count * size]
    steps = plan_steps(examples, 1, size, RECIPE.seed)
    if quick and not on_gpu:
        return _beside_plain_loop(rig, examples, steps)
    by_size = sorted(
        steps, key=lambda step: sum(len(example.trunk) + len(example.branch) for example in step)
    )
    typical, heaviest = by_size[len(steps) // 2], by_size[-1]
    # On a GPU, the heaviest step shows whether the settings fit. On a CPU, time is short.
    trials = _try_candidates(rig, [typical, heaviest] if on_gpu else [typical[: size // 2]], quick)
    best = min(trials, key=trials.__getitem__)
    rig.meter.release_memory()
    # After this, neither side pays for the first touch of memory.
    peak_bytes = rig.meter.measure(train(rig.ours(), heaviest, RECIPE).__next__)[1].peak_bytes

    loops: dict[str, Iterator[Any]] = {"riskfold": train(rig.ours(), examples, RECIPE)}
    if not on_gpu:
        rig.meter.release_memory()
        plain_peak = rig.meter.measure(plain_loop(rig, [typical[: size // 2]]).__next__)[1].peak_bytes
        loops["plain loop"] = plain_loop(rig, steps)
    measured: dict[str, list[tuple[Any, Reading]]] = {name: [] for name in loops}

    def take_turns() -> None:
        for name, loop in loops.items():
            measured[name].append(rig.meter.measure(loop.__next__))

    readings, logs = run_trl(rig, steps, best, take_turns)
    records, our_readings = zip(*measured["riskfold"], strict=True)

    ours, peer = summarise(our_readings, size, peak_bytes), summarise(readings, size, trials[best][1])
    peer |= {"settings": str(best), "trial_seconds": {str(tried): trials[tried][0] for tried in trials}}
    peers, pairs = {"trl": peer}, list(zip(records, logs, strict=True))
    losses = [(record.loss, log["loss"]) for record, log in pairs]
    if not on_gpu:
        plain_losses, plain_readings = zip(*measured["plain loop"], strict=True)
        peers["plain loop"] = summarise(plain_readings, size, plain_peak)
        losses += zip((record.loss for record in records), plain_losses, strict=True)
    return compare(ours, peers) | {
        "share_of_matrix_rate": rig.share_of_matrix_rate(ours["tokens_per_second"], passes=2),
        "difference": {
            "loss": max(abs(mine / theirs - 1) for mine, theirs in losses),
            "gradient_norm": max(abs(record.gradient_norm / log["grad_norm"] - 1) for record, log in pairs),
        },
    }
