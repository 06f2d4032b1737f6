"""The families of models that the engine knows, from a model's config.json alone and without torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from riskfold.core.recipes import Training

ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
FEED_FORWARD = ("gate_proj", "up_proj", "down_proj")


@dataclass(frozen=True)
class Family:
    """An architecture whose tokens meet only in causal attention. Each passes the equivalence tests."""

    # The linear layers of its attention and feed-forward blocks. Routed experts are not linear layers.
    projections: tuple[str, ...] = (*ATTENTION, *FEED_FORWARD)
    # What transformers assumes where config.json is silent, as far as planning reads it.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # In each layer, beside those of queries and keys.
    norms: int = 2
    # Whether all layers have the same sizes, so that its memory can be estimated.
    is_uniform: bool = True
    has_experts: bool = False


_GEMMA = {"tie_word_embeddings": True, "head_dim": 256}
# By the `model_type` of the text model.
FAMILIES = {
    "llama": Family(),
    "mistral": Family(),
    "ministral": Family(),
    "ministral3": Family(),
    "mixtral": Family(ATTENTION, has_experts=True),
    "qwen2": Family(),
    "qwen3": Family(),
    # These names are those of its shared expert. peft then adapts the routed ones too.
    "qwen2_moe": Family(has_experts=True),
    "qwen3_moe": Family(ATTENTION, has_experts=True),
    "gemma": Family(defaults=_GEMMA),
    "gemma2": Family(defaults=_GEMMA, norms=4),
    "gemma3_text": Family(
        defaults=_GEMMA | {"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4}, norms=4
    ),
    "gemma4_text": Family(is_uniform=False),
    "gemma4_unified_text": Family(is_uniform=False),
    "phi": Family(("q_proj", "k_proj", "v_proj", "dense", "fc1", "fc2")),
    "phi3": Family(("qkv_proj", "o_proj", "gate_up_proj", "down_proj")),
}
# Models that also read images or sound, and the text model that each holds unless its config names another.
WRAPPERS = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gemma4_unified": "gemma4_unified_text",
    "mistral3": "mistral",
}
# Encoder-decoders whose decoder reads the text too, as in BART's own classifiers. They run whole.
RUN_WHOLE = ("bart", "bigbird_pegasus", "led", "mbart", "mvp", "plbart")
# Encoder-decoders whose decoder needs a target text. Only their encoder is loaded.
# With each: the key of its config that counts the decoder's layers.
RUN_AS_ENCODER = dict.fromkeys(("longt5", "mt5", "t5", "umt5"), "num_decoder_layers")
RUN_AS_ENCODER |= dict.fromkeys(("m2m_100", "pegasus"), "decoder_layers")


def text_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of the model that reads the text, with its family's defaults."""
    keys = dict(config)
    if inner := WRAPPERS.get(keys.get("model_type", "")):
        keys = {"model_type": inner} | (keys.get("text_config") or {})
    family = FAMILIES.get(keys.get("model_type", ""))
    return {**family.defaults, **keys} if family else keys


def family_of(config: Mapping[str, Any]) -> Family | None:
    return FAMILIES.get(text_keys(config).get("model_type", ""))


def is_default(lora_modules: Sequence[str]) -> bool:
    """Return whether these are the default names, which stand for all projections of a model's family."""
    return set(lora_modules) == set(Training().lora_modules)


def adapted_projections(config: Mapping[str, Any], lora_modules: Sequence[str]) -> list[str]:
    """Return the names of the layers that get an adapter."""
    family = family_of(config)
    return sorted(family.projections) if family and is_default(lora_modules) else list(lora_modules)


def longest_in_tree(config: Mapping[str, Any]) -> float:
    """Return the longest sequence for which a prefix tree equals the stock model, or 0 if there is none."""
    keys = text_keys(config)
    looks_ahead = keys.get("use_bidirectional_attention") in (True, "all") or keys.get("is_causal") is False
    if not family_of(config) or keys.get("attention_dropout") or looks_ahead:
        return 0
    rope = keys.get("rope_parameters") or keys.get("rope_scaling") or {}
    # Gemma has one set of parameters for each type of layer.
    of_layers = [value for value in rope.values() if isinstance(value, Mapping)] or [rope]
    kinds = {layer.get("rope_type", layer.get("type")) for layer in of_layers}
    # These rotary embeddings depend on the longest sequence of a pass: longrope only beyond a length.
    if "dynamic" in kinds:
        return 0
    if "longrope" in kinds:
        return (keys | rope).get("original_max_position_embeddings", 0)
    return math.inf
