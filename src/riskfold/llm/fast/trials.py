"""The short trials on which a language model's fast paths are held against stock transformers."""

from collections.abc import Iterator, Sequence
from functools import partial
from heapq import nlargest

import torch
from torch import Tensor

from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import Example
from riskfold.llm.decoding import Trunk
from riskfold.llm.fast.choice import TRIAL_POST_TOKENS, TRIAL_TRUNK_TOKENS, Trial
from riskfold.llm.memory import within_memory
from riskfold.llm.training import answer_logits, passes

# Every so many tokens of a row count as an answer, so that the loss depends on all of it.
ANSWER_STRIDE, MAX_ANSWERS = 4, 40
# A row's last tokens are fed as decoding steps of this many.
STEP_TOKENS, STEPS = 2, 2


def training_trial(backbone: Backbone, examples: Sequence[Example]) -> tuple[int, Trial] | None:
    """Return a trial with its longest row's tokens, or None for a model that has no fast path."""
    longest = nlargest(len(TRIAL_POST_TOKENS), examples, key=lambda example: len(example.branch))
    trunk = longest[0].trunk[:TRIAL_TRUNK_TOKENS]
    tokens = max(len(example.trunk) + len(example.branch) for example in examples)
    rows = backbone.fast_paths.trial_rows(len(trunk), [example.branch for example in longest], tokens)
    if len(rows[-1]) < 2:
        return None
    step = [Example(trunk, row, [*range(len(row) - 1, 0, -ANSWER_STRIDE)][:MAX_ANSWERS]) for row in rows]

    def trial() -> Iterator[tuple[Tensor, Tensor]]:
        return (answer_logits(backbone, group) for group in passes(backbone, step))

    return len(trunk) + len(rows[0]), trial


def check_training(backbone: Backbone, examples: Sequence[Example]) -> None:
    if trial := training_trial(backbone, examples):
        within_memory(backbone, partial(backbone.fast_paths.check, "training", *trial))


@torch.no_grad()
def check_scoring(
    backbone: Backbone, trunk: Sequence[int], questions: Sequence[list[int]], room: int
) -> None:
    """Check the fast paths on the job's longest `questions`, to which an answer may add `room` tokens."""
    backbone.model.eval()
    longest, trunk = len(trunk) + max(map(len, questions)) + room, trunk[:TRIAL_TRUNK_TOKENS]
    rows = backbone.fast_paths.trial_rows(len(trunk), questions, longest)
    if len(rows[-1]) > STEPS * STEP_TOKENS:
        trial = partial(_decode, backbone, trunk, rows)
        within_memory(
            backbone, partial(backbone.fast_paths.check, "scoring", len(trunk) + len(rows[0]), trial)
        )


def _decode(backbone: Backbone, trunk: Sequence[int], rows: list[list[int]]) -> Iterator[tuple[Tensor, None]]:
    """Do all that scoring does: read rows, extend them, take back a draft, and drop a row."""
    decoded = STEPS * STEP_TOKENS
    batch = Trunk(backbone, trunk).batch(room=decoded + 1)
    yield batch.extend([row[:-decoded] for row in rows]), None
    steps = [row[-decoded:-STEP_TOKENS] for row in rows]
    if backbone.uses_prefix_tree:
        yield batch.extend(steps, drafts=[row[:1] for row in rows])[::2], None
        batch.retract([1] * len(rows))
    else:
        yield batch.extend(steps), None
    batch.keep(kept := [len(rows) - 1, 0])
    yield batch.extend([rows[index][-STEP_TOKENS:] for index in kept]), None
