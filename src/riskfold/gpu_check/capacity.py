"""The check that a backbone of the paper's size fits a GPU as `riskfold plan` estimates, and its speed."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from riskfold.core.codebook import load_codebook
from riskfold.core.recipes import BackboneSettings
from riskfold.gpu_check.large_model import RECIPE, LargeModel, measure
from riskfold.gpu_check.posts import CODEBOOK, MOST_WORDS, as_table, cup_lengths, invent_posts
from riskfold.gpu_check.random_models import SHAPES, qwen_config, random_model, word_tokenizer
from riskfold.gpu_check.results import CheckResult, CheckResults, agreement
from riskfold.llm.gpus import pick_device
from riskfold.llm.packing import Tree
from riskfold.llm.sizes import Footprint
from riskfold.llm.training import passes, plan_steps
from riskfold.systems.heads import recipe as heads_recipe
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.training import HeadsRun
from riskfold.systems.heads.windows import Windows


@dataclass(frozen=True)
class PostCounts:
    """The numbers of posts to read: of the greatest length, and with the cup's lengths."""

    longest: int
    usual: int


def within_estimate(name: str, reading: dict[str, Any], estimated_bytes: float | None = None) -> CheckResult:
    problems = ["it ran out of memory, and lowered its budgets"] if reading["had_to_lower_budgets"] else []
    # A CPU's peak is that of the whole process, which the estimates do not cover.
    if torch.cuda.is_available() and estimated_bytes and reading["peak_bytes"] > estimated_bytes:
        problems.append(f"it took {reading['peak_bytes'] / estimated_bytes:.2f} times the estimated memory")
    return CheckResult(name, reading | {"estimated_bytes": estimated_bytes}, problems)


def qlora_capacity(shape_name: str, counts: PostCounts) -> CheckResults:
    model = LargeModel(shape_name)
    backbone, budgets = model.backbone, model.backbone.settings
    footprint = Footprint(model.shape, budgets, RECIPE)
    longest = invent_posts([MOST_WORDS] * counts.longest, model.codebook)
    usual = invent_posts(cup_lengths(counts.usual), model.codebook)
    yield CheckResult("budgets", budgets.model_dump(include={"token_budget", "cache_budget"}))

    yield within_estimate("comparison's cost", model.compare_with_stock(longest))
    yield agreement("comparison", backbone.fast_paths.record())

    step = longest[: RECIPE.examples_per_step]
    largest_pass = max(len(Tree(group).tokens) for group in passes(backbone, model.examples(step)))
    # The estimate is for a pass in which every layer is checkpointed, once Adam holds its moments.
    backbone.uses_spare_memory = False
    yield within_estimate("train, longest posts", model.train(step * 2), footprint.training(largest_pass))
    backbone.uses_spare_memory = True
    yield within_estimate("train, usual posts", model.train(usual))

    scoring_bytes = footprint.scoring(budgets.token_budget, budgets.cache_budget)
    yield within_estimate("score factors, longest posts", model.score("factors", longest), scoring_bytes)
    for task in ("factors", "evidence"):
        yield within_estimate(f"score {task}, usual posts", model.score(task, usual), scoring_bytes)


def heads_capacity(shape_name: str, counts: PostCounts, scratch: Path) -> CheckResults:
    settings, recipe = BackboneSettings(model=shape_name), heads_recipe.RECIPE
    codebook = load_codebook(CODEBOOK)
    # Fitting the heads first is scikit-learn's work, on the CPU.
    entry = heads_recipe.HeadsEntry(backbone=shape_name, mix="all", start_from_fit=False)
    shape = heads_recipe.loaded_shape(SHAPES[shape_name], entry.layer_share, is_encoder=False)
    qwen_config(shape).save_pretrained(scratch)
    word_tokenizer(shape.vocabulary).save_pretrained(scratch)
    windows = Windows(scratch, recipe.max_post_tokens, entry.max_windows)
    lower_layers = random_model(shape, pick_device(settings)).model
    model = HeadsModel(lower_layers, windows, settings, codebook.tasks, entry, recipe)
    budget = settings.token_budget
    estimate = partial(heads_recipe.heads_memory, Footprint(shape, settings, recipe), budget)

    for name, words in {"longest": [MOST_WORDS] * counts.longest, "usual": cup_lengths(counts.usual)}.items():
        posts = invent_posts(words, codebook)
        examples = model.examples(as_table(posts))
        tokenised = [example.post for example in examples]
        model.body.check_fast_paths(tokenised, training=True)
        steps = HeadsRun(model, examples, plan_steps(examples, 1, recipe.examples_per_step, 0)).train()
        yield within_estimate(f"train, {name} posts", measure(model, partial(list, steps)), estimate(budget))
        model.zero_grad()
        reading = measure(model, partial(model.read, tokenised))
        yield within_estimate(f"score, {name} posts", reading, estimate())
    yield agreement("comparison", model.fast_paths.record())
