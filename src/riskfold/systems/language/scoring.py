"""A model's answers to one task for a set of posts."""

from collections import deque
from collections.abc import Iterator, Mapping
from heapq import nlargest
from typing import Any

import torch

from riskfold.core.codebook import ChoiceTask
from riskfold.core.phrases import Span
from riskfold.core.predictions import NoPhrase, find_phrases
from riskfold.core.prompts import read_phrases
from riskfold.core.recipes import Scoring
from riskfold.llm.backbone import Backbone
from riskfold.llm.decoding import Batch, Trunk, finite
from riskfold.llm.fast.choice import TRIAL_POST_TOKENS
from riskfold.llm.fast.trials import check_scoring
from riskfold.llm.generation import LONGEST_DRAFT, generate
from riskfold.llm.memory import within_memory
from riskfold.llm.progress import Progress
from riskfold.llm.sizes import TRUNK_COPIES
from riskfold.systems.language.encoding import TaskEncoder


def score_posts(
    backbone: Backbone, encoder: TaskEncoder, posts: Mapping[str, str], settings: Scoring
) -> dict[str, Any]:
    """Return by row id a probability for each label, or for a spans task the generated text."""
    answers: dict[str, Any] = {}
    for _ in score_remaining(backbone, encoder, posts, settings, answers):
        pass
    return {row_id: answers[row_id] for row_id in posts}


@torch.no_grad()
def score_remaining(
    backbone: Backbone,
    encoder: TaskEncoder,
    posts: Mapping[str, str],
    settings: Scoring,
    answers: dict[str, Any],
) -> Iterator[int]:
    """Score the posts that `answers` lacks into it, and yield the size of each finished batch."""
    backbone.model.eval()
    questions = {row_id: encoder.question(post) for row_id, post in posts.items() if row_id not in answers}
    if not questions:
        return
    # Posts of like length go together, and the longest first, so that too little memory shows at once.
    waiting = deque(sorted(questions, key=lambda row_id: (-len(questions[row_id]), row_id)))
    room = _room(encoder, settings)
    backbone.prepare_for_length(len(encoder.trunk) + len(questions[waiting[0]]) + room, LONGEST_DRAFT)
    trunk = Trunk(backbone, encoder.trunk)
    longest_draft = LONGEST_DRAFT if backbone.uses_prefix_tree and not encoder.slots else 0
    room += longest_draft

    def score_next_batch() -> list[Any]:
        # Only a backbone that runs unpacked holds a trunk for every row.
        overhead = room if backbone.uses_prefix_tree else len(encoder.trunk) + room
        rows = _next_batch(map(questions.__getitem__, waiting), overhead, backbone)
        if trunk.uses_flash:
            # The layer at work copies the trunk for each row.
            rows = rows[: max(1, TRUNK_COPIES * backbone.settings.cache_budget // len(encoder.trunk))]
        if not encoder.slots:
            stops, most = encoder.chat.stop_tokens, settings.max_new_tokens
            return list(
                map(encoder.chat.decode, generate(trunk.batch(room), rows, stops, most, longest_draft))
            )
        with backbone.exact_logits([token for slot in encoder.slots for token in slot.first_tokens]):
            return _fill_slots(trunk.batch(room), rows, encoder, settings.yes_above)

    progress = Progress("post", len(posts), len(answers))
    while waiting:
        batch = within_memory(backbone, score_next_batch)
        for answer in batch:
            answers[waiting.popleft()] = answer
        progress.update(len(answers))
        yield len(batch)


def check_fast_paths(
    backbone: Backbone, encoder: TaskEncoder, posts: Mapping[str, str], settings: Scoring
) -> None:
    if longest := nlargest(len(TRIAL_POST_TOKENS), posts.values(), key=len):
        check_scoring(backbone, encoder.trunk, list(map(encoder.question, longest)), _room(encoder, settings))


def extract_spans(encoder: TaskEncoder, post: str, generated: str) -> list[Span] | NoPhrase:
    return find_phrases(encoder.visible(post), read_phrases(generated, encoder.prompt.none_word))


def _room(encoder: TaskEncoder, settings: Scoring) -> int:
    if not encoder.slots:
        return settings.max_new_tokens - 1
    return sum(
        max(len(encoder.continuation(index, option)) for option in range(len(slot.options)))
        for index, slot in enumerate(encoder.slots[:-1])
    )


def _next_batch(questions: Iterator[list[int]], overhead: int, backbone: Backbone) -> list[list[int]]:
    """Take as many questions as the budgets allow, and at least one. The first is the longest."""
    rows = [next(questions)]
    tokens, cached_per_row = len(rows[0]), overhead + len(rows[0])
    for question in questions:
        tokens += len(question)
        if (
            tokens > backbone.settings.token_budget
            or (len(rows) + 1) * cached_per_row > backbone.settings.cache_budget
        ):
            break
        rows.append(question)
    return rows


def _fill_slots(
    batch: Batch, rows: list[list[int]], encoder: TaskEncoder, yes_above: float
) -> list[list[float]]:
    present = []
    for index, slot in enumerate(encoder.slots):
        # In fp64, so that confident answers do not all round to 1 and tie.
        probabilities = finite(batch.extend(rows)[:, slot.first_tokens]).double().softmax(dim=-1)
        if isinstance(encoder.task, ChoiceTask):
            return probabilities.tolist()
        present.append(probabilities[:, 0].tolist())
        if index + 1 < len(encoder.slots):
            rows = [encoder.continuation(index, 0 if yes > yes_above else 1) for yes in present[-1]]
    return [list(row) for row in zip(*present, strict=True)]
