"""Tiny random language models with a real byte-level tokenizer, built on the spot."""

import re
from copy import deepcopy
from functools import cache

import torch
from planted import FACTORS, LEVELS, planted_posts
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

from riskfold.core.codebook import SHIPPED
from riskfold.llm.families import RUN_AS_ENCODER, RUN_WHOLE

# With the habits of real templates: a start token, Llama 3's date and Qwen3's thinking.
TEMPLATE = (
    "{{ bos_token }}Date: {{ date_string if date_string is defined else strftime_now('%d %b %Y') }}\n"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}{% endif %}"
)
# Shorter than any prompt, and yet it reaches from a short post into the instruction.
WINDOW = 70
ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GEMMA = {"head_dim": 16, "tie_word_embeddings": True}
GEMMA4 = GEMMA | ALTERNATING | {"global_head_dim": 32, "final_logit_softcapping": 5.0, "pad_token_id": 701}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8, "factor": 2.0}
# One for each of riskfold's families, with the features that set it apart.
FAMILY_ARCHITECTURES = {
    "llama": {"model_type": "llama"},
    "mistral": {"model_type": "mistral", "sliding_window": None},
    "ministral": {"model_type": "ministral", "head_dim": 16} | ALTERNATING,
    "ministral3": {"model_type": "ministral3", "head_dim": 16},
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4, "sliding_window": WINDOW},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    "qwen2_moe": {
        "model_type": "qwen2_moe",
        "use_sliding_window": True,
        "shared_expert_intermediate_size": 64,
    }
    | EXPERTS
    | ALTERNATING,
    "qwen3_moe": {"model_type": "qwen3_moe"} | EXPERTS,
    "gemma": {"model_type": "gemma"} | GEMMA,
    "gemma2": {"model_type": "gemma2", "attn_logit_softcapping": 0.5} | GEMMA | ALTERNATING,
    "gemma3_text": {"model_type": "gemma3_text"} | GEMMA | ALTERNATING,
    # As the small ones: embeddings for each layer, and upper layers that read the keys of lower ones.
    "gemma4_text": GEMMA4
    | {
        "model_type": "gemma4_text",
        "num_hidden_layers": 4,
        "layer_types": ALTERNATING["layer_types"] * 2,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 1024,
    },
    "gemma4_unified_text": GEMMA4
    | {"model_type": "gemma4_unified_text", "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "phi": {"model_type": "phi"},
    "phi3": {
        "model_type": "phi3",
        "sliding_window": WINDOW,
        "rope_parameters": LONGROPE,
        "original_max_position_embeddings": 2048,
    },
}
ARCHITECTURES = FAMILY_ARCHITECTURES | {
    # Its head is its embedding table.
    "tied": {"model_type": "llama", "tie_word_embeddings": True},
    "narrow_window": {"model_type": "mistral", "sliding_window": 12},
    # These cannot take a prefix tree: the one never, the other not at the length of our prompts.
    "unpacked": {"model_type": "mistral", "rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
    "beyond_longrope": FAMILY_ARCHITECTURES["phi3"] | {"original_max_position_embeddings": 32},
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
# Each model that also reads images, with the architecture of its text model and its further keys.
WRAPPED = {
    "gemma3": ("gemma3_text", {"vision_config": VISION | {"image_size": 32, "patch_size": 2}}),
    "gemma4": ("gemma4_text", {"vision_config": VISION | {"num_key_value_heads": 2, "head_dim": 8}}),
    "gemma4_unified": ("gemma4_unified_text", {}),
    "mistral3": ("mistral", {"vision_config": VISION | {"model_type": "pixtral", "head_dim": 8}}),
}


@cache
def tokenizer():
    backend = Tokenizer(models.BPE())
    digits_apart = pre_tokenizers.Digits(individual_digits=True)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [digits_apart, pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    backend.decoder = decoders.ByteLevel()
    answers = f"Answer: Yes No none {' '.join(LEVELS)} Indicator Ideation Behavior Attempt\n" + "\n".join(
        FACTORS
    )
    # Only what prompts hold.
    codebook = re.sub(r" {4}statements:\n( {6}.*\n)+", "", (SHIPPED / "cup2026.yaml").read_text())
    corpus = [*planted_posts(100)["post"], *[answers] * 50, codebook]
    special = ["<s>", "<|im_start|>", "<|im_end|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        corpus,
        trainers.BpeTrainer(
            vocab_size=700, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        ),
    )
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    wrapped = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<|im_end|>")
    wrapped.add_tokens(["<think>", "</think>"])
    wrapped.chat_template = TEMPLATE
    return wrapped


def save_encoder(folder):
    backend = Tokenizer.from_str(tokenizer().backend_tokenizer.to_str())
    ends = [("<s>", 0), ("<|im_end|>", 2)]
    backend.post_processor = processors.TemplateProcessing(single="<s> $A <|im_end|>", special_tokens=ends)
    special = {"cls_token": "<s>", "pad_token": "<|im_start|>", "sep_token": "<|im_end|>"}
    PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=512, **special).save_pretrained(folder)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = AutoConfig.for_model(
        "roberta", vocab_size=len(tokenizer()), max_position_embeddings=514, **shape
    )
    torch.manual_seed(0)
    AutoModelForMaskedLM.from_config(config).save_pretrained(folder)


def save_entailment_model(folder, model_type):
    """Each frames a pair as its real family does. DeBERTa has two classes, and BERT marks the second text."""
    backend = Tokenizer.from_str(tokenizer().backend_tokenizer.to_str())
    pair = "<s> $A <|im_end|> $B:1 <|im_end|>:1"
    if model_type in ("roberta", "bart"):
        pair = "<s> $A <|im_end|> <|im_end|> $B <|im_end|>"
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A <|im_end|>", pair=pair, special_tokens=[("<s>", 0), ("<|im_end|>", 2)]
    )
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (model_type == "bert")]
    special = {"cls_token": "<s>", "pad_token": "<|im_start|>", "sep_token": "<|im_end|>"}
    PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=128, model_input_names=names, **special
    ).save_pretrained(folder)
    classes = ["contradiction", "neutral", "ENTAILMENT"]
    keys = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4}
    keys["initializer_range"] = 0.1
    if model_type == "deberta-v2":
        classes = ["entailment", "not_entailment"]
        keys |= {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 64}
    if model_type == "bart":
        sizes = {"layers": 4, "attention_heads": 4, "ffn_dim": 64}
        keys = {f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()}
        keys |= {"d_model": 64, "init_std": 0.1}
    config = AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer()), pad_token_id=1, id2label=dict(enumerate(classes)), **keys
    )
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)


def save_encoder_decoder(folder, model_type, auto_class=AutoModelForSeq2SeqLM):
    """Those that run whole frame a text as BART does. The others only end it, as T5 does."""
    backend = Tokenizer.from_str(tokenizer().backend_tokenizer.to_str())
    special = {"pad_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    template = "$A <|im_end|>"
    if model_type in RUN_WHOLE:
        special, template = special | {"cls_token": "<s>", "sep_token": "<|im_end|>"}, f"<s> {template}"
    ends = [("<s>", 0), ("<|im_end|>", 2)]
    backend.post_processor = processors.TemplateProcessing(single=template, special_tokens=ends)
    PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=512, **special).save_pretrained(folder)
    keys = {"d_model": 64, "vocab_size": len(tokenizer()), "pad_token_id": 1, "eos_token_id": 2}
    if model_type.endswith("t5"):
        keys |= {"d_ff": 64, "d_kv": 16, "num_layers": 2, "num_decoder_layers": 2, "num_heads": 4}
    else:
        sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
        keys |= {f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()}
    if model_type == "led":
        keys["attention_window"] = 8
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, decoder_start_token_id=2, **keys)
    auto_class.from_config(config).save_pretrained(folder)


def model_config(architecture):
    if architecture in WRAPPED:
        text, keys = WRAPPED[architecture]
        text_config = model_config(text)
        tied = text_config.tie_word_embeddings
        return AutoConfig.for_model(architecture, text_config=text_config, tie_word_embeddings=tied, **keys)
    common = {
        "tie_word_embeddings": False,
        "vocab_size": len(tokenizer()) + 2,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        # Wide enough for the output to depend on the input.
        "initializer_range": 0.1,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": None,
    }
    return AutoConfig.for_model(**deepcopy(common | ARCHITECTURES[architecture]))


def save_model(folder, architecture):
    if architecture.endswith("-nli"):
        save_entailment_model(folder, architecture.removesuffix("-nli"))
        return
    if architecture == "roberta":
        save_encoder(folder)
        return
    if architecture in (*RUN_WHOLE, *RUN_AS_ENCODER):
        save_encoder_decoder(folder, architecture)
        return
    config = model_config(architecture)
    torch.manual_seed(0)
    model = (AutoModelForImageTextToText if architecture in WRAPPED else AutoModelForCausalLM).from_config(
        config
    )
    for name, buffer in model.named_buffers():
        # Gemma 4 stores it, and a loader that leaves it at 1 must show.
        if name.endswith("layer_scalar"):
            buffer.fill_(0.8)
    if architecture.startswith("gemma4"):
        # It does not scale its scores. Without this they are so sharp that rounding shows.
        for name, weight in model.named_parameters():
            if name.endswith("q_norm.weight"):
                weight.data.fill_(0.25)
    # As Qwen2.5 has: it must not reach greedy decoding.
    model.generation_config.repetition_penalty = 2.0
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
