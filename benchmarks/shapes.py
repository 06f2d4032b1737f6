"""Random NF4 weights in the shape of the paper's backbones, so that nothing is downloaded."""

from typing import Any

import bitsandbytes as bnb
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "tiny": (64, 128, 2, 4, 2),
    "qwen2.5-32b": (5120, 27648, 64, 40, 8),
    "qwen2.5-72b": (8192, 29568, 80, 64, 8),
}
VOCABULARY = 152064


def random_model(shape: str, device: str) -> Any:
    """Quantised one matrix at a time: 72B would take 145 GB before quantisation."""
    config = Qwen2Config(vocab_size=VOCABULARY, **dict(zip(SIZES, SHAPES[shape], strict=True)))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    torch.manual_seed(0)
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear) and name != "lm_head":
            model.set_submodule(name, _quantised(module, device))
        elif weights := list(module.parameters(recurse=False)):
            module.to_empty(device=device)
            module.weight.data.normal_(std=0.02) if weights[0].ndim == 2 else module.weight.data.fill_(1)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(device)
    # peft picks its 4-bit layers by this mark.
    model.is_loaded_in_4bit = True
    return model


def _quantised(linear: torch.nn.Linear, device: str) -> torch.nn.Module:
    sizes = linear.in_features, linear.out_features
    layer = bnb.nn.Linear4bit(*sizes, False, torch.bfloat16, quant_type="nf4", device="meta")
    weight = torch.empty_like(linear.weight, device=device).normal_(std=0.2 * linear.in_features**-0.5)
    layer.weight = bnb.nn.Params4bit(weight, requires_grad=False, quant_type="nf4", module=layer).to(device)
    if linear.bias is not None:
        layer.bias = torch.nn.Parameter(torch.zeros_like(linear.bias, device=device))
    return layer
