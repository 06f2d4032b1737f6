"""Scoring with stock transformers: a batch of 1 is the paper's procedure."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from benchmarks.scripted import force
from riskfold.core.recipes import Scoring
from riskfold.systems.language.encoding import TaskEncoder


def _padded_left(rows: Sequence[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    width = max(map(len, rows))
    tokens = [[0] * (width - len(row)) + row for row in rows]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)


def batches(prompts: Sequence[list[int]], size: int) -> list[list[int]]:
    """Batch prompts of like length. A batch ends early rather than pad a row by more than a quarter."""
    groups: list[list[int]] = []
    for index in sorted(range(len(prompts)), key=lambda index: -len(prompts[index])):
        if not groups or len(groups[-1]) == size or len(prompts[groups[-1][0]]) > 1.25 * len(prompts[index]):
            groups.append([])
        groups[-1].append(index)
    return groups


@torch.inference_mode()
def fill_grid(model: Any, encoder: TaskEncoder, rows: Sequence[list[int]]) -> list[list[float]]:
    cache, masks, present = None, [], []
    for index, slot in enumerate(encoder.slots):
        tokens, new_mask = _padded_left(rows, model.device)
        masks.append(new_mask)
        mask = torch.cat(masks, dim=1)
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        output = model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        cache = output.cache
        present.append(output.logits[:, -1, slot.first_tokens].float().softmax(dim=-1)[:, 0].tolist())
        if index + 1 < len(encoder.slots):
            rows = [encoder.continuation(index, int(yes <= Scoring().yes_above)) for yes in present[-1]]
    return [list(row) for row in zip(*present, strict=True)]


@torch.inference_mode()
def generate(
    model: Any, encoder: TaskEncoder, rows: Sequence[list[int]], scripts: list[list[int]], most_tokens: int
) -> list[str]:
    """Generate along the scripts, or freely if there are none."""
    tokens, mask = _padded_left(rows, model.device)
    chat, start = encoder.chat, tokens.shape[1]
    greedy = GenerationConfig(
        do_sample=False,
        repetition_penalty=1.0,
        max_new_tokens=most_tokens,
        eos_token_id=list(chat.stop_tokens),
        pad_token_id=chat.end_token,
    )

    def follow(so_far: Tensor, logits: Tensor) -> Tensor:
        return force(logits, [(script, so_far.shape[1] - start) for script in scripts]) if scripts else logits

    written = model.generate(
        input_ids=tokens, attention_mask=mask, generation_config=greedy, logits_processor=[follow]
    )
    return [chat.decode(row) for row in written[:, start:].tolist()]
