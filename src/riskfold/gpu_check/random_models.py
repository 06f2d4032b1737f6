"""Random weights, small or in the shape of the paper's backbones, so that nothing is downloaded."""

import json
from pathlib import Path
from typing import Any

import bitsandbytes as bnb
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from riskfold.gpu_check.posts import codebook_text
from riskfold.llm.loading import keep_4bit_trainable
from riskfold.llm.sizes import PAPER_SHAPES, Shape

SHAPES = {
    "tiny": Shape(64, 128, 2, 4, 2, 16, 4096),
    "qwen2.5-7b": Shape(3584, 18944, 28, 28, 4, 128, 152064),
    "qwen2.5-32b": PAPER_SHAPES["Qwen/Qwen2.5-32B-Instruct"],
    "qwen2.5-72b": PAPER_SHAPES["Qwen/Qwen2.5-72B-Instruct"],
}
# With heads as wide as a real model's, since a GPU picks its kernels by that. Half of its layers can still
# lie on two GPUs.
SMALL = Shape(128, 256, 4, 2, 1, 128, 2048)
# The families that have joined layers, and one whose layers see only a window.
SMALL_FAMILIES: dict[str, dict[str, Any]] = {
    "qwen2": {},
    "qwen3": {},
    "llama": {},
    "mistral": {"sliding_window": None},
    "gemma3_text": {"sliding_window": 70, "layer_types": ["sliding_attention", "full_attention"] * 2},
}
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def word_tokenizer(size: int, posts: str = "") -> PreTrainedTokenizerFast:
    """Train a tokenizer on these posts and the codebook. As in Qwen's, nearly every word is one token."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    text = posts + codebook_text() + "user assistant"
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([text, *text.split()], trainer)
    # Random weights write any token, and answers can be compared only if each reads as something.
    stored = json.loads(backend.to_str())
    stored["model"]["vocab"] |= {f"<{token}>": token for token in range(backend.get_vocab_size(), size)}
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(stored)),
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=TEMPLATE,
    )


def _config(shape: Shape, model_type: str, **keys: Any) -> Any:
    return AutoConfig.for_model(
        model_type,
        vocab_size=shape.vocabulary,
        eos_token_id=1,
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.num_key_value_heads,
        **keys,
    )


def qwen_config(shape: Shape) -> Any:
    return _config(shape, "qwen2")


def save_small_model(folder: Path, family: str) -> None:
    # Weights this large make the output depend on the input.
    config = _config(
        SMALL, family, head_dim=SMALL.head_width, initializer_range=0.06, **SMALL_FAMILIES[family]
    )
    config.max_position_embeddings = 4096
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    word_tokenizer(SMALL.vocabulary).save_pretrained(folder)


def randomise_adapter(model: Any) -> None:
    """Randomise the adapter. A new one is zero, which would hide a difference between ways to apply it."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            weight.data.normal_(std=0.002 if "lora_B" in name else weight.shape[1] ** -0.5)


def random_model(shape: Shape, device: torch.device) -> Any:
    """Build a model in NF4, one matrix at a time: 72B would take 145 GB before quantisation."""
    config = qwen_config(shape)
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
    model.is_loaded_in_4bit = model.model.is_loaded_in_4bit = True
    keep_4bit_trainable(model)
    return model


def _quantised(linear: torch.nn.Linear, device: torch.device) -> torch.nn.Module:
    sizes = linear.in_features, linear.out_features
    layer = bnb.nn.Linear4bit(*sizes, False, torch.bfloat16, quant_type="nf4", device="meta")
    weight = torch.empty_like(linear.weight, device=device).normal_(std=0.2 * linear.in_features**-0.5)
    layer.weight = bnb.nn.Params4bit(weight, requires_grad=False, quant_type="nf4", module=layer).to(device)
    if linear.bias is not None:
        layer.bias = torch.nn.Parameter(torch.zeros_like(linear.bias, device=device))
    return layer
