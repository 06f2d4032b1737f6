"""A backbone that is quantised once and stored, so that its jobs read a quarter of the bytes."""

import gc
import hashlib
import warnings
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.backbone import Backbone
from riskfold.llm.loading import load_config, load_model

# A shard passes through host memory as it is written.
SHARD_SIZE = "4GB"


def store_quantised(original: Path, copy: Path, settings: BackboneSettings) -> None:
    """Quantise a model as every job would, and check that the copy loads to the very same tensors."""
    model = load_model(original, load_config(original), settings)
    expected = _fingerprints(model)
    # transformers refuses to save some generation settings that it loads, and the engine reads none.
    model.generation_config = GenerationConfig()
    model.save_pretrained(copy, max_shard_size=SHARD_SIZE, save_original_format=False)
    # A GPU may not hold two.
    del model
    gc.collect()
    if _fingerprints(load_quantised(copy, settings).model) != expected:
        raise Refusal(
            f"A stored copy of {settings.model} does not load to the same weights. "
            "Set the backbone's store_quantised to false."
        )


def load_quantised(folder: Path, settings: BackboneSettings) -> Backbone:
    with warnings.catch_warnings():
        # The copy's config repeats the quantisation that the settings ask for.
        warnings.filterwarnings("ignore", "You passed `quantization_config`")
        return Backbone.load(folder, settings)


def _fingerprints(model: Any) -> dict[str, tuple[torch.dtype, torch.Size, str]]:
    """Hash every weight, quantisation scale and buffer."""
    fingerprints = {}
    for name, tensor in (dict(model.named_buffers()) | model.state_dict()).items():
        content = tensor.cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
        fingerprints[name] = tensor.dtype, tensor.shape, hashlib.sha256(content).hexdigest()
    return fingerprints
