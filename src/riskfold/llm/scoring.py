"""A model's answers to one task for a set of posts."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from riskfold.core.codebook import ChoiceTask
from riskfold.core.errors import Refusal
from riskfold.core.phrases import Span, locate_all
from riskfold.core.predictions import NoPhrase
from riskfold.core.prompts import read_phrases
from riskfold.core.study import Scoring
from riskfold.llm.backbone import Backbone
from riskfold.llm.decoding import Batch, Trunk
from riskfold.llm.encoding import TaskEncoder
from riskfold.llm.progress import Progress


@torch.no_grad()
def score_posts(
    backbone: Backbone, encoder: TaskEncoder, posts: Mapping[str, str], settings: Scoring
) -> dict[str, Any]:
    """Per row id: a probability for each label, or for a spans task the generated text."""
    backbone.model.eval()
    questions = {row_id: encoder.question(post) for row_id, post in posts.items()}
    room = _room(encoder, settings)
    backbone.check_length(len(encoder.trunk) + max(map(len, questions.values())) + room)
    trunk = Trunk(backbone, encoder.trunk)
    progress = Progress("post", len(posts))
    answers: dict[str, Any] = {}
    for row_ids in _batches(questions, len(encoder.trunk) + room, backbone):
        rows = [questions[row_id] for row_id in row_ids]
        results: list[Any]
        if encoder.slots:
            with backbone.exact_logits([token for slot in encoder.slots for token in slot.first_tokens]):
                results = _fill_slots(trunk.batch(room), rows, encoder, settings.yes_above)
        else:
            results = _generate(trunk.batch(room), rows, encoder, settings.max_new_tokens)
        answers.update(zip(row_ids, results, strict=True))
        progress.update(len(answers))
    return {row_id: answers[row_id] for row_id in posts}


def extract_spans(encoder: TaskEncoder, post: str, generated: str) -> list[Span] | NoPhrase:
    """Only text that stands in the post comes out, in the post's own spelling."""
    phrases = read_phrases(generated, encoder.prompt.none_word)
    if not phrases:
        return "none"
    return locate_all(encoder.visible(post), phrases, fuzzy=False) or "unlocated"


def _room(encoder: TaskEncoder, settings: Scoring) -> int:
    if not encoder.slots:
        return settings.max_new_tokens - 1
    return sum(
        max(len(encoder.continuation(index, option)) for option in range(len(slot.options)))
        for index, slot in enumerate(encoder.slots[:-1])
    )


def _batches(questions: Mapping[str, list[int]], overhead: int, backbone: Backbone) -> Iterator[list[str]]:
    """Posts of like length. The longest go first, so that too little memory shows at once."""
    settings = backbone.settings
    batch: list[str] = []
    tokens = 0
    for row_id in sorted(questions, key=lambda row_id: (-len(questions[row_id]), row_id)):
        tokens += len(questions[row_id])
        cached = (len(batch) + 1) * (overhead + len(questions[batch[0]])) if batch else 0
        if batch and (tokens > settings.token_budget or cached > settings.cache_budget):
            yield batch
            batch, tokens = [], len(questions[row_id])
        batch.append(row_id)
    yield batch


def _finite(logits: Tensor) -> Tensor:
    if not logits.amax(dim=-1).isfinite().all():
        raise Refusal("The model's output is not finite. Its weights or adapter may be damaged.")
    return logits


def _fill_slots(
    batch: Batch, rows: list[list[int]], encoder: TaskEncoder, yes_above: float
) -> list[list[float]]:
    present = []
    for index, slot in enumerate(encoder.slots):
        # In fp64, so that confident answers do not all round to 1 and tie.
        probabilities = _finite(batch.extend(rows)[:, slot.first_tokens]).double().softmax(dim=-1)
        if isinstance(encoder.task, ChoiceTask):
            return probabilities.tolist()
        present.append(probabilities[:, 0].tolist())
        if index + 1 < len(encoder.slots):
            rows = [encoder.continuation(index, 0 if yes > yes_above else 1) for yes in present[-1]]
    return [list(row) for row in zip(*present, strict=True)]


def _generate(batch: Batch, rows: list[list[int]], encoder: TaskEncoder, max_new_tokens: int) -> list[str]:
    """Plain greedy decoding. generate() would apply the model's stored repetition penalty."""
    written: list[list[int]] = [[] for _ in rows]
    active = written
    for _ in range(max_new_tokens):
        tokens = _finite(batch.extend(rows)).argmax(dim=-1).tolist()
        going = [row for row, token in enumerate(tokens) if token not in encoder.chat.stop_tokens]
        if not going:
            break
        if len(going) < len(active):
            batch.keep(going)
        active, rows = [active[row] for row in going], [[tokens[row]] for row in going]
        for text, row in zip(active, rows, strict=True):
            text += row
    return [encoder.chat.decode(tokens) for tokens in written]
