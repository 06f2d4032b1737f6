"""The parts of a job's record that say how a model ran: its device, its speed and its fast paths."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import torch

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.fast.choice import FastPaths
from riskfold.llm.gpus import pick_devices
from riskfold.llm.memory import ADVICE, gpu_memory_bytes
from riskfold.systems.workspace import FAST_PATHS, Workspace

log = logging.getLogger(__name__)


class LoadedModel(Protocol):
    """The attributes of a model that a job's record reads."""

    settings: BackboneSettings
    devices: list[torch.device]
    fast_paths: FastPaths
    useful_tokens: int


Model = TypeVar("Model", bound=LoadedModel)


def loading(load: Callable[[], Model], settings: BackboneSettings, work: Workspace) -> Model:
    """Call `load`, and record how long it took."""
    started = time.monotonic()
    with on_device(settings, work):
        model = load()
    speed = {
        "backbone": settings.speed_identity(),
        "card_bytes": gpu_memory_bytes(*model.devices),
        "load_seconds": time.monotonic() - started,
        "work": {},
    }
    work.record.setdefault("speed", speed)
    work.record["devices"] = len(model.devices)
    return model


@contextmanager
def timed(name: str, model: LoadedModel, work: Workspace) -> Iterator[None]:
    """Record a speed for `riskfold plan`. It covers this attempt only, so it holds for a resumed job too."""
    started, before = time.monotonic(), model.useful_tokens
    with on_device(model.settings, work):
        yield
    work.record["token_budget"] = model.settings.token_budget
    record_fast_paths(model.fast_paths.record(), work)
    # A job that fell back says nothing of the speed that its settings ask for.
    if (tokens := model.useful_tokens - before) and not model.fast_paths.problem:
        work.record["speed"]["work"][name] = {"tokens": tokens, "seconds": time.monotonic() - started}


def record_fast_paths(outcome: dict[str, Any], work: Workspace) -> None:
    """Add to the record of the fast paths: `smoke` trains and scores in one job, with two models."""
    earlier = work.record.get(FAST_PATHS, outcome)
    work.record[FAST_PATHS] = {
        "used": earlier["used"] and outcome["used"],
        "problem": earlier["problem"] or outcome["problem"],
        "checks": earlier["checks"] | outcome["checks"],
    }


@contextmanager
def on_device(settings: BackboneSettings, work: Workspace) -> Iterator[None]:
    """Record the device and its peak memory, and turn running out of it into advice."""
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
