"""What a job's record says of the device that a model ran on."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.gpus import pick_devices
from riskfold.llm.memory import ADVICE
from riskfold.systems.workspace import Workspace

log = logging.getLogger(__name__)


@contextmanager
def on_device(settings: BackboneSettings, work: Workspace) -> Iterator[None]:
    """Records the device and its peak memory, and turns running out of it into advice."""
    gpus = [device for device in pick_devices(settings) if device.type == "cuda"]
    if "device" not in work.record:
        name = torch.cuda.get_device_name() if gpus else f"CPU, {torch.get_num_threads()} thread(s)"
        work.record["device"] = name
        log.info("%s (%s, %s) on %s", settings.model, settings.quantisation, settings.dtype, name)
        if not gpus and settings.device == "auto" and os.environ.get("CUDA_VISIBLE_DEVICES"):
            log.warning("This job was given a GPU that torch cannot use. `device: cuda` would stop it here.")
    try:
        yield
    except torch.OutOfMemoryError:
        raise Refusal(f"{settings.model} does not fit in GPU memory. {ADVICE}") from None
    work.record["peak_gpu_memory_bytes"] = max(map(torch.cuda.max_memory_allocated, gpus), default=None)
