"""The size of a GPU's memory, and the retry when it runs out."""

import logging
from collections.abc import Callable
from typing import Protocol, TypeVar

import torch

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings

log = logging.getLogger(__name__)

Result = TypeVar("Result")
# Below one prompt's length, every pass already holds a single example.
SMALLEST_BUDGET = 64
ADVICE = (
    "Ask for a GPU with more memory, spread the model over several with the backbone's resources.gpus, "
    "keep its quantisation at nf4 and gradient_checkpointing on, or lower training.max_post_tokens."
)


class Budgeted(Protocol):
    """A model whose settings hold the budgets of its passes."""

    settings: BackboneSettings


def gpu_memory_bytes(*devices: torch.device) -> float | None:
    """Return the smallest GPU's total memory. By free memory, batches would depend on when a job starts."""
    if any(device.type != "cuda" for device in devices):
        return None
    indices = [device.index for device in devices]
    return min(torch.cuda.mem_get_info(i)[1] * torch.cuda.get_per_process_memory_fraction(i) for i in indices)


def within_memory(backbone: Budgeted, work: Callable[[], Result]) -> Result:
    """Try `work` with ever smaller budgets, which then hold for the rest of the job."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            # Only once this block ends does the traceback let go of the failed pass's tensors.
            pass
        settings = backbone.settings
        if settings.token_budget <= SMALLEST_BUDGET:
            raise Refusal(f"One example alone does not fit in GPU memory. {ADVICE}")
        halved = {"token_budget": settings.token_budget // 2, "cache_budget": settings.cache_budget // 2}
        backbone.settings = settings.model_copy(update=halved)
        log.warning("Out of GPU memory: going on with token_budget %d and cache_budget %d.", *halved.values())
        torch.cuda.empty_cache()
