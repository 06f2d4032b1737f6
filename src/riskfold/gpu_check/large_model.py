"""A language model of a real size with random weights, and the work that a study gives it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from riskfold.core.codebook import load_codebook
from riskfold.core.recipes import BackboneSettings, Scoring, Training
from riskfold.gpu_check.meter import Meter
from riskfold.gpu_check.posts import CODEBOOK, InventedPost, by_row_id
from riskfold.gpu_check.random_models import (
    SHAPES,
    qwen_config,
    random_model,
    randomise_adapter,
    word_tokenizer,
)
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import ChatFormat, Example
from riskfold.llm.fast.trials import check_training
from riskfold.llm.gpus import pick_device, refuse_bfloat16_before_ampere
from riskfold.llm.training import train
from riskfold.systems.devices import LoadedModel
from riskfold.systems.language.encoding import TaskEncoder
from riskfold.systems.language.scoring import check_fast_paths, score_posts

RECIPE = Training(epochs=1)
# Random weights never stop writing. This is about the length of the cup's evidence.
SCORING = Scoring(max_new_tokens=12)


def measure(model: LoadedModel, work: Callable[[], Any]) -> dict[str, Any]:
    """Measure some work. Tokens count as in `riskfold plan`: without padding and rejected drafts."""
    meter, before, planned = Meter(model.devices[0]), model.useful_tokens, model.settings
    meter.release_memory()
    meter.start()
    work()
    seconds, peak_bytes = meter.stop()
    tokens = model.useful_tokens - before
    return {
        "seconds": seconds,
        "tokens": tokens,
        "tokens_per_second": tokens / seconds,
        "peak_bytes": peak_bytes,
        "had_to_lower_budgets": model.settings != planned,
    }


class LargeModel:
    """A random model in NF4 and bfloat16, with an adapter. Each method returns what `measure` does."""

    def __init__(self, shape_name: str) -> None:
        settings, self.shape = BackboneSettings(model=shape_name), SHAPES[shape_name]
        refuse_bfloat16_before_ampere(qwen_config(self.shape), settings)
        self.backbone = Backbone(random_model(self.shape, pick_device(settings)), settings)
        self.backbone.add_adapter(RECIPE)
        randomise_adapter(self.backbone.model)
        self.codebook, chat = load_codebook(CODEBOOK), ChatFormat(word_tokenizer(self.shape.vocabulary))
        self._encoders = {
            name: TaskEncoder(task, chat, RECIPE.max_post_tokens)
            for name, task in self.codebook.tasks.items()
        }

    def examples(self, posts: Sequence[InventedPost]) -> list[Example]:
        """Return the examples of the factors, whose prompt is the longest."""
        examples = (self._encoders["factors"].example(post.text, post.gold["factors"]) for post in posts)
        return [example for example in examples if example]

    def compare_with_stock(self, posts: Sequence[InventedPost]) -> dict[str, Any]:
        def compare() -> None:
            self.backbone.start_training()
            check_training(self.backbone, self.examples(posts))
            check_fast_paths(self.backbone, self._encoders["factors"], by_row_id(posts), SCORING)

        return measure(self.backbone, compare)

    def train(self, posts: Sequence[InventedPost]) -> dict[str, Any]:
        self.backbone.start_training()
        steps = train(self.backbone, self.examples(posts), RECIPE)
        reading = measure(self.backbone, partial(list, steps))
        self.backbone.model.zero_grad()
        return reading

    def score(self, task: str, posts: Sequence[InventedPost]) -> dict[str, Any]:
        work = partial(score_posts, self.backbone, self._encoders[task], by_row_id(posts), SCORING)
        return measure(self.backbone, work)
