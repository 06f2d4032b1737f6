"""The config keys and defaults of the kind `heads`, and how they follow its backbone's size."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from riskfold.core.recipes import Training
from riskfold.llm.sizes import Footprint, Shape
from riskfold.systems.pretrained import PretrainedEntry

# What this kind has in place of the paper's defaults, where the study's `training` is silent.
RECIPE = Training(
    examples_per_step=4, learning_rate=1e-3, warmup_share=0.1, max_grad_norm=1.0, max_post_tokens=500
)
# With a task of users. Users differ far less than their posts do, so their head has large weights, and at the
# usual rate each step would swing all of its logits.
USER_RECIPE = RECIPE.overridden(Training(learning_rate=1e-4))
# The widest backbone that takes the whole default rate: that of the models on which it was chosen.
FULL_RATE_WIDTH = 768
# A language model's upper layers serve the next token. Its middle ones say more about the text.
LANGUAGE_LAYER_SHARE = 0.5
# The most posts that the first stage of training reads for a task.
FITTED_POSTS = 4000
# For each number of a token's state: its features in fp32, their standardised copies, and their gradients.
FEATURE_BYTES = 80
# The name of scoring among a job's timed work.
SCORING_WORK = "score"


class HeadsEntry(PretrainedEntry):
    """The keys of a system with heads."""

    kind: Literal["heads"] = "heads"
    """Fine-tunes a LoRA adapter with one classification head per task, without prompts."""
    training: Training = Training()
    layer_share: float | None = Field(None, gt=0, le=1)
    """Fraction of layers to keep; by default half of a language model, or all of an encoder."""
    start_from_fit: bool = True
    """Initialise the heads by logistic regression, instead of from base rates."""
    max_windows: int = Field(8, ge=1)
    """Read a long post in up to this many pieces of `training.max_post_tokens`."""


def rate_factor(width: int) -> float:
    """Return the share of the default learning rate that an adapter on a backbone of this width takes.

    One step of Adam moves a layer's output in proportion to its width. The rule gives about the rates of
    QLoRA's authors: 2e-4 at 7B weights, and 1e-4 at 33B and 65B.
    """
    return min(1, FULL_RATE_WIDTH / width)


def heads_memory(footprint: Footprint, read: int, trained: int = 0) -> float:
    """Return the peak bytes of a job whose passes read so many tokens, and train on so many."""
    per_token = FEATURE_BYTES * footprint.shape.hidden
    reading = footprint.scoring(read, cached=0) + read * per_token
    return max(reading, footprint.training(trained) + trained * per_token if trained else 0)


def kept_layers(layers: int, share: float | None, is_encoder: bool) -> int:
    return max(1, round((share or (1 if is_encoder else LANGUAGE_LAYER_SHARE)) * layers))


def loaded_shape(shape: Shape, share: float | None, is_encoder: bool) -> Shape:
    """Return the part of a backbone that is loaded. With no output layer, it has one table of embeddings."""
    return replace(shape, layers=kept_layers(shape.layers, share, is_encoder), tied=True)
