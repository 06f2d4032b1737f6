"""This is what both a bundle and a results folder must know of the release that made them."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from riskfold.llm.families import text_keys
from riskfold.llm.sizes import Shape
from riskfold.systems.pretrained import Pretrained

EARLIER_RELEASES = ("0.1.0", "0.2.0")
WRONG_NF4 = "an earlier riskfold ran it on a CPU, where its NF4 weights could be unpacked wrongly"
# The weights that share a scale.
NF4_BLOCK = 64
# bitsandbytes' AVX-512 kernel takes the rows whose length is a multiple of this.
AVX512_ROW = 16
# What configs call the number of a linear layer's inputs.
WIDTH_KEYS = (
    "hidden_size", "intermediate_size", "embedding_size", "hidden_size_per_layer_input", "dim", "hidden_dim",
    "d_model", "ffn_dim", "n_embd", "n_inner",
)  # fmt: skip


def with_released_defaults(study: dict[str, Any], release: str) -> dict[str, Any]:
    """Return a stored study's keys, with each default spelt out that has changed since that release."""
    study = deepcopy(study)
    if release in EARLIER_RELEASES:
        for options in study.get("decisions", {}).get("tasks", {}).values():
            if options["rule"] == "max_missed":
                options.setdefault("confidence", None)
        for backbone in study.get("backbones", {}).values():
            backbone.setdefault("scale_rate", False)
    return study


def splits_nf4_blocks(system: Pretrained, model: Path) -> bool:
    """Return whether it has a layer that the AVX-512 kernel of bitsandbytes 0.50 unpacks wrongly."""
    if system.backbone_settings.quantisation != "nf4" or not (model / "config.json").is_file():
        return False
    config = json.loads((model / "config.json").read_bytes())
    if shape := Shape.of(config):
        inputs = [shape.hidden, shape.heads * shape.head_width, shape.intermediate]
    else:
        inputs = [text_keys(config).get(key) or 0 for key in WIDTH_KEYS]
    return any(width % AVX512_ROW == 0 and width % NF4_BLOCK for width in inputs)
