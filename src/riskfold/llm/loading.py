"""A model's files as a transformers model: its text model alone, quantised, on one device or several."""

import copy
import re
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch.nn.functional import linear
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig
from transformers.utils import logging as transformers_logging

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.families import RUN_AS_ENCODER, WRAPPERS
from riskfold.llm.fast import onednn
from riskfold.llm.gpus import pick_devices, refuse_bfloat16_before_ampere
from riskfold.llm.sizes import Shape, layers_per_gpu

# How wrappers store their text model's weights, and what it calls them itself.
UNWRAPPED_NAMES = {
    r"^language_model\.model\.": "model.",
    r"^language_model\.lm_head\.": "lm_head.",
    r"^model\.language_model\.": "model.",
}


def load_config(folder: Path) -> Any:
    """Return the config of the model that reads the text."""
    config = AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    if decoder_depth := RUN_AS_ENCODER.get(config.model_type):
        # So that no layer of its decoder is built or read.
        setattr(config, decoder_depth, 0)
    if config.model_type not in WRAPPERS:
        return config
    text = config.text_config
    text.wrapped_in = config.model_type
    # Mistral 3 says that its head is tied even where it stores another.
    text.tie_word_embeddings = "lm_head.weight" not in stored_weights(folder, text)
    if hasattr(config, "quantization_config"):
        text.quantization_config = config.quantization_config
    return text


def is_wrapped(config: Any) -> bool:
    """Return whether `load_config` took it out of a model that also reads images or sound."""
    return hasattr(config, "wrapped_in")


def stored_weights(folder: Path, config: Any) -> dict[str, tuple[Path, str]]:
    """Map the model's name for each weight to its safetensors file, and its name there."""
    whole, places = folder / "model.safetensors", {}
    for path in [whole] if whole.exists() else sorted(folder.glob("model*.safetensors")):
        with safe_open(path, "pt") as file:
            for stored in file.keys():  # noqa: SIM118
                name = stored
                for pattern, replacement in UNWRAPPED_NAMES.items() if is_wrapped(config) else ():
                    name = re.sub(pattern, replacement, name)
                places[name] = path, stored
    return places


def load_model(
    folder: Path, config: Any, settings: BackboneSettings, auto_class: Any = AutoModelForCausalLM
) -> Any:
    """Load the part of the stored model that `config` and `auto_class` describe."""
    refuse_bfloat16_before_ampere(config, settings)
    dtype = getattr(torch, settings.dtype)
    options = {"dtype": dtype, "device_map": device_map(config, settings, auto_class)}
    if settings.quantisation == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    if is_wrapped(config):
        options["key_mapping"] = UNWRAPPED_NAMES
    is_partial = is_wrapped(config) or auto_class is not AutoModelForCausalLM
    with _listing_no_weights() if is_partial else nullcontext():
        model, report = auto_class.from_pretrained(
            folder, config=config, local_files_only=True, output_loading_info=True, **options
        )
    refuse_missing_weights(folder, _used(report["missing_keys"], config))
    keep_4bit_trainable(model)
    _unpack_split_blocks_in_one_row(model)
    onednn.use_in_linear_layers(model, settings)
    return model


def for_token_states(model: Any) -> Any:
    """Return the part of a base model that turns a post's tokens into states."""
    if hasattr(model, "pooler"):
        model.pooler = None
    return model.get_encoder() if model.config.model_type in RUN_AS_ENCODER else model


def _used(weights: Iterable[str], config: Any) -> list[str]:
    """Return these weights without those that `for_token_states` drops."""
    dropped = ("pooler.", "decoder.") if config.model_type in RUN_AS_ENCODER else ("pooler.",)
    return [name for name in weights if not name.startswith(dropped)]


@contextmanager
def _listing_no_weights() -> Iterator[None]:
    """Silence transformers, which would list every weight of the parts that are left out."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)


def has_split_blocks(layer: Any) -> bool:
    """Say whether it is an NF4 layer in which a block of weights that share a scale spans two rows."""
    state = getattr(getattr(layer, "weight", None), "quant_state", None)
    return bool(state and layer.in_features % state.blocksize)


def _unpack_split_blocks_in_one_row(model: Any) -> None:
    for module in model.modules():
        if has_split_blocks(module) and module.weight.is_cpu:
            # Weakly, so that a model that is unloaded frees its memory at once.
            module.forward = partial(_forward_from_one_row, weakref.proxy(module))


def _forward_from_one_row(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """Apply an NF4 layer whose blocks run on from one row into the next.

    With AVX-512, bitsandbytes 0.50 takes each row to start a block, and so uses other blocks' scales.
    The same bytes, read as a single row, give the weights that a GPU unpacks.
    """
    from bitsandbytes.functional import dequantize_4bit

    state, dtype = copy.copy(layer.weight.quant_state), layer.compute_dtype or inputs.dtype
    state.shape = torch.Size([1, layer.weight.quant_state.shape.numel()])
    weight = dequantize_4bit(layer.weight.data, state).view(layer.out_features, layer.in_features)
    bias = None if layer.bias is None else layer.bias.to(dtype)
    return linear(inputs.to(dtype), weight.to(dtype), bias).to(inputs.dtype)


def device_map(config: Any, settings: BackboneSettings, auto_class: Any) -> dict[str, torch.device]:
    """Give each device a run of layers. The first also takes all else, so tokens and logits are there."""
    devices = pick_devices(settings)
    if len(devices) == 1:
        return {"": devices[0]}
    with torch.device("meta"):
        skeleton = auto_class.from_config(config)
    stacks = [
        name
        for name, module in skeleton.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == config.num_hidden_layers
    ]
    if not stacks:
        raise Refusal(f"resources.gpus: the layers of {settings.model} cannot be spread over several GPUs.")
    counts = layers_per_gpu(config.num_hidden_layers, len(devices), Shape.of(config.to_dict()), settings)
    of_layers = [device for device, count in zip(devices, counts, strict=False) for _ in range(count)]
    places = dict.fromkeys(_beside(skeleton, stacks[0].split(".")), devices[0])
    return places | {f"{stacks[0]}.{index}": device for index, device in enumerate(of_layers)}


def _beside(module: torch.nn.Module, path: Sequence[str]) -> list[str]:
    """Return the names of the largest parts of a module that lie outside the part at this path."""
    if not path:
        return []
    parts = [
        *module.named_children(),
        *module.named_parameters(recurse=False),
        *module.named_buffers(recurse=False),
    ]
    below = _beside(module.get_submodule(path[0]), path[1:])
    return [name for name, _ in parts if name != path[0]] + [f"{path[0]}.{name}" for name in below]


def refuse_missing_weights(folder: Path, names: Iterable[str]) -> None:
    """Refuse a model that lacks weights: transformers would fill the gaps at random."""
    if missing := sorted(names):
        raise Refusal(f"The model in {folder} lacks {len(missing)} weight(s), such as {missing[0]}.")


def keep_4bit_trainable(model: Any) -> None:
    """Stop an eval() pass from repacking 4-bit weights, as on some CPUs. Later gradients would be wrong."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def quantised_share(model: Any) -> float:
    """Return the share of its weights that are held in four bits. Embeddings and routed experts never are."""
    quantised = plain = 0
    for weight in model.parameters():
        if state := getattr(weight, "quant_state", None):
            quantised += state.shape.numel()
        else:
            plain += weight.numel()
    return quantised / (quantised + plain)
