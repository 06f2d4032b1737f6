"""Tiny random language models with a real byte-level tokenizer, built on the spot."""

from functools import cache

import torch
from planted import FACTORS, LEVELS, planted_posts
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedTokenizerFast

from riskfold.core.codebook import SHIPPED

# With the habits of real templates: a start token, Llama 3's date and Qwen3's thinking.
TEMPLATE = (
    "{{ bos_token }}Date: {{ date_string if date_string is defined else strftime_now('%d %b %Y') }}\n"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}{% endif %}"
)
ARCHITECTURES = {
    "llama": {"model_type": "llama"},
    "mistral": {"model_type": "mistral", "sliding_window": None},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    # Its head is its embedding table.
    "tied": {"model_type": "llama", "tie_word_embeddings": True},
    # These two cannot take a prefix tree.
    "sliding": {"model_type": "mistral", "sliding_window": 12},
    "gemma2": {"model_type": "gemma2", "head_dim": 16, "sliding_window": 12},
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
    corpus = [*planted_posts(100)["post"], *[answers] * 50, (SHIPPED / "cup2026.yaml").read_text()]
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


def save_model(folder, architecture):
    if architecture == "roberta":
        save_encoder(folder)
        return
    config = AutoConfig.for_model(
        **{"tie_word_embeddings": False} | ARCHITECTURES[architecture],
        vocab_size=len(tokenizer()) + 2,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=4096,
        # Wide enough for the output to depend on the input.
        initializer_range=0.1,
        bos_token_id=0,
        eos_token_id=2,
        pad_token_id=None,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    # As Qwen2.5 has: it must not reach greedy decoding.
    model.generation_config.repetition_penalty = 2.0
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
